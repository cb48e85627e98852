"""What a chat template can do about reasoning, and the effort and output limit that clients are given."""

import json
import re
from typing import NamedTuple

from pinwright.config.flags import Config

LEVELS = ("low", "medium", "high")
SYNONYMS = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}
# The tokens that a reply may need, with its reasoning.
OUTPUT = {"off": 8192, "low": 8192, "medium": 16384, "high": 32768}
SLOW_DECODE_TPS = 20  # below this, a long reply at medium effort takes over a quarter of an hour


class Budget(NamedTuple):
    """How long a client lets the model reason, and how much it lets it write."""

    level: str  # a key of OUTPUT
    effort: str  # the same, as a request spells it
    output: int


def levels_of(template: str) -> dict[str, str]:
    """Returns the levels of effort that a chat template takes, each with the template's word for it."""
    if "reasoning_effort" not in template:
        return {}
    named = set(re.findall(r"""['"](low|medium|high|xhigh|max)['"]""", template))
    if named == {"medium"}:  # it names only its default, and hands any word on to the model
        named = set(LEVELS)
    levels = {level: level for level in LEVELS if level in named}
    if "xhigh" in named:
        levels.setdefault("high", "xhigh")
    return levels


def values_of(template: str) -> list[str]:
    """Returns the values of `model.reasoning` that a chat template honours."""
    levels = list(levels_of(template))
    if re.search(r"\benable_thinking\b|\bthinking is (not )?defined", template):
        return ["on", "off", *levels]
    # Some templates only strip the reasoning from earlier turns, so it is the start of the answer that tells.
    opens_reasoning = "<think>" in template.rpartition("add_generation_prompt")[2]
    if levels or opens_reasoning:
        return ["on", *levels]
    return ["on", "off"] if "think" in template.lower() else ["off"]


def stated_in(config: Config) -> str | None:
    """Returns the level that a config gives its server, as a flag, a key or an argument of the chat template."""
    words = re.findall(r"reasoning[-_]effort\W+(\w+)", json.dumps(config))
    return SYNONYMS.get(words[-1], words[-1]) if words else None


def budget(setting: str | None, template: str, context: int, decode_tps: float | None) -> Budget:
    """Chooses the reasoning effort and the output limit that clients are given.

    An effort is only chosen where its output limit leaves most of the context to the prompt.
    """
    most_tokens = context // 4
    words = levels_of(template)
    if setting == "off" and (not words or "off" in values_of(template)):
        return Budget("off", "none", min(OUTPUT["off"], most_tokens))
    is_slow = decode_tps is not None and decode_tps < SLOW_DECODE_TPS
    level = "low" if setting == "off" or is_slow or most_tokens < OUTPUT["medium"] else "medium"
    if setting in LEVELS:
        level = setting
    elif "low" in words and "medium" not in words:
        level = "low"
    # A model with no levels reasons as long as it likes, whatever it is sent.
    needed = OUTPUT[level] if words or not template else OUTPUT["medium"]
    return Budget(level, words.get(level, level), min(needed, most_tokens))
