"""Reads each layer of a request into dotted keys."""

import contextlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, unquote

from pinwright import files, schemas, secrets
from pinwright.errors import BadInput, Finding
from pinwright.request.keys import BEST, DRAFTERS, Keys
from pinwright.request.request import EMPTY, Request
from pinwright.request.settings import ENV_KEY, Layer, Values


def from_table(data: Values, source: object, folder: Path) -> Values:
    """Validates a nested table. Relative paths count from `folder`."""
    secrets.remember_named(data)  # first, since a message about a mistake may quote it
    data = schemas.tidy(data, source, keep="extra")
    schemas.check_schema(data, source)
    values: Values = {}
    for section, table in schemas.validate(Keys, data, source).model_dump(exclude_unset=True).items():
        if isinstance(table, dict):
            values |= {ENV_KEY + name: value for name, value in table.pop("env", {}).items()}
            values |= {f"{section}.{key}": value for key, value in table.items()}
        elif section == "name":
            values[section] = table
    if pasted := _from_address(values.get("model.id", "")):
        values = pasted | values | {"model.id": pasted["model.id"]}
    for key in (
        "engine.path",
        "engine.data_dir",
        "engine.source_archive",
        "model.id",
        "model.draft",
        "model.chat_template",
    ):
        text = values.get(key, "auto")
        if text not in ("auto", "off", BEST, *DRAFTERS) and (
            key != "model.id" or looks_like_path(text) or os.path.exists(folder / text)
        ):
            values[key] = text if re.match(r"~|[\\/]|[A-Za-z]:[\\/]", text) else os.path.abspath(folder / text)
    secrets.remember_named(values)
    return values


def _from_address(text: str) -> Values:
    """A pasted address of a repository, a branch or a file on the hub."""
    mirror = re.escape(os.environ.get("HF_ENDPOINT", "hf:/").rstrip("/"))
    hub = rf"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co|hf:/|{mirror})"
    place = r"/(?:(?:tree|blob|resolve)/(?P<revision>[^/?#]+))?/?(?P<file>[^?#]*)"
    match = re.fullmatch(rf"{hub}/(?P<repo>[\w.-]+/[\w.-]+(?::[\w.-]+)?)(?:{place})?(?P<query>[?#].*)?", text, re.I)
    if not match:
        return {}
    shown = parse_qs((match["query"] or "")[1:]).get("show_file_info", [""])[0]
    file = unquote(match["file"] or "").strip("/") or shown
    found = {"model.id": f"{match['repo']}:{file}" if file else match["repo"]}
    return found | {"model.revision": unquote(match["revision"])} if match["revision"] not in (None, "main") else found


def looks_like_path(text: str) -> bool:
    return bool(re.match(r"[~.\\/]|[A-Za-z]:[\\/]", text) or (text.lower().endswith(".gguf") and ":" not in text))


def nested(values: Values) -> Values:
    table: Values = {}
    for key, value in values.items():
        *sections, last = key.split(".", 2)
        inner = table
        for section in sections:
            inner = inner.setdefault(section, {})
            if not isinstance(inner, dict):
                raise BadInput("bad_value", f"{key} is given both as a value and as a table.")
        inner[last] = "auto" if value is None else value
    return table


def from_text(text: str, path: Path) -> Values:
    return from_table(files.parse_toml(text, path), path, path.parent)


def from_file(path: Path) -> Values:
    return from_text(files.read_text(path), path)


def from_words(words: Mapping[str, str], source: str) -> Values:
    """Values typed on a command line or in the environment: plain text, or a TOML list, table or string."""
    typed: Values = {}
    for key, text in words.items():
        typed[key.strip()] = text
        if text.strip().startswith(("[", "{", '"', "'")):
            with contextlib.suppress(BadInput):  # then it is plain text that starts with a bracket
                typed[key.strip()] = files.parse_toml(f"value = {text}", source)["value"]
    return from_table(nested(typed), source, Path()) if typed else {}


def from_environment(environ: Mapping[str, str]) -> Values:
    words = {}
    for variable, text in environ.items():
        if text and (variable == "PINWRIGHT_NAME" or (variable.startswith("PINWRIGHT_") and "__" in variable)):
            path = variable.removeprefix("PINWRIGHT_").split("__", 2)
            words[".".join([part.lower() for part in path[:2]] + path[2:])] = text
    return from_words(words, "PINWRIGHT_* variables")


def from_config(words: Values) -> Values:
    """The settings that an engine config spells out, less those that a request could not hold."""
    values: Values = {}
    for key, value in words.items():
        with contextlib.suppress(BadInput):
            values |= from_table(nested({key: value}), "engine.json", Path())
    return values


def _is_empty(path: Path) -> bool:
    with contextlib.suppress(BadInput):
        return path.is_file() and not files.read_text(path).strip()
    return False


def read_request(words: dict[str, str], paths: Sequence[Path] = (), update: bool = False) -> Request:
    """This run's part of a request. The mistakes of every source are reported at once."""
    mistakes: list[Finding] = []

    def read(source: Callable[[], Values]) -> Values:
        try:
            return source()
        except BadInput as error:
            mistakes.extend(error.findings)
            return {}

    given = [Layer(EMPTY if _is_empty(path) else "from", str(path), read(partial(from_file, path))) for path in paths]
    flags = read(lambda: from_words(words, "the command line"))
    environment = read(lambda: from_environment(os.environ))
    if mistakes:
        raise BadInput.of(mistakes)
    return Request(flags, given, environment, update)
