"""The `tools` check: a call, its result, a second call, its result and an answer, each by the model's own choice."""

import itertools
import json
from typing import Any, NamedTuple

from pinwright.checks.check import Check, faulty
from pinwright.checks.routes import Ask, Route, prompt_tokens, reply_to, request
from pinwright.errors import Remedy, hint

NAME = "tools"
TOOL = {"name": "read_file", "description": "Returns the text of a file."}
ARGUMENTS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
OFFERS: dict[Route, dict[str, Any]] = {
    "chat": {"tools": [{"type": "function", "function": TOOL | {"parameters": ARGUMENTS}}]},
    "messages": {"tools": [TOOL | {"input_schema": ARGUMENTS}]},
    "responses": {"tools": [TOOL | {"type": "function", "parameters": ARGUMENTS}]},
}
SYSTEM = "You are a coding agent. Use your tools, and be brief."
QUESTION = "Which port does the server use? Start with the file README.md."
PORT = "4817"
FILES = {"README.md": "The port is set in the file net.cfg.", "net.cfg": f"port = {PORT}"}
MOST_TURNS = 4  # one more than it takes
TURN_TOKENS = 1024
OTHER_MODEL = hint("The model is the likely cause. These take tools", "models", "--use", "coding")
OTHER_TEMPLATE = (
    "The chat template or the build is the likely cause: the engine did not recognise the model's call. "
    "Update the engine, or name the model's own template with model.chat_template."
)


class Call(NamedTuple):
    id: str
    arguments: str


class Reply(NamedTuple):
    text: str
    reasoning: str
    calls: list[Call]
    items: list[Any]  # what a client sends back as the model's turn


def check(ask: Ask, route: Route, model: str, context: int, background: str = "") -> Check:
    """Runs the tool conversation, with `background` in the system prompt. Raises Refused for an HTTP error."""
    path, body = request(route, model, SYSTEM + background, [("user", QUESTION)], 1)
    body |= OFFERS[route]
    limit = min(TURN_TOKENS, context // 4)
    limited = {"max_output_tokens" if route == "responses" else "max_tokens": limit}
    history = body["input" if route == "responses" else "messages"]
    for turn in itertools.count(1):
        raw = reply_to(ask, path, body | limited)
        reply = _parse_reply(route, raw)
        if not reply.calls or turn == MOST_TURNS:
            break
        history += [*reply.items, *_results(route, reply.calls)]
    measured = {"turns": turn, "prompt_tokens": prompt_tokens(raw)}
    if PORT in reply.text and not reply.calls:
        return Check(NAME, "passed", "the model made two calls, and answered from their results", measured=measured)
    usage = raw.get("usage") or {}
    is_cut_off = (usage.get("completion_tokens") or usage.get("output_tokens") or 0) >= limit
    cause, words, remedy = _diagnosis(reply, turn, is_cut_off)
    result = faulty(NAME, cause, words, remedy)
    result.measured = measured
    return result


def _diagnosis(reply: Reply, turn: int, is_cut_off: bool) -> tuple[str, str, Remedy]:
    """Returns the cause, a description and the remedy for a conversation that ended with this reply."""
    if reply.calls:
        return "tool_not_called", "the model kept calling the tool, and never answered", OTHER_MODEL
    if _contains_call(reply.text):
        # If the engine has already taken a call, it is the model that has left the format.
        likeliest = OTHER_MODEL if turn > 1 else OTHER_TEMPLATE
        return "tool_call_as_text", f"in turn {turn} the model's call came out as text", likeliest
    if is_cut_off and reply.reasoning and not reply.text:
        remedy = "A setting is the likely cause. Lower model.reasoning."
        return "reasoning_too_long", "the model was still reasoning about a simple call at its output limit", remedy
    if _contains_call(reply.reasoning):
        remedy = f"{OTHER_TEMPLATE} Or set model.reasoning=off."
        return "tool_call_in_reasoning", f"in turn {turn} the model's call came out inside its reasoning", remedy
    if turn > 1:
        return "tool_not_called", "the model called the tool, and did not follow its results to the answer", OTHER_MODEL
    return "tool_not_called", "the model was shown a tool and did not call it", OTHER_MODEL


def _contains_call(text: str) -> bool:
    """Tells a call from a mention of the tool, by the markup, JSON or brackets that every format of a call has."""
    return TOOL["name"] in text and any(mark in text for mark in ("<", "{", "(path", '("'))


def _parse_reply(route: Route, raw: Any) -> Reply:
    if route == "chat":
        message = raw["choices"][0]["message"]
        calls = [Call(call["id"], call["function"]["arguments"]) for call in message.get("tool_calls") or ()]
        return Reply(message.get("content") or "", message.get("reasoning_content") or "", calls, [message])
    if route == "messages":
        blocks = raw["content"]
        calls = [Call(block["id"], json.dumps(block["input"])) for block in blocks if block["type"] == "tool_use"]
        return Reply(
            _joined(blocks, "text"), _joined(blocks, "thinking"), calls, [{"role": "assistant", "content": blocks}]
        )
    items = raw["output"]
    calls = [Call(item["call_id"], item["arguments"]) for item in items if item["type"] == "function_call"]
    parts = [part for item in items for part in item.get("content") or ()]
    text = _joined([part for part in parts if part["type"] == "output_text"], "text")
    reasoning = _joined([part for part in parts if part["type"] == "reasoning_text"], "text")
    return Reply(text, reasoning, calls, items)


def _joined(parts: list[dict[str, Any]], key: str) -> str:
    return "".join(part.get(key, "") for part in parts)


def _results(route: Route, calls: list[Call]) -> list[dict[str, Any]]:
    """Returns the messages that carry the results of these calls back to the model."""
    results = {
        call.id: next((text for name, text in FILES.items() if name in call.arguments), "There is no such file.")
        for call in calls
    }
    if route == "chat":
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results.items()]
    if route == "responses":
        return [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results.items()]
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results.items()]
    return [{"role": "user", "content": blocks}]
