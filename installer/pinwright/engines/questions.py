"""The test questions that every engine is asked in a trial, and how their replies are read."""

import math
import re
from collections.abc import Collection
from typing import Any

from pinwright.config.flags import Config, Flags
from pinwright.engines.datatypes import Answer, Question
from pinwright.system import redact
from pinwright.tables.engine_spec import Template

COUNTING = "1, 2, 3, 4, 5, 6, 7,"

COUNTED = re.compile(r"\b8\D{1,4}9\D{1,4}10\b")

# Short common words, which are one token each in every vocabulary that we know of.
FILLER = "The sun was up and the sea was calm so we went out in the boat to look for fish."


def counting_prompts(chunk: int, context: int, lead: str = "") -> list[str]:
    """Returns a prompt longer than one prefill chunk, if the context allows, and a short one as a fallback."""
    sentences = min(chunk + 32, context - 160) // 20
    short = f"{lead}{COUNTING}"
    return [" ".join([FILLER] * sentences) + f"\n\n{short}", short] if sentences > 0 else [short]


def counting(path: str, body: dict[str, Any], chunk: int, context: int) -> Question:
    """Returns a question that asks the model to continue counting, on a chat route or a completion route."""
    if "chat" in path:
        prompts = counting_prompts(chunk, context, "Reply with only the next five numbers: ")
        bodies: list[dict[str, Any]] = [{"messages": [{"role": "user", "content": prompt}]} for prompt in prompts]
    else:
        bodies = [{"prompt": prompt} for prompt in counting_prompts(chunk, context)]
    return Question([{"path": path, "body": body | each} for each in bodies], judge_count, "it counted correctly")


def judge_count(reply: Any) -> str | None:
    """Returns what is wrong with the reply to a counting question, or None if it is correct."""
    text = read_answer(reply).text
    return None if COUNTED.search(text) else f"asked to count on from 7, it said {redact.excerpt(text, 120)!r}"


def on_loopback(template: Template, config: Config, port: int, *extra: str, without: Collection[str] = ()) -> Config:
    """Returns the config changed to listen on 127.0.0.1 at this port, with the `extra` flags added."""
    trial = Flags.parse(["--host", "127.0.0.1", "--port", str(port), *extra], template)
    return config | {"args": Flags.parse(config["args"], template).without(without).overlaid(trial).words}


def positive(value: object) -> float | None:
    """Returns the value if it is a finite number above zero, and otherwise None."""
    return value if isinstance(value, int | float) and 0 < value < math.inf else None


def read_answer(reply: Any) -> Answer:
    """Parses a reply in OpenAI's form, or in llama.cpp's own."""
    timings = reply.get("timings") or {}
    usage = reply.get("usage") or {}
    speeds = positive(timings.get("predicted_per_second")), positive(timings.get("prompt_per_second"))
    if "data" in reply or "results" in reply:  # embeddings, or a ranking
        return Answer("", usage.get("prompt_tokens", 0), 0, None)
    if "content" in reply:
        return Answer(reply["content"], reply.get("tokens_evaluated", 0), reply.get("tokens_predicted", 0), *speeds)
    choice = reply["choices"][0]
    message = choice.get("message") or {}
    text = choice.get("text") or f"{message.get('reasoning_content') or ''}{message.get('content') or ''}"
    return Answer(text, usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0), *speeds)
