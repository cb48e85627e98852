"""Windows batch files."""

import ntpath
import os
import re
import sys
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from pinwright.adopting.command import Command, bounded, unknown
from pinwright.errors import BadInput

WORD = re.compile(r"""(?:"(?:\\"(?!\s|$)|[^"])*+"|[^\s"&|<>]++)++|\d?>>?&?[ \t]*+(?:"[^"]*+"|[^\s&|]++)|[&|<]|\"""")
SET = re.compile(r"""set\s+(/[ap]\s+)?(?:"(\w+)=(.*)"|(\w+)=(.*?))\s*(?:&.*)?""", re.IGNORECASE)
IF_UNSET = re.compile(r"""if\s+(?:not\s+defined\s+(\w+)|"%~?(\w+)%?"\s*==\s*"")\s+\(?(set\s.*?)\)?""", re.IGNORECASE)
# Every variable of a batch file is inherited. Those that it only fills in are left out, unless the engine reads them.
READ_BY_ENGINES = re.compile(r"PATH$|(CUDA|GGML|HIP|HSA|OMP|HF|FREETOKEN)_|LLAMA_(ARG_|API_KEY|CACHE)")


def commands(text: str, source: Path) -> Iterator[Command]:
    folder, values, filled_in = os.path.abspath(source.parent), dict[str, str](), set[str]()
    cwd: str | None = None
    depth, jumps = 0, bool(re.search(r"(?i)\bgoto\s+(?!:?eof)", text))

    def expand(match: re.Match[str]) -> str:
        name = (match[1] or match[2] or "").upper()
        filled_in.add(name)
        given = {"%~DP0": folder + "\\", "%*": "", "%%": "%", "%CD%": cwd or folder}
        if name in ("USERPROFILE", "LOCALAPPDATA", "APPDATA", "PROGRAMFILES", "PATH") and sys.platform == "win32":
            given[match[0].upper()] = os.environ.get(name, "")
        return values.get(name, given.get(match[0].upper(), match[0] if match[2] else unknown(match[0])))

    for number, raw in _lines(text):
        if re.match(r"(rem\b|::|:|echo\b|title\b)", raw, re.IGNORECASE):
            continue
        if default := IF_UNSET.fullmatch(raw):
            raw = "" if values.get((default[1] or default[2]).upper()) else default[3]
        conditional = depth or re.match(r"(if|for|else)\b|\)", raw, re.IGNORECASE)
        depth = max(0, depth + raw.endswith("(") - raw.startswith(")"))
        line = bounded(re.sub(r"%%|%\*|%~\w*\d|%(\w+)(?::[^%]*)?%|!(\w+)!|%\d", expand, raw))
        if setting := (SET.search(line) if conditional else SET.fullmatch(line)):
            name, value = (setting[2] or setting[4]).upper(), setting[3] or setting[5] or ""
            unsure = conditional or setting[1] or (jumps and values.get(name, value) != value)
            values[name] = unknown(f"%{name}%, which is not constant,") if unsure else value
            continue
        for words in _statements(line, source, number):
            if words[0].lower() in ("cd", "chdir", "pushd") and len(words) > 1:
                cwd = ntpath.join(cwd, words[-1]) if cwd else words[-1]
            env = {
                name: value for name, value in values.items() if name not in filled_in or READ_BY_ENGINES.match(name)
            }
            yield Command(words, env, cwd, number, doubt="a condition or a loop" if conditional else None)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    held = ""
    for number, line in enumerate(text.split("\n"), 1):
        if line.rstrip().endswith("^"):
            held = bounded(f"{held}{line.rstrip()[:-1]} ")
        else:
            yield number, f"{held}{line}".strip().lstrip("@")
            held = ""


def _statements(line: str, source: Path, number: int) -> Iterator[list[str]]:
    words: list[str] = []
    for word in [*WORD.findall(re.sub(r"\s\d>", " >", line)), "&"]:
        if word == '"':
            raise BadInput("broken_file", f"{source}, line {number}: a quote is never closed.")
        if word in "&|<":
            if words[:1] and words[0].lower() == "start":  # its title and its options
                words = list(
                    dropwhile(lambda each: re.fullmatch(r"/\w+", each), words[2:] if '"' in line[:8] else words[1:])
                )
            yield from [words] if words else []
            words = []
        elif not word.startswith(">"):
            words.append(re.sub(r'\\(")(?!$)|"', r"\1", word))
