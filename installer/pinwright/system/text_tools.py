"""Comparing texts and values."""

import difflib
import hashlib
import json
from collections.abc import Iterable


def suggestion(word: str, choices: Iterable[str]) -> str:
    spellings = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=0.7)
    return f"Did you mean {spellings[close[0]]}?" if close else ""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def sentence(words: str) -> str:
    return f"{words[:1].upper()}{words[1:]}."
