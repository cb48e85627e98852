"""Reads the files that people write, within limits, and with errors that name the cause."""

import contextlib
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from pinwright.errors import BadInput
from pinwright.system.schemas import check_schema
from pinwright.system.units import MIB, size

LARGEST_FILE = MIB
DEEPEST = 32
MOST_ARGS = 2000
CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"


def read_text(path: Path, limit: int = LARGEST_FILE) -> str:
    """Reads a UTF-8 file of at most `limit` bytes, or raises BadInput."""
    return decode(read_bytes(path, limit), path)


def read_bytes(path: Path, limit: int = LARGEST_FILE) -> bytes:
    """Reads a file of at most `limit` bytes, or raises BadInput."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput("unreadable_file", f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise BadInput("file_too_large", f"{path} is larger than the limit of {size(limit)}.")
    return data


def decode(data: bytes, path: Path) -> str:
    """Decodes UTF-8, with or without a BOM. Raises BadInput for any other encoding."""
    if b"\0" not in data:  # UTF-16 can pass for UTF-8 with many zero bytes
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    message = f"{path} is not UTF-8 text. It may be UTF-16, which PowerShell's > writes, or a Windows code page."
    raise BadInput("bad_encoding", message, "Save it as UTF-8; in PowerShell, use Set-Content -Encoding utf8.")


def parse_toml(text: str, source: object) -> dict[str, Any]:
    """Parses TOML, or raises BadInput with a message that names `source`."""
    # tomllib needs quadratic time and memory for a long dotted key, so that is refused before it parses.
    if re.search(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{DEEPEST}}}""", text):
        raise _too_deep(source)
    try:
        return _within_depth(tomllib.loads(text), source)
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        number = int(line[1]) if line else len(text.splitlines())
        raise _syntax_error(text, source, "TOML", str(error), number) from None


def parse_json(text: str, source: object) -> dict[str, Any]:
    """Parses one JSON object, or raises BadInput with a message that names `source`."""
    try:
        data = json.loads(text)
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise _syntax_error(text, source, "JSON", str(error), getattr(error, "lineno", 1)) from None
    if not isinstance(data, dict):
        raise BadInput("broken_file", f"{source} must hold one JSON object, in curly brackets (line 1).")
    return _within_depth(data, source)


def _syntax_error(text: str, source: object, kind: str, problem: str, number: int) -> BadInput:
    """Makes the error for a mistake on line `number`, with a remedy if it is a common one."""
    line = "".join(text.split("\n")[number - 1 : number])
    remedy = ""
    if any(quote in line for quote in CURLY_QUOTES):
        remedy = 'That line has curly quotes, as a word processor writes them. Use straight ones: ".'
    elif "\\" in line.replace("\\\\", ""):
        remedy = BACKSLASH_REMEDY
    elif "\u00a0" in line:
        remedy = "That line has a no-break space, as copied from a web page. Retype its spaces."
    elif kind == "JSON" and re.search(r",\s*[]}]", text):
        remedy = "JSON allows no trailing comma before ] or }."
    elif kind == "JSON" and re.search(r"(^|\s)(//|#|/\*)", line):
        remedy = "JSON allows no comments."
    elif kind == "TOML" and "Invalid value" in problem:
        remedy = 'Text needs quotes, as in context = "128K", and true and false are lower case.'
    return BadInput("broken_file", f"{source} is not valid {kind}: {problem}.", remedy)


BACKSLASH_REMEDY = (
    r"A backslash in double quotes starts an escape. Write a Windows path as C:/Users/... or C:\\Users\\..."
)


def _too_deep(source: object) -> BadInput:
    return BadInput("file_too_deep", f"{source} is nested deeper than the limit of {DEEPEST} levels.")


def _within_depth(data: dict[str, Any], source: object) -> dict[str, Any]:
    """Returns the data, or raises if it is nested too deeply."""
    level: list[Any] = [data]
    for _ in range(DEEPEST):
        children: list[Any] = []
        for item in level:
            children.extend(item.values() if isinstance(item, dict) else item)
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise _too_deep(source)
    return data


def read_json(path: Path, limit: int = LARGEST_FILE) -> dict[str, Any]:
    """Reads a JSON object from a file, and refuses a schema that is newer than ours."""
    data = parse_json(read_text(path, limit), path)
    check_schema(data, path)
    return data


def read_rebuildable(path: Path) -> dict[str, Any]:
    """Reads a JSON file whose contents can be found out again. Returns {} if it is absent or damaged."""
    try:
        return read_json(path, 16 * MIB)
    except BadInput as error:
        if error.cause == "newer_schema":
            raise
        return {}
