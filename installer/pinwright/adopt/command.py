"""A command as a file spells it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from pinwright.config.flags import Config
from pinwright.errors import BadInput
from pinwright.system import files
from pinwright.tables.engine_spec import Template

LONGEST_VALUE, MOST_COMMANDS = 1 << 16, 64
# A value that we cannot tell travels inside text as a marker. Its words are in hex, so no quoting can change them.
MARK = "\0"
MARKER = re.compile(r"\0(unknown|unset)(\d+)_([0-9a-f]*)\0")


class Doubt(NamedTuple):
    """Something that only running the file could tell."""

    what: str
    line: int = 0


@dataclass(frozen=True)
class Command:
    words: list[str]
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    line: int = 0
    label: str | None = None  # the name that the file gives it
    notes: tuple[str, ...] = ()  # what is not taken over
    doubt: Doubt | None = None  # why it may not run as it stands
    environment: str | None = None  # the folder or name of the Python environment that is active


def unknown(text: str, line: int = 0) -> str:
    return _marker("unknown", text, line)


def unset(variable: str, line: int = 0) -> str:
    """A variable with no value. A condition sees it as empty, but a command that holds one is refused."""
    return _marker("unset", variable, line)


def _marker(kind: str, text: str, line: int) -> str:
    return f"{MARK}{kind}{line}_{described(text)[:80].encode(errors='replace').hex()}{MARK}"


def _words_of(marker: re.Match[str]) -> str:
    return bytes.fromhex(marker[3]).decode()


def described(text: str) -> str:
    """With each marker put back as the file spells it."""
    return MARKER.sub(_words_of, text).replace(MARK, "")


def first_unknown(text: str) -> Doubt | None:
    if not (marker := MARKER.search(text)):
        return Doubt("a NUL character") if MARK in text else None
    return Doubt(_words_of(marker) + (", which has no value," if marker[1] == "unset" else ""), int(marker[2]))


def unset_names(text: str) -> set[str]:
    return {_words_of(marker) for marker in MARKER.finditer(text) if marker[1] == "unset"}


def as_empty(text: str) -> str:
    return MARKER.sub(lambda marker: "" if marker[1] == "unset" else marker[0], text)


def not_understood(source: object, what: str) -> BadInput:
    message = f"{source}: Pinwright does not know what {described(what)} does to the engine."
    return BadInput("needs_shell", message, "If it does not matter, adopt a copy of the file without it.")


def bounded(text: str) -> str:
    """Variables that hold each other can double at each line."""
    if len(text) > LONGEST_VALUE:
        raise BadInput("file_too_large", f"A value in this file grows past the limit of {LONGEST_VALUE} characters.")
    return text


def program_of(word: str) -> str:
    return PureWindowsPath(word).name.lower().removesuffix(".exe")


def split(text: str, source: object, windows: bool = False) -> list[str]:
    """Words with quotes and no other shell syntax. A Windows path keeps its backslashes."""
    lexer = shlex.shlex(bounded(text), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if windows or re.search(r"[A-Za-z]:\\", text) else "\\"
    try:
        return [word for word in lexer if word.strip("\n") or not word]
    except ValueError:
        raise BadInput("broken_file", f"{source}: a quote is never closed.") from None


def variables_in(path: Path, inherited: Mapping[str, str] | None = None) -> dict[str, str]:
    """A file of NAME=VALUE lines. A name alone takes its value from `inherited`."""
    found = {}
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith(("#", ";")):
            continue
        match = re.fullmatch(r"""\s*(?:export +)?([\w.-]+)\s*(?:=\s*(?:(["'])(.*)\2(?:\s+#.*)?|(.*?)))?\s*""", line)
        if not match or re.search(r"""^["']|\\$""", match[4] or ""):
            raise not_understood(path, f"line {number}")
        name, quote, value = match[1], match[2], match[3] if match[2] else match[4]
        if value is None:
            found[name] = (inherited or {}).get(name, unset(name))
        elif quote != "'" and re.search(r"\$[\w{]", value):  # compose expands this, and docker and systemd do not
            found[name] = unknown(f"the $ in {name} of {path.name}")
        else:
            found[name] = value if quote else value.partition(" #")[0].rstrip()
    return found


class Found(NamedTuple):
    template: Template
    config: Config
    label: str | None
    notes: tuple[str, ...]
