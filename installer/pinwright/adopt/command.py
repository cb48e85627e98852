"""A command as a file spells it, and the engine config that it becomes."""

import ntpath
import os
import posixpath
import re
import shlex
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import NamedTuple

from pinwright.adopt.unknowns import Doubt, first_unknown
from pinwright.config.flags import Config
from pinwright.errors import BadInput
from pinwright.tables.engine_spec import Template

LONGEST_VALUE = 1 << 16


@dataclass(frozen=True)
class Command:
    words: list[str]
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    line: int = 0
    label: str | None = None  # the name that the file gives it
    notes: tuple[str, ...] = ()  # what is not taken over
    doubt: Doubt | None = None  # why it may not run as it stands
    environment: str = ""  # the folder with the programs of the Python environment that is active
    system_prompt: str = ""

    def require_known(self, source: object) -> None:
        """Refuses a command that only running the file could tell."""
        doubt = self.doubt or first_unknown(" ".join([*self.words, *self.env.values(), self.cwd]))
        if doubt:
            raise Doubt(doubt.what, doubt.line or self.line).refusal(source)


class Found(NamedTuple):
    template: Template
    config: Config
    label: str | None = None
    notes: tuple[str, ...] = ()
    system_prompt: str = ""


def bounded(text: str) -> str:
    """Refuses a value that is too long, since variables that hold each other can double at each line."""
    if len(text) > LONGEST_VALUE:
        raise BadInput("file_too_large", f"A value in this file grows past the limit of {LONGEST_VALUE} characters.")
    return text


def program_of(word: str) -> str:
    return PureWindowsPath(word).name.lower().removesuffix(".exe")


def is_bare(program: str) -> bool:
    return PureWindowsPath(program).name == program


def within(folder: str, path: str) -> str:
    """Joins two paths as the system that they were written for would."""
    if re.search(r"^[A-Za-z]:|\\", folder) or re.search(r"^[A-Za-z]:|\\", path):
        return ntpath.join(folder, path)
    if folder.startswith("/"):
        return posixpath.join(folder, path)
    return os.path.join(folder, path)


def split(text: str, source: object) -> list[str]:
    """Splits words that have quotes and no other shell syntax. A Windows path keeps its backslashes."""
    lexer = shlex.shlex(bounded(text), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if re.search(r"[A-Za-z]:\\", text):
        lexer.escape = ""
    try:
        return [word for word in lexer if word != "\n"]
    except ValueError:
        raise BadInput("broken_file", f"{source}: a quote is never closed.") from None
