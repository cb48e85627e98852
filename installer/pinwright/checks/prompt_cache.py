"""The `prompt-cache` check: after a side request, an agent's next turn must not be prefilled from the start again."""

import time
from typing import Any, NamedTuple

from pinwright.checks.check import Check, faulty
from pinwright.checks.routes import Ask, Refused, Route, Turn, prompt_tokens, reply_to, request, reused_tokens
from pinwright.errors import Finding, Hint, hint
from pinwright.system.text_tools import sentence

NAME = "prompt-cache"
ENOUGH_SHARE = 0.8  # of the first turn. An engine goes back to a checkpoint, which may be a little before its end
TOKENS_PER_RULE = 25
MOST_RULES = 40
ANSWER_TOKENS = 8  # the next turn leaves them out, as it would a model's reasoning, so the engine must go back
SIDE_REQUEST: list[Turn] = [("user", "Give this conversation a title of three words.")]


class Conversation(NamedTuple):
    ask: Ask
    route: Route
    model: str
    context: int
    late_system: bool = False  # whether the client adds system messages between the turns
    from_disk: bool = False  # whether the first turn is saved to a file, erased and restored

    def send(self, system: str, turns: list[Turn]) -> Any:
        return reply_to(self.ask, *request(self.route, self.model, system, turns, ANSWER_TOKENS))

    def through_disk(self) -> None:
        """Leaves the last prompt with nothing in memory but what a restore has read from its file."""
        status, slots = self.ask("/slots", None)
        if status != 200:
            raise Refused(status, slots)
        last = max(slots, key=lambda slot: slot.get("id_task", -1))
        for action in ("save", "erase", "restore"):
            reply_to(self.ask, f"/slots/{last['id']}?action={action}", {"filename": "check.slot"})


def check(conversation: Conversation, spoilers: list[str]) -> Check:
    """Checks that the engine reuses the cached start of a conversation.

    `spoilers` describe the flags that are known to make the cache miss. They only explain a miss that was measured.
    """
    started = time.monotonic()
    try:
        result = _measure_reuse(conversation, spoilers)
    except Refused as refusal:
        words = f"given a turn of a conversation, the engine {refusal}"
        remedy = Hint("The chat template or the build is the likely cause. Try another model.chat_template or build.")
        result = faulty(NAME, "bad_answer", words, remedy)
    result.seconds = time.monotonic() - started
    return result


def _measure_reuse(conversation: Conversation, spoilers: list[str]) -> Check:
    """Sends a turn, a side request and the next turn, and judges how much of the first was reused."""
    # Only a quarter of the context, since some tokenizers need more tokens. The time makes this run's text new.
    rules = range(min(MOST_RULES, conversation.context // 4 // TOKENS_PER_RULE))
    system = f"Session {time.time_ns()}. " + " ".join(
        f"Rule {n}: keep each change to the file small, and test it." for n in rules
    )
    first: list[Turn] = [("user", "Read the rules, and say when you are ready.")]
    reminder: list[Turn] = [("system", "The user has opened a file.")] if conversation.late_system else []
    second: list[Turn] = [*first, ("assistant", "Ready."), ("user", "Which rule came first?"), *reminder]

    def after_side_request() -> int | None:
        conversation.send("You write titles.", SIDE_REQUEST)
        return reused_tokens(conversation.send(system, second))

    shared = prompt_tokens(conversation.send(system, first))
    if conversation.from_disk:
        conversation.through_disk()
    reused = after_side_request()
    if not shared or reused is None:
        return Check(NAME, "skipped", "the engine did not say how much of a prompt it reused")
    measured = {"shared_tokens": shared, "reused_tokens": reused}
    after = "a restore from disk and a side request" if conversation.from_disk else "a side request"
    detail = f"after {after}, the next turn reused {min(reused, shared)} of {shared} tokens"
    if reused >= ENOUGH_SHARE * shared:
        return Check(NAME, "passed", detail, measured=measured)
    if conversation.from_disk:
        in_memory = _measure_reuse(conversation._replace(from_disk=False), spoilers)
        if in_memory.status != "passed":
            return in_memory
        message = "The engine reuses nothing of a saved cache, so an agent waits for its whole prompt after a restart."
        remedy = hint("To stop saving it", "setup", "--yes", "--set", "server.keep_cache=off")
        findings = [Finding("prompt_cache_missed", "warning", message, remedy)]
        return Check(NAME, "degraded", detail, findings=findings, measured=measured)
    # If the very same prompt is reused, the cache works, and it is the prompt's start that changes between turns.
    is_template = (after_side_request() or 0) >= ENOUGH_SHARE * shared
    if is_template:
        cause = "prompt_rewritten"
        why = "the chat template changes the start of the prompt at each turn"
        remedy = Hint("Name another template with model.chat_template.")
    else:
        cause = "prompt_cache_missed"
        why = ", and ".join(spoilers) or "the engine did not keep the conversation"
        remedy = hint("Take out any flag of yours that limits the cache, and run", "setup", "--update")
    message = f"An agent would wait for its whole prompt at every turn. {sentence(why)}"
    findings = [Finding(cause, "warning", message, remedy)]
    repair = {} if is_template else {"cache_missed": True}
    return Check(NAME, "degraded", f"{detail}: {why}", findings=findings, measured=measured, repair=repair)
