"""Secrets are noted where they are read, and masked wherever text leaves the program."""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

MASK = "********"
SECRET_NAME = re.compile(
    r"(apikey|[-_](key|token|pat)|^token|secret|password|authorization)$|[-_]secret[-_]", re.IGNORECASE
)
SECRET_FLAG = re.compile(
    r"""((?:api[-_]key|hf[-_]token|-hft)['"]?(?:=|,? +)['"]?|Bearer )(?![-$<*])[^\s'",]{6,}""", re.I
)
_known: set[str] = set()


def remember(value: object) -> None:
    if isinstance(value, str) and value.strip():
        _known.update({value, json.dumps(value, ensure_ascii=False)[1:-1], *filter(None, value.split(","))})


def remember_named(values: object) -> None:
    """Finds secrets by the name of their key, or of the flag before them, at any depth."""
    pairs = (
        values.items() if isinstance(values, Mapping) else pairwise(["", *values]) if isinstance(values, list) else ()
    )
    for name, value in pairs:
        remember_named(value)
        if isinstance(name, str) and SECRET_NAME.search(name) and (name.startswith("-") or isinstance(values, Mapping)):
            remember(value)


def mask(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if secret in text:
            # A short plain word also occurs by chance, inside paths and names, which must keep working.
            wordlike = secret.isalnum() and len(secret) < 12
            text = (
                re.sub(rf"(?<![\w/\\.-]){secret}(?![\w/\\-])", MASK, text) if wordlike else text.replace(secret, MASK)
            )
    return text


def mask_log(text: str) -> str:
    """Someone else's log may hold keys that we never read."""
    return SECRET_FLAG.sub(rf"\g<1>{MASK}", mask(text))


def mask_all(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mask_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_all(item) for item in value]
    return mask(value) if isinstance(value, str) else value
