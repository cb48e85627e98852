"""Secrets are noted where they are read, and masked wherever text leaves the program."""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

MASK = "********"
NAME = r"(?:api[-_ ]?keys?|[-_](?:key|token|pat)|secret|password|authorization|-hft)"
SECRET_NAME = re.compile(rf"(?:{NAME}|^token)$|[-_]secret[-_]", re.IGNORECASE)
# Logs also say "eos_token = 2" and "general.key", so in running text only these names count.
IN_TEXT = re.compile(
    r"""(?:(?:api[-_ ]?keys?|(?:hf|hub|auth|access|github|gh)[-_]token|-hft|password|secret)\\?['"]?(?: *[=:] *|,? +)"""
    r"""\\?['"]?|Bearer +|://[^\s/:@]{1,99}:(?=[^\s/@]{1,999}@)|(?<![\w-])(?=(?:hf_|sk-|ghp_)[\w-]{16}))"""
    r"""(?![-$<*\[{(])(?P<secret>[^\s'"\\@]{6,})""",
    re.IGNORECASE,
)

_known: set[str] = set()


def remember(value: object) -> None:
    if isinstance(value, list):
        for item in value:
            remember(item.get("key") if isinstance(item, dict) else item)
    elif isinstance(value, str) and value.strip().lower() not in ("", "none"):  # "none" stands for no key
        parts = filter(None, map(str.strip, value.split(",")))
        _known.update({value, json.dumps(value, ensure_ascii=False)[1:-1], *parts})


def remember_named(values: object) -> None:
    """Finds secrets by the name of their key, or of the flag before them, at any depth and however they are joined."""
    if isinstance(values, Mapping):
        for name, value in values.items():
            remember_named(value)
            if SECRET_NAME.search(str(name)):
                remember(value)
    elif isinstance(values, list):
        for flag, value in pairwise(["", *values]):
            remember_named(value)
            if str(flag).strip().startswith("-") and SECRET_NAME.search(str(flag).strip()):
                remember(value if not str(value).startswith("--") else None)
    elif isinstance(values, str):
        for match in IN_TEXT.finditer(values):
            remember(match["secret"])
        if joined := re.fullmatch(r"\s*(-[\w-]+|[\w.]+\.\w+)[=:\s]\s*(.+)", values):
            remember_named({joined[1]: joined[2]})


def remember_inherited(environ: Mapping[str, str]) -> None:
    """An engine may print what it inherits. A short value there is a switch, not a secret."""
    remember_named({name: value for name, value in environ.items() if len(value) >= 8 and SECRET_NAME.search(name)})


def known() -> list[str]:
    """Those that are long enough not to occur by chance, longest first."""
    return sorted((secret for secret in _known if len(secret) >= 8), key=len, reverse=True)


def mask(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if secret in text:
            # A short plain word also occurs by chance, inside paths and names, which must keep working.
            wordlike = secret.isalnum() and len(secret) < 12
            text = (
                re.sub(rf"(?<![\w/\\.-]){secret}(?![\w/\\-])", MASK, text) if wordlike else text.replace(secret, MASK)
            )
    return text


def mask_all(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mask_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_all(item) for item in value]
    return mask(value) if isinstance(value, str) else value


def excerpt(text: str, length: int) -> str:
    """The start of someone else's text, which may hold keys that we never read. It is cut only once it is masked."""

    def hide(match: re.Match[str]) -> str:
        is_prose = match["secret"].rstrip(".,:;").isalpha() and re.match(
            r"(api key|password|secret)\w* +\w", match[0], re.I
        )
        return match[0] if is_prose else match[0].removesuffix(match["secret"]) + MASK

    return IN_TEXT.sub(hide, mask(text))[:length]
