"""Splits flags that were typed as one text. Unlike a shell, it leaves backslashes and JSON as they are."""

import contextlib
import json
import re

# Quotes group a value that is a word of its own, or that follows --flag= or key=type: in one.
BEFORE_VALUE = re.compile(r"""-[\w-]+=|[\w.-]+=(\w+:)?(?=["'][^"']*\s)|""")
QUOTED = re.compile(r"""(?:'(?P<single>[^']*)'|"(?P<double>(?:\\"|[^"])*)")(?!\S)""")
PLAIN = re.compile(r"\S*")


def split_words(text: str) -> list[str]:
    """Splits a text of flags and values into words. Raises ValueError for an open quote or a broken list."""
    if text.lstrip().startswith("["):
        raise ValueError("is not a valid TOML list. In double quotes, write each backslash twice")
    words = []
    while text.strip():
        text = text.lstrip()
        start = _matched(BEFORE_VALUE, text)
        value, text = _first_value(text.removeprefix(start))
        words.append(start + value)
    return words


def flag_of(word: str) -> str | None:
    """Returns the flag that a word states, without a joined value. A number such as -1 is no flag."""
    return word.partition("=")[0].replace("_", "-") if re.match("--?[A-Za-z]", word) else None


def _first_value(text: str) -> tuple[str, str]:
    """Returns the value at the start of the text, and the text after it."""
    if quoted := QUOTED.match(text):
        value = quoted["single"] or (quoted["double"] or "").replace('\\"', '"')
        return value, text[quoted.end() :]
    if text.startswith(("'", '"')):
        raise ValueError("has a quote that is not closed at the end of a word")
    end = 0
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):  # then it is a plain word, such as a pattern
            end = json.JSONDecoder().raw_decode(text)[1]
    end += len(_matched(PLAIN, text[end:]))
    return text[:end], text[end:]


def _matched(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.match(text)
    return match[0] if match else ""
