"""The paths in a request. A relative one counts from where it was written, since the engine may start elsewhere."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from pinwright.errors import BadInput
from pinwright.request.settings import BEST, DRAFTERS, Values
from pinwright.tables import shipped

PATH_KEYS = (
    "engine.path",
    "engine.data_dir",
    "engine.source_archive",
    "model.id",
    "model.draft",
    "model.chat_template",
)
WRITTEN_FILES = ("--log-file",)  # these need not be there yet
ANCHORED = re.compile(r"~|[\\/]|[A-Za-z]:[\\/]")
Change = Callable[[str, str], str]  # given the key or flag, and one path


def looks_like_path(text: str) -> bool:
    """Whether a model's name is written like a path on disk, and not like an id."""
    is_gguf = re.search(r"\.gguf(\.part\d+of\d+)?$", text, re.IGNORECASE)
    return bool(re.match(r"[~.\\/]|[A-Za-z]:[\\/]", text) or (is_gguf and ":" not in text))


def path_flags() -> set[str]:
    """Returns every spelling of every engine's flags that take a path."""
    return {
        spelling
        for template in map(shipped.load, shipped.folders())
        for name in (*template.file_flags, *template.path_flags)
        for spelling in (template.forms[name][-1].spellings if name in template.forms else [name])
    }


def with_each_path(values: Values, change: Change, folder: Path) -> Values:
    """Changes every path that a request names. `folder` tells a relative path from a model's id."""
    found = dict(values)
    for key in PATH_KEYS:
        text = values.get(key, "auto")
        is_id = key == "model.id" and not looks_like_path(text) and not os.path.exists(folder / text)
        if text not in ("auto", "off", BEST, *DRAFTERS) and not is_id:
            found[key] = change(key, text)
    if adapters := values.get("model.lora"):
        found["model.lora"] = [change("model.lora", text) for text in adapters if text != "auto"]
    if words := values.get("extra.args"):
        found["extra.args"] = _in_flags(words, change, folder)
    return found


def split(flag: str, value: str, folder: Path) -> list[tuple[str, str]]:
    """Splits a flag's value at its commas into paths. Returns each with the :SCALE that follows it, or ""."""
    if flag in WRITTEN_FILES or os.path.exists(folder / value):
        return [(value, "")]
    parts = [re.split(r"(?=:-?[\d.]+$)", part) for part in value.split(",")]
    return [(path, "".join(scale)) for path, *scale in parts]


def _in_flags(words: list[str], change: Change, folder: Path) -> list[str]:
    """Changes every path among the values of a list of flags."""
    flags = path_flags()
    found = list(words)

    def changed(flag: str, value: str) -> str:
        return ",".join((path and change(flag, path)) + scale for path, scale in split(flag, value, folder))

    for at, word in enumerate(words):
        flag, equals, value = word.partition("=")
        if flag.replace("_", "-") in flags and equals:
            found[at] = f"{flag}={changed(flag, value)}"
        elif word.replace("_", "-") in flags and at + 1 < len(words):
            found[at + 1] = changed(word, words[at + 1])
    return found


def made_absolute(values: Values, folder: Path) -> Values:
    """Returns the settings with each relative path resolved against `folder`."""

    def absolute(where: str, text: str) -> str:
        if ANCHORED.match(text):  # it may be for another machine
            return os.path.expanduser(text) if where == "model.lora" else text
        # A flag's file that is not here may be in the config's own `cwd`.
        is_elsewhere = where.startswith("-") and where not in WRITTEN_FILES and not os.path.exists(folder / text)
        return text if is_elsewhere else os.path.abspath(folder / text)

    return with_each_path(values, absolute, folder)


def inside_export(values: Values, folder: Path, source: object) -> Values:
    """Resolves an export's paths against its folder, and refuses any that its list of files lacks."""
    listed = [file["path"] for file in values["extra.files"]]

    def absolute(where: str, text: str) -> str:
        name = text.removeprefix("./")
        if "/" not in name or not any(path == name or path.startswith(f"{name}/") for path in listed):
            message = f"{source}: {where} names {text}, which is not among the export's own files."
            raise BadInput("outside_export", message, "Give a path of this machine with --set, or in a second --from.")
        return os.path.abspath(folder / name)

    return with_each_path(values, absolute, folder)
