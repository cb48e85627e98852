"""The fenced blocks of a note."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

# Looser than Markdown, because people also open a fence after prose and close it at the end of a command.
FENCED = re.compile(r"(```+|~~~+)(?:[ \t]*(\w*)[^\n`]*\n)?(.*?)\1", re.DOTALL)
OPENING = re.compile(r"^[ \t>*\d.-]*(```|~~~\w*$)", re.MULTILINE)
# A block of prose or of output may mention an engine too, but has no flag or key.
STARTS_AN_ENGINE = re.compile(
    r"(?=.*(llama.serve|llama\.cpp|ft(\.exe)? serve)).*([\s\"']--?\w|LLAMA_ARG_|=)", re.DOTALL
)
SUFFIXES = {"powershell": "ps1", "pwsh": "ps1", "batch": "bat", "bash": "sh", "systemd": "service"}


class Block(NamedTuple):
    text: str
    suffix: str  # that a file in its language would have


def is_note(text: str, suffix: str) -> bool:
    if suffix in (".md", ".markdown"):
        return True
    return suffix in ("", ".txt", ".sh", ".mdx", ".rst") and not text.startswith("#!") and bool(OPENING.search(text))


def blocks(text: str) -> Iterator[Block]:
    """Yields the blocks that may start an engine, each at the line that it has in the note."""
    for match in FENCED.finditer(text):
        language = (match[2] or "").lower()
        code = match[3]
        if code.lstrip().startswith(">"):
            code = re.sub(r"(?m)^[ \t]*>", "", code)
        if language != "json" and STARTS_AN_ENGINE.match(code):
            padding = "\n" * text.count("\n", 0, match.start(3))
            yield Block(padding + textwrap.dedent(code), "." + SUFFIXES.get(language, language))
