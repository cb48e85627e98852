"""The checks of `connect`: the kinds of request that a client really sends, put to the running engine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pinwright.checks import prompt_cache, tools
from pinwright.checks.check import Check, faulty
from pinwright.checks.routes import PATHS, Ask, Refused, prompt_tokens, reply_to, request
from pinwright.engines.reasoning import Budget
from pinwright.errors import Remedy, hint
from pinwright.serving.clients import Client
from pinwright.system.progress import Progress
from pinwright.system.units import short_tokens

STREAM_ENDS = {"chat": "[DONE]", "messages": "message_stop", "responses": "response.completed"}
NEWER_BUILD = hint("The build is the likely cause. To try a newer one", "setup", "--update")
OTHER_TEMPLATE = "The chat template is the likely cause. Name another with model.chat_template."
# For each check, the cause of an HTTP error and what the engine had been asked.
REFUSALS = {
    "route": ("bad_answer", "asked a question"),
    "streaming": ("bad_answer", "asked to stream"),
    "tools": ("tools_refused", "given a tool"),
    "late-system": ("late_system_refused", "given a system message after the first"),
}


@dataclass(frozen=True)
class ClientChecks:
    client: Client
    model: str
    ask_server: Ask
    context: int
    budget: Budget
    longest_context: Callable[[int], int] = lambda wanted: wanted  # that the profile could be given
    background: str = ""  # a long text that the tool conversation follows

    def checks(self, cache_spoilers: list[str], progress: Progress) -> list[Check]:
        """Runs every check that this client needs or may use."""
        label = f"Asking as {self.client.title} would"
        progress.update(label)
        found = [self.run("route")]
        for name in ["streaming", *self.client.needs, *self.client.may_use]:
            if found[0].status == "failed":
                found.append(Check(name, "skipped", "the route failed"))
            else:
                found.append(self.run(name))
        if self.client.command and not any(check.status == "failed" for check in found):  # an agent, not a library
            late = "late-system" in self.client.needs
            conversation = prompt_cache.Conversation(self.ask, self.client.route, self.model, self.context, late)
            found.append(prompt_cache.check(conversation, cache_spoilers))
        progress.finish(label)
        return [*found, self._context()]

    def run(self, name: str) -> Check:
        """Runs and times one check. An HTTP error or a malformed reply becomes its result."""
        steps = {
            "route": self._route,
            "streaming": self._streaming,
            "tools": self._tools,
            "late-system": self._late_system,
        }
        started = time.monotonic()
        try:
            result = steps[name]()
        except Refused as refusal:
            result = self._refused(name, refusal)
        except (LookupError, TypeError, AttributeError):
            result = self._failed(name, "bad_answer", "the engine's reply is not a completion", NEWER_BUILD)
        result.seconds = time.monotonic() - started
        return result

    def ask(self, path: str, body: dict[str, Any]) -> tuple[int, Any]:
        """Asks with the fields that the client adds to each request, such as its reasoning effort."""
        return self.ask_server(path, body | self.client.fields(self.budget))

    def _send(self, late: str = "", tokens: int = 1, **more: Any) -> Any:
        """Sends a short question, with `late` as a second system message, and returns the reply."""
        turns = [("user", "What time is it?")]
        if late:
            turns.insert(0 if self.client.route == "responses" else 1, ("system", late))
        path, body = request(self.client.route, self.model, "You are a careful assistant.", turns, tokens)
        return reply_to(self.ask, path, body | more)

    def _failed(self, name: str, cause: str, words: str, remedy: Remedy) -> Check:
        return faulty(name, cause, words, remedy, is_fatal=name not in self.client.may_use)

    def _refused(self, name: str, refusal: Refused) -> Check:
        cause, asked = REFUSALS[name]
        words = f"{asked}, {PATHS[self.client.route]} {refusal}"
        if refusal.status == 404:
            return self._failed(name, "route_missing", words, NEWER_BUILD)
        if "effort" in str(refusal):
            remedy = f"A setting is the likely cause: {self.budget.effort} is refused. Set another model.reasoning."
            return self._failed(name, "effort_refused", words, remedy)
        return self._failed(name, cause, words, OTHER_TEMPLATE if refusal.status else NEWER_BUILD)

    def _route(self) -> Check:
        self._send(tokens=4)
        return Check("route", "passed", f"{PATHS[self.client.route]} answers")

    def embeddings(self) -> Check:
        """Runs the `route` check for a model that serves embeddings."""
        path = "/v1/embeddings"
        status, reply = self.ask_server(path, {"model": self.model, "input": "What time is it?"})
        if status == 200:
            return Check("route", "passed", f"{path} answers")
        return self._failed("route", "bad_answer", f"{path} {Refused(status, reply)}", NEWER_BUILD)

    def _streaming(self) -> Check:
        if STREAM_ENDS[self.client.route] in str(self._send(tokens=4, stream=True)):
            return Check("streaming", "passed", "the answer comes as events, to its end")
        return self._failed("streaming", "bad_answer", "asked to stream, it broke off", NEWER_BUILD)

    def _tools(self) -> Check:
        """Holds the tool conversation, unless the prompt's length shows that the template drops tools."""
        plain = prompt_tokens(self._send())
        if plain and prompt_tokens(self._send(**tools.OFFERS[self.client.route])) <= plain:
            words = "the model's chat template drops tools, so the model never sees them"
            return self._failed("tools", "tools_dropped", words, tools.OTHER_MODEL)
        return tools.check(self.ask, self.client.route, self.model, self.context, self.background)

    def _late_system(self) -> Check:
        """Sends a short message and a longer one. If the prompt does not grow, the template has dropped them."""
        short = prompt_tokens(self._send("Be brief."))
        longer = prompt_tokens(self._send("Be brief, and give the time in hours and minutes."))
        if not short:
            return Check("late-system", "skipped", "the engine did not say how long the prompt was")
        if longer > short:
            return Check("late-system", "passed", "a system message after the first reaches the model")
        words = f"the chat template drops a system message after the first, which {self.client.title} may send"
        return self._failed("late-system", "late_system_dropped", words, OTHER_TEMPLATE)

    def _context(self) -> Check:
        context = self.context
        least, good = self.client.context
        if context >= good:
            return Check("context", "passed", f"{short_tokens(context)} tokens for one request")
        words = (
            f"one request gets {short_tokens(context)} tokens of context, and {self.client.title} wants "
            f"{short_tokens(good)}"
        )
        longest = self.longest_context(good)
        if longest > context and longest >= least:
            remedy = hint("", "setup", "--yes", "--context", short_tokens(longest))
        else:
            remedy = hint("This model cannot have enough here. To see those that can", "models", "--use", "coding")
        return faulty("context", "short_context", words, remedy, is_fatal=context < least)
