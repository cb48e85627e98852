"""The three formats in which clients ask for a completion."""

from collections.abc import Callable
from typing import Any, Literal

from pinwright.system import redact

Route = Literal["chat", "messages", "responses"]
Turn = tuple[str, str]  # a role and its text
Ask = Callable[[str, Any], tuple[int, Any]]  # given a path and a body, returns the status and the reply
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}


class Refused(Exception):
    """The engine answered a request with an error, or not at all. The text says so, to follow the word "it"."""

    def __init__(self, status: int, reply: Any) -> None:
        error = reply.get("error") if isinstance(reply, dict) else None
        said = " ".join(str(error.get("message", error) if isinstance(error, dict) else reply).split())
        said = redact.excerpt(said, 10_000)[-200:].rstrip(".")
        super().__init__(f"answered HTTP {status}: {said}" if status else f"did not answer ({said})")
        self.status = status


def reply_to(ask: Ask, path: str, body: dict[str, Any]) -> Any:
    """Returns the reply to a request, or raises Refused."""
    status, reply = ask(path, body)
    if status != 200:
        raise Refused(status, reply)
    return reply


def request(route: Route, model: str, system: str, turns: list[Turn], tokens: int) -> tuple[str, dict[str, Any]]:
    """Returns a request's path and body, laid out as the agents that use this route lay it out."""
    with_system = [("system", system), *turns]
    body: dict[str, Any]
    if route == "chat":
        body = {"max_tokens": tokens, "messages": [{"role": role, "content": text} for role, text in with_system]}
    elif route == "messages":
        first, *messages = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in with_system]
        body = {"max_tokens": tokens, "system": first["content"], "messages": messages}
    else:
        body = {"max_output_tokens": tokens, "input": [*map(_input_item, with_system)]}
    return PATHS[route], body | {"model": model, "temperature": 0}


def _input_item(turn: Turn) -> dict[str, Any]:
    role, text = turn
    content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
    return {"type": "message", "role": "developer" if role == "system" else role, "content": content}


def _part(reply: Any, key: str) -> dict[str, Any]:
    found = reply.get(key) if isinstance(reply, dict) else None
    return found if isinstance(found, dict) else {}


def prompt_tokens(reply: Any) -> int:
    """Returns the prompt's length, cached tokens included. It is 0 if the reply does not say."""
    usage = _part(reply, "usage")
    return sum(usage.get(key) or 0 for key in ("prompt_tokens", "input_tokens", "cache_read_input_tokens"))


def reused_tokens(reply: Any) -> int | None:
    """How many of the prompt's tokens came from the cache. None if the reply does not say."""
    usage = _part(reply, "usage")
    timings = _part(reply, "timings")
    details = _part(usage, "prompt_tokens_details") or _part(usage, "input_tokens_details")
    computed = prompt_tokens(reply) - timings["prompt_n"] if "prompt_n" in timings else None
    stated = (timings.get("cache_n"), usage.get("cache_read_input_tokens"), details.get("cached_tokens"), computed)
    return next((count for count in stated if isinstance(count, int)), None)
