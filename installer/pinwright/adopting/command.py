"""A command as a file spells it."""

import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from pinwright import files
from pinwright.config.flags import Config
from pinwright.errors import BadInput
from pinwright.templates import Template

MARK = "\0"  # encloses what only running the file could tell
LONGEST_VALUE, MOST_COMMANDS = 1 << 16, 64


@dataclass(frozen=True)
class Command:
    words: list[str]
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    line: int = 0
    label: str | None = None  # the name that the file gives it
    notes: tuple[str, ...] = ()  # what is not taken over
    doubt: str | None = None  # why it may not run as it stands


def unknown(text: str) -> str:
    return f"{MARK}{text.replace(MARK, '')[:80]}{MARK}"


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


def variables_in(path: Path) -> dict[str, str]:
    """A file of NAME=VALUE lines."""
    found = re.findall(r"^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(.*?)[ \t\r]*$", files.read_text(path), re.MULTILINE)
    return {
        name: value[1:-1] if re.fullmatch(r"(['\"]).*\1", value) else value.partition(" #")[0] for name, value in found
    }


class Found(NamedTuple):
    template: Template
    config: Config
    label: str | None
    notes: tuple[str, ...]
