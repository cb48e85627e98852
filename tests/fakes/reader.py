"""A model that reads its prompt, with one token for each word. A fault sets in at a depth of 700 tokens."""

import math
import re

DEPTH_OF_FAULT = 700
TO_REASON = 300  # tokens


def complete(body, context, fault=""):
    """Returns the status and the reply, in llama.cpp's own form if the request is."""
    prompt = body.get("prompt") or body["messages"][-1]["content"]
    tokens = len(prompt.split())
    if fault == "token-per-digit":  # as real tokenizers have it, which makes the planted facts dear
        tokens += sum(map(str.isdigit, prompt))
    if tokens >= context:
        return 400, {"error": {"type": "exceed_context_size_error"}}
    is_deep = tokens > DEPTH_OF_FAULT
    if fault == "always-full" or (fault == "full" and is_deep):
        return 500, {"error": {"message": "Compute error."}}
    if fault == "cut" and is_deep:
        tokens = 200
    seen = prompt
    if (
        fault == "weak"
        or (fault == "chat-only" and is_deep and "prompt" in body)
        or (fault in ("blind", "cut") and is_deep)
    ):
        seen = ""
    if (fault == "short-sighted" and is_deep) or (fault == "streaming" and tokens > 32768):
        seen = prompt[len(prompt) // 2 :]
    fact = re.findall(r"The [a-z ]+ is", prompt.splitlines()[-1])
    found = re.search(rf"{fact[-1]} (\d+)", seen) if fact else None
    text = found[1] if found else " 8, 9, 10, 11"
    written = 8
    if fault == "reasons":  # it takes no raw text, and thinks first
        written = min(TO_REASON, body.get("max_tokens", 8))
        text = text if written == TO_REASON else "Let me see"
    timings = {"prompt_per_second": 1000.0, "predicted_per_second": 80.0}
    if fault == "slow":
        timings["prompt_per_second"] = 500.0
    if fault == "drifting":  # a wrong result often comes sooner
        timings["predicted_per_second"] *= 1.5
    if "n_predict" not in body:
        usage = {"prompt_tokens": tokens, "completion_tokens": written}
        return 200, {"choices": [{"message": {"content": text}}], "usage": usage, "timings": timings}
    reply = {"content": text, "tokens_evaluated": tokens, "tokens_predicted": written, "timings": timings}
    if body.get("n_probs") and fault != "no-probabilities":
        shares = {"noisy": [0.66, 0.23, 0.11], "drifting": [0.1, 0.2, 0.7]}.get(is_deep and fault, [0.7, 0.2, 0.1])
        likeliest = [{"id": token, "logprob": math.log(share)} for token, share in enumerate(shares)]
        if fault == "nan" and is_deep:
            likeliest = [{"id": 0, "logprob": None}]
        reply["completion_probabilities"] = [{"top_logprobs": likeliest}]
    return 200, reply
