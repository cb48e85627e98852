"""The checks of `connect`: the kinds of request that a client really sends, put to the running engine."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pinwright.checks import prompt_cache
from pinwright.checks.check import Check
from pinwright.checks.routes import PATHS, Ask, Refused, prompt_tokens, request
from pinwright.errors import Finding, Hint, Remedy, hint
from pinwright.serving.clients import Client
from pinwright.system.progress import Progress
from pinwright.system.text_tools import sentence
from pinwright.system.units import short_tokens

STREAM_ENDS = {"chat": "[DONE]", "messages": "message_stop", "responses": "response.completed"}
TOOL = {
    "name": "read_clock",
    "description": "Gives the time of day where the user is. Call it when asked for the time.",
}
ARGUMENTS = {"type": "object", "properties": {"zone": {"type": "string", "enum": ["local"]}}, "required": ["zone"]}
TOOLS: dict[str, dict[str, Any]] = {
    "chat": {"tools": [{"type": "function", "function": TOOL | {"parameters": ARGUMENTS}}], "tool_choice": "required"},
    "messages": {"tools": [TOOL | {"input_schema": ARGUMENTS}], "tool_choice": {"type": "any"}},
    "responses": {"tools": [TOOL | {"type": "function", "parameters": ARGUMENTS}], "tool_choice": "required"},
}
CALLED = re.compile(r'"tool_calls": \[\{|"type": "(tool_use|function_call)"')


@dataclass(frozen=True)
class ClientChecks:
    client: Client
    model: str
    ask: Ask
    longest_context: Callable[[int], int] = lambda wanted: wanted  # that the profile could be given

    def checks(self, context: int, cache_spoilers: list[str], progress: Progress) -> list[Check]:
        wanted = ["route", "streaming", *self.client.needs, *self.client.may_use]
        steps = {
            "route": self._route,
            "streaming": self._streaming,
            "tools": self._tools,
            "late-system": self._late_system,
        }
        found: list[Check] = []
        progress.update(label := f"Asking as {self.client.title} would")
        for name in wanted:
            started = time.monotonic()
            found.append(
                Check(name, "skipped", "the route failed") if found and found[0].status == "failed" else steps[name]()
            )
            found[-1].seconds = time.monotonic() - started
        if self.client.command and not any(check.status == "failed" for check in found):  # an agent, not a library
            late = "late-system" in self.client.needs
            conversation = prompt_cache.Conversation(self.ask, self.client.route, self.model, context, late)
            found.append(prompt_cache.check(conversation, cache_spoilers))
        progress.finish(label)
        return [*found, self._context(context)]

    def _send(self, late: bool = False, tokens: int = 4, **more: Any) -> tuple[int, Any]:
        turns = [("user", "What time is it?")]
        if late:
            turns.insert(0 if self.client.route == "responses" else 1, ("system", "Be brief."))
        path, body = request(self.client.route, self.model, "You are a careful assistant.", turns, tokens)
        return self.ask(path, body | more)

    def _failed(self, name: str, cause: str, words: str, remedy: Remedy = "") -> Check:
        optional = name in self.client.may_use
        finding = Finding(cause, "warning" if optional else "error", sentence(words), remedy)
        return Check(name, "degraded" if optional else "failed", words, findings=[finding])

    def _route(self) -> Check:
        (status, reply), path = self._send(), PATHS[self.client.route]
        if status == 200:
            return Check("route", "passed", f"{path} answers")
        remedy = hint("A newer engine may have it", "setup", "--update") if status == 404 else Hint()
        return self._failed(
            "route", "route_missing" if status == 404 else "bad_answer", f"{path} {Refused(status, reply)}", remedy
        )

    def embeddings(self) -> Check:
        status, reply = self.ask(path := "/v1/embeddings", {"model": self.model, "input": "What time is it?"})
        if status == 200:
            return Check("route", "passed", f"{path} answers")
        return self._failed("route", "bad_answer", f"{path} {Refused(status, reply)}")

    def _streaming(self) -> Check:
        status, reply = self._send(stream=True)
        if status == 200 and STREAM_ENDS[self.client.route] in str(reply):
            return Check("streaming", "passed", "the answer comes as events, to its end")
        return self._failed("streaming", "bad_answer", f"asked to stream, it {Refused(status, reply)}")

    def _tools(self) -> Check:
        """A template that knows no tools drops them and answers all the same. The prompt's length shows that."""
        tools, remedy = TOOLS[self.client.route], hint("These models take tools", "models", "--use", "coding")
        plain, (status, reply) = self._send(tokens=1)[1], self._send(tokens=1, tools=tools["tools"])
        if status != 200:
            return self._failed("tools", "tools_refused", f"given a tool, it {Refused(status, reply)}", remedy)
        if prompt_tokens(plain) and prompt_tokens(reply) <= prompt_tokens(plain):
            return self._failed(
                "tools", "tools_dropped", "the model's chat template drops tools, so the model never sees them", remedy
            )
        if CALLED.search(
            json.dumps(self._send(tokens=300, chat_template_kwargs={"enable_thinking": False}, **tools)[1])
        ):
            return Check("tools", "passed", "the model called the tool")
        words = "the model was shown a tool and did not call it"
        return Check(
            "tools", "degraded", words, findings=[Finding("tool_not_called", "warning", sentence(words), remedy)]
        )

    def _late_system(self) -> Check:
        status, reply = self._send(late=True)
        if status == 200:
            return Check("late-system", "passed", "a system message after the first is taken")
        words = f"given a system message after the first, as {self.client.title} sends one, it {Refused(status, reply)}"
        return self._failed("late-system", "late_system_refused", words)

    def _context(self, context: int) -> Check:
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
        finding = Finding("short_context", "error" if context < least else "warning", sentence(words), remedy)
        return Check("context", "failed" if context < least else "degraded", words, findings=[finding])
