"""llama-server's streamed chat completions. Each request is noted in the file that FAKE_CHATS names."""

import json
import os
import time

ANSWERS = {
    "endless": ["more "] * 10_000,
    "escapes": ["\x1b]0;title\x07 &#27;[2J [link](http://127.0.0.1) \x1b", "[2J [bold]kept"],
    "code": ["Use Vec<String> and <div>hi</div> or a*b", "*c\n\n    x  = `1` &amp; \\_ \x1b[31m"],
    "separators": ["a\u2028b", "\x85c\u2029"],
    "broken": ["The first half"],
}


def stream(handler, body, context):
    """Says which turn it is. Some prompts ask for another kind of answer."""

    def send(delta, finish_reason=None, **more):
        chunk = {"choices": [{"delta": delta, "finish_reason": finish_reason}], "error": None, **more}
        handler.wfile.write(f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode())  # unescaped, as it does

    with open(os.environ.get("FAKE_CHATS", os.devnull), "a") as log:
        print(json.dumps(body), file=log)
    messages = [message for message in body["messages"] if message["role"] != "system"]
    content = messages[-1]["content"]
    prompt = content if isinstance(content, str) else content[-1]["text"]
    tokens = sum(len(str(message["content"]).split()) for message in body["messages"])
    is_too_long = prompt == "overflow" or tokens >= context
    handler.send_response(400 if is_too_long else 200)
    handler.end_headers()
    if is_too_long:
        handler.wfile.write(b'{"error": {"type": "exceed_context_size_error"}}')
        return
    if body.get("return_progress"):
        progress = {"total": tokens, "cache": 0, "processed": tokens // 2, "time_ms": 1}
        send({"role": "assistant", "content": None}, prompt_progress=progress)
    send({"reasoning_content": "Let me think."})
    for text in ANSWERS.get(prompt, [f"Turn **{len(messages) // 2 + 1}**:\n\n", f"- {prompt[-100:]}"]):
        send({"content": text})
        time.sleep(0.05 if prompt == "endless" else 0)
    if prompt != "broken":
        send({}, "length" if prompt == "long" else "stop", timings={"predicted_per_second": 80})
        handler.wfile.write(b"data: [DONE]\n\n")
