"""Secrets are noted where they are read, and masked wherever text leaves the program."""

import json
import re
from collections.abc import Mapping
from typing import Any

MASK = "********"
SECRET_NAME = re.compile(r"(api[-_]?key|[-_]token|^token|secret|password|authorization)$|[-_]secret[-_]", re.IGNORECASE)
SECRET_FLAG = re.compile(
    r"""((?:api[-_]key|hf[-_]token|-hft)['"]?(?:=|,? +)['"]?|Bearer )(?![-$<*])[^\s'",]{6,}""", re.I
)
_known: set[str] = set()


def remember(value: object) -> None:
    if isinstance(value, str) and value.strip():
        _known.update({value, json.dumps(value, ensure_ascii=False)[1:-1], *filter(None, value.split(","))})


def remember_named(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if isinstance(value, Mapping):
            remember_named(value)
        elif SECRET_NAME.search(name):
            remember(value)


def mask(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if secret in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text)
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
