"""Comparing texts and values."""

import difflib
import hashlib
import json
from collections.abc import Iterable


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns "Did you mean ...?" with the choice that is closest to a misspelt word, or "" if none is close."""
    spellings = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=0.7)
    return f"Did you mean {spellings[close[0]]}?" if close else ""


def digest(value: object) -> str:
    """Returns a short hash of a JSON value that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]


def sentence(words: str) -> str:
    """Gives words a capital letter and a full stop."""
    return f"{words[:1].upper()}{words[1:]}."
