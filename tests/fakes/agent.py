"""A model that holds the tool conversation, in the replies of each of the three routes."""

import json
import os

EFFORTS = ("none", "low", "medium", "xhigh")  # Qwen3.8's template takes no others


def effort_of(body):
    return body.get("reasoning_effort") or (body.get("reasoning") or body.get("output_config") or {}).get("effort")


def reply(path, body):
    """FAKE_CALLS puts a call in the `text` or the `reasoning`, and `shallow` does so only behind a long prompt."""
    prompt = json.dumps(body.get("messages") or body.get("input"))
    parts = {"text": "[DONE] message_stop response.completed" if body.get("stream") else "Yes.", "reasoning": "Hm."}
    wanted = None
    if "port = 4817" in prompt:
        parts["text"] = "It is 4817."
    elif body.get("tools"):
        wanted = {"path": "net.cfg" if "net.cfg" in prompt else "README.md"}
    misplaced = os.environ.get("FAKE_CALLS")
    if misplaced == "shallow":
        misplaced = "text" if len(json.dumps(body)) > 10_000 else None
    if wanted and misplaced:
        parts[misplaced] = f"<tool_call>{json.dumps({'name': 'read_file', 'arguments': wanted})}</tool_call>"
        wanted = None
    return _in_format(path, parts["text"], parts["reasoning"], [wanted] if wanted else [])


def _in_format(path, text, reasoning, calls):
    if path == "/v1/messages":
        blocks = [{"type": "tool_use", "id": "1", "name": "read_file", "input": call} for call in calls]
        return {"content": [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text}, *blocks]}
    functions = [{"name": "read_file", "arguments": json.dumps(call)} for call in calls]
    if path == "/v1/responses":
        thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": reasoning}]}
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        return {"output": [thought, said, *({"type": "function_call", "call_id": "1"} | each for each in functions)]}
    message = {"role": "assistant", "content": text, "reasoning_content": reasoning}
    return {"choices": [{"message": message | {"tool_calls": [{"id": "1", "function": each} for each in functions]}}]}
