"""Finds the signs in a log of any size, a block at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import IO

from pinwright.explain import rules
from pinwright.system.redact import excerpt
from pinwright.system.units import MIB
from pinwright.tables import shipped

BLOCK = 2 * MIB
LONGEST_LINE = 2000
LINES_TRIED = 2000  # for one text in one block, from its end; this bounds the time that a repetitive log takes
DIGITS = b"0123456789"
# A log prints the model's metadata and its chat template, whose own words may be those of an error.
QUOTED = re.compile(r"- kv +\d+:|^\{[%{]|chat_template: \{")
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass
class Evidence:
    lines: dict[str, str] = field(default_factory=dict)  # the last line that showed each signal
    engine: str | None = None


def blocks(stream: IO[bytes]) -> Iterator[str]:
    """Reads a log in blocks. Each repeats the unfinished line of the one before."""
    rest = ""
    while data := stream.read(BLOCK):
        text = rest + data.decode(errors="replace").replace("\0", "")  # without its NULs, UTF-16 reads as ASCII
        rest = text[-LONGEST_LINE:].rpartition("\n")[2]
        yield text


def scan(texts: Iterable[str]) -> Evidence:
    """Finds the signals of the last run in a log, and the engine that wrote it."""
    evidence = Evidence()
    signs = [sign for table in rules.every() for sign in table.signs]
    for block in texts:
        for table in rules.every():
            if table.new_run and table.new_run in block:
                start = block.rfind("\n", 0, block.rfind(table.new_run)) + 1
                before = block[:start][-LONGEST_LINE:].splitlines(keepends=True)[-5:]
                retries = [line for line in before if any(text in line.lower() for text in table.retries)]
                block = "".join(retries) + block[start:]
                evidence.lines.clear()
        # As ASCII, both copies keep one length, and searching is several times quicker.
        lower = block.encode("ascii", "replace").lower()
        holds = partial(_holds, lower, _vocabulary(lower))
        evidence.engine = evidence.engine or _engine_shown(holds)
        places: dict[str, int] = {}  # where in this block each signal was last seen
        for sign in signs:
            for text in filter(holds, sign.text):
                if found := _last_line(block, lower, text.encode(), sign):
                    place, evidence.lines[sign.signal] = found
                    places[sign.signal] = max(place, places.get(sign.signal, 0))
        for sign in signs:
            for cleared in sign.clears:
                if places.get(cleared, -1) < places.get(sign.signal, -1):
                    evidence.lines.pop(cleared, None)
    return evidence


def _vocabulary(lower: bytes) -> bytes:
    """The distinct words of a block. A very long one is data, such as an image in base64, so only its ends count."""
    words = set(lower.translate(None, DIGITS).split())
    half = LONGEST_LINE // 2
    return b" ".join(word if len(word) <= LONGEST_LINE else word[:half] + word[-half:] for word in words)


def _holds(lower: bytes, vocabulary: bytes, text: str) -> bool:
    """Whether a block holds a text. A log repeats few words, so its vocabulary rules most texts out quickly."""
    return all(word in vocabulary for word in text.encode().translate(None, DIGITS).split()) and text.encode() in lower


def _last_line(block: str, lower: bytes, text: bytes, sign: rules.Sign) -> tuple[int, str] | None:
    """Finds the last line that shows a sign by this text, and returns its place and its words."""
    end = len(lower)
    for _ in range(LINES_TRIED):
        at = lower.rfind(text, 0, end)
        if at < 0:
            break
        before = _line_before(block, at, LONGEST_LINE // 8)
        after = block[at : at + LONGEST_LINE // 2].splitlines()[0]
        line = COLOUR.sub("", before + after).strip()
        end = at - len(before)
        is_excluded = QUOTED.search(line) or (sign.unless and re.search(sign.unless, line, re.IGNORECASE))
        if not is_excluded and re.search(sign.pattern, line, re.IGNORECASE):
            return at, _quoted(block, end, at)
    return None


def _line_before(block: str, at: int, most: int) -> str:
    return re.split("[\r\n]", block[max(0, at - most) : at])[-1]


def _quoted(block: str, start: int, at: int) -> str:
    """The line from `start`. All of it is masked before any is cut, or half a key would show."""
    before = _line_before(block, start, LONGEST_LINE)
    whole = excerpt(COLOUR.sub("", before + block[start : at + LONGEST_LINE].splitlines()[0]), 3 * LONGEST_LINE)
    sign = whole.find(block[at : at + 8])
    return whole[max(0, sign - LONGEST_LINE // 8) :].strip()[:400]


def _engine_shown(holds: Callable[[str], bool]) -> str | None:
    """The engine whose signature is there. llama.cpp comes last, because other engines quote its libraries."""
    shown = [folder for folder in shipped.folders() if any(map(holds, rules.of(folder).signature))]
    return shipped.load(shown[-1]).name if shown else None
