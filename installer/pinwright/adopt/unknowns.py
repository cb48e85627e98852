"""Values that only running a file could tell.

One travels inside text as a marker, and is refused only if it reaches an engine's command. The marker holds the file's
own words in hex, so that no quoting or splitting can change them.
"""

import re
from typing import NamedTuple

from pinwright.errors import BadInput, hint

MARKER = re.compile(r"\0(?P<kind>unknown|unset)(?P<line>\d+)_(?P<hex>[0-9a-f]*)\0")
ADOPT_THE_PROCESS = hint("Start the server as you usually do, and adopt it by its process id", "adopt", "--pid", "PID")


class Doubt(NamedTuple):
    """Something that could change the engine's command."""

    what: str
    line: int = 0

    def refusal(self, source: object) -> BadInput:
        where = f"{source}, line {self.line}" if self.line else source
        message = f"{where}: {self.what} could change the engine's command, and Pinwright never runs the file."
        return BadInput("needs_shell", message, ADOPT_THE_PROCESS)


def unknown(text: str, line: int = 0, kind: str = "unknown") -> str:
    return f"\0{kind}{line}_{described(text)[:80].encode(errors='replace').hex()}\0"


def unset(variable: str, line: int = 0) -> str:
    """Marks a variable with no value. A condition sees it as empty, but a command that holds one is refused."""
    return unknown(variable, line, "unset")


def _words_of(marker: re.Match[str]) -> str:
    return bytes.fromhex(marker["hex"]).decode()


def described(text: str) -> str:
    """Puts each marker back as the file spells it."""
    return MARKER.sub(_words_of, text).replace("\0", "")


def first_unknown(text: str) -> Doubt | None:
    marker = MARKER.search(text)
    if not marker:
        return Doubt("a NUL character") if "\0" in text else None
    reason = ", which has no value," if marker["kind"] == "unset" else ""
    return Doubt(_words_of(marker) + reason, int(marker["line"]))
