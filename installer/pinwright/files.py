"""Reading the files that people write, with limits and with errors that name the cause, and writing durably."""

import json
import os
import re
import shutil
import sys
import tomllib
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from pinwright.errors import BadInput, Failed, Finding
from pinwright.schemas import SCHEMA
from pinwright.texts import suggestion
from pinwright.units import MIB, size

LARGEST_FILE = MIB
DEEPEST = 32
MOST_ARGS = 2000
CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
Schema = TypeVar("Schema", bound=BaseModel)


def read_text(path: Path, limit: int = LARGEST_FILE) -> str:
    return decode(read_bytes(path, limit), path)


def read_bytes(path: Path, limit: int = LARGEST_FILE) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput("unreadable_file", f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > limit:
        raise BadInput("file_too_large", f"{path} is larger than the limit of {size(limit)}.")
    return data


def decode(data: bytes, path: Path) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        message = f"{path} is not UTF-8 text. It may be UTF-16, which PowerShell's > writes, or a Windows code page."
        raise BadInput("bad_encoding", message, "Save it as UTF-8; in PowerShell, use Set-Content -Encoding utf8.")
    return text


def parse_toml(text: str, source: object) -> dict[str, Any]:
    # tomllib needs quadratic time and memory for a long dotted key, so that is refused before it parses.
    if re.search(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{DEEPEST}}}""", text):
        raise _too_deep(source)
    try:
        return _within_depth(tomllib.loads(text), source)
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise _syntax_error(
            text, source, "TOML", str(error), int(line[1]) if line else len(text.splitlines())
        ) from None


def parse_json(text: str, source: object) -> dict[str, Any]:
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
    level: list[Any] = [data]
    for _ in range(DEEPEST):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise _too_deep(source)
    return data


def check_schema(data: dict[str, Any], source: object, newest: int = SCHEMA) -> None:
    found = str(data.get("schema", 1)).strip().removesuffix(".0")
    if found.isdecimal() and int(found) > newest:
        message = f"{source} has schema {found}, and this Pinwright reads up to {newest}. It was left untouched."
        raise BadInput("newer_schema", message, "Upgrade Pinwright.")
    if not found.isdecimal() or not int(found):
        raise BadInput("bad_value", f"{source}: schema must be {newest}, not {found}.")


def read_json(path: Path, limit: int = LARGEST_FILE) -> dict[str, Any]:
    data = parse_json(read_text(path, limit), path)
    check_schema(data, path)
    return data


def read_rebuildable(path: Path) -> dict[str, Any]:
    """A file that only notes what can be found out again. A damaged one counts as absent."""
    try:
        return read_json(path, 16 * MIB)
    except BadInput as error:
        if error.cause == "newer_schema":
            raise
        return {}


def tidy(value: Any, source: object, keep: str = "") -> Any:
    """Strips stray spaces, and folds the case of keys. What lies under the key `keep` is passed on as it is."""
    if isinstance(value, list):
        return [tidy(item, source, keep) for item in value]
    if not isinstance(value, dict):
        return value.strip() if isinstance(value, str) else value
    tidied: dict[str, Any] = {}
    for key, item in value.items():
        if (name := fold(key)) in tidied:
            raise BadInput("bad_value", f"{source}: {name} is given twice, in different spellings.")
        tidied[name] = (
            {fold(k): v for k, v in item.items()}
            if name == keep and isinstance(item, dict)
            else tidy(item, source, keep)
        )
    return tidied


def fold(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def dotted_keys(model: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(field.alias or name)
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and not get_args(inner) and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in dotted_keys(inner)]
    return keys


def validate(model: type[Schema], data: dict[str, Any], source: object) -> Schema:
    """Reports every mistake at once, each with its key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        findings = []
        for problem in error.errors():
            key = ".".join(str(part) for part in problem["loc"])
            if problem["type"] == "extra_forbidden":
                known = dotted_keys(model)
                elsewhere = [k for k in known if k.endswith(f".{problem['loc'][-1]}")]
                hint = f"Did you mean {elsewhere[0]}?" if elsewhere else suggestion(key, known)
                findings.append(Finding("unknown_key", "error", f"{source}: unknown key {key}.", hint))
            else:
                text = (
                    "must be a table"
                    if problem["type"] == "model_type"
                    else problem["msg"].removeprefix("Value error, ")
                )
                findings.append(Finding("bad_value", "error", f"{source}: {key}: {text.rstrip('.')}."))
        raise BadInput.of(findings) from None


def dump_json(data: object) -> str:
    return json.dumps(data, indent=1, ensure_ascii=False) + "\n"


def write_synced(path: Path, data: bytes, mode: int = 0o600) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Makes renames survive a power cut. Windows cannot open a folder, and journals them itself."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, data: dict[str, Any]) -> None:
    """Replaces one stored file, wholly or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(path.name + ".new")
    try:
        write_synced(staged, dump_json({"schema": SCHEMA, **data}).encode())
        os.replace(staged, path)
    finally:
        staged.unlink(missing_ok=True)
    sync_folder(path.parent)


def nearest_existing(path: Path) -> Path:
    return next(part for part in (path, *path.parents) if os.path.exists(part))


def require_disk(folder: Path, needed: int, what: str) -> None:
    existing = nearest_existing(folder)
    free = shutil.disk_usage(existing).free
    if free < needed:
        message = f"Not enough disk space: {what} needs {size(needed)}, and {existing} has {size(free)} free."
        raise Failed("disk_full", message, "Free some space, or point PINWRIGHT_HOME at a larger disk.")


def stamp(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]
