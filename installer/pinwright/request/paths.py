"""A relative path in a request counts from the folder where it was written, and the engine may start in any other."""

import os
import re
from pathlib import Path

from pinwright import shipped
from pinwright.request.keys import BEST, DRAFTERS
from pinwright.request.settings import Values

PATH_KEYS = (
    "engine.path",
    "engine.data_dir",
    "engine.source_archive",
    "model.id",
    "model.draft",
    "model.chat_template",
)
WRITTEN_FILES = ("--log-file",)  # these need not be there yet


def looks_like_path(text: str) -> bool:
    return bool(re.match(r"[~.\\/]|[A-Za-z]:[\\/]", text) or (text.lower().endswith(".gguf") and ":" not in text))


def _absolute(text: str, folder: Path) -> str:
    """One that starts with ~ or a drive's letter may be for another machine, and stays as it is."""
    return text if re.match(r"~|[\\/]|[A-Za-z]:[\\/]", text) else os.path.abspath(folder / text)


def made_absolute(values: Values, folder: Path) -> Values:
    found = dict(values)
    for key in PATH_KEYS:
        text = values.get(key, "auto")
        is_id = key == "model.id" and not looks_like_path(text) and not os.path.exists(folder / text)
        if text not in ("auto", "off", BEST, *DRAFTERS) and not is_id:
            found[key] = _absolute(text, folder)
    if adapters := values.get("model.lora"):
        found["model.lora"] = [os.path.expanduser(_absolute(text, folder)) for text in adapters if text != "auto"]
    if words := values.get("extra.args"):
        found["extra.args"] = _in_flags(words, folder)
    return found


def path_flags() -> set[str]:
    """Every spelling of every engine's flags that take a path."""
    return {
        spelling
        for template in map(shipped.load, shipped.folders())
        for name in (*template.file_flags, *template.path_flags)
        for spelling in (template.forms[name][-1].spellings if name in template.forms else [name])
    }


def _in_flags(words: list[str], folder: Path) -> list[str]:
    flags, found = path_flags(), list(words)

    def resolved(flag: str, value: str) -> str:
        """A value may list several files with commas, each with a scale after a colon."""
        if flag in WRITTEN_FILES or os.path.exists(folder / value):
            return _absolute(value, folder)
        parts = [re.fullmatch(r"(.*?)(:-?[\d.]+)?", part, re.DOTALL) for part in value.split(",")]
        if all(part and part[1] and os.path.exists(folder / part[1]) for part in parts):
            return ",".join(_absolute(part[1], folder) + (part[2] or "") for part in parts if part)
        return value

    for at, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if flag.replace("_", "-") in flags and equals:
            found[at] = f"{flag}={resolved(flag, value)}"
        elif word.replace("_", "-") in flags and at + 1 < len(words):
            found[at + 1] = resolved(word, words[at + 1])
    return found
