"""Reads each layer of a request into dotted keys, and remembers which layer gave each value."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pinwright import files, secrets
from pinwright.errors import BadInput
from pinwright.request import Request

Values = dict[str, Any]
T = TypeVar("T")
ENV_KEY = "extra.env."
HAND_EDIT = "hand edit"
NOT_ASKED = ("default", "recommendation", HAND_EDIT)


class Setting(NamedTuple):
    value: Any
    layer: str
    why: str


class Layer(NamedTuple):
    name: str
    source: str
    values: Values


@dataclass
class Settings:
    """The layers laid over one another. Planning adds its recommendations for what they leave open."""

    table: dict[str, Setting] = field(default_factory=dict)

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> "Settings":
        """The first layer holds the defaults. "auto" undoes every layer above it so far."""
        table: dict[str, Setting] = {}
        for name, source, values in layers:
            for key, value in values.items():
                if value not in (None, "auto") or key.startswith(ENV_KEY):
                    table[key] = Setting(value, name, source)
                elif key in layers[0].values:
                    table[key] = Setting(layers[0].values[key], layers[0].name, layers[0].source)
                else:
                    table.pop(key, None)
        return cls(table)

    def __getitem__(self, key: str) -> Any:
        return self.table[key].value if key in self.table else None

    def asked(self, key: str) -> bool:
        """Whether the request states this. Only such values are refused; hand edits are parked instead."""
        return key in self.table and self.table[key].layer not in NOT_ASKED

    def choose(self, key: str, value: T, why: str) -> T:
        """The given value if there is one, else this recommendation."""
        if key not in self.table or self.table[key].layer == "recommendation":
            self.table[key] = Setting(value, "recommendation", why)
        chosen: T = self.table[key].value
        return chosen

    def env(self) -> dict[str, str]:
        return {key.removeprefix(ENV_KEY): self[key] for key in self.table if key.startswith(ENV_KEY)}

    def copy(self) -> "Settings":
        return Settings(dict(self.table))


def from_table(data: Values, source: object, folder: Path) -> Values:
    """Validates a nested table. Relative paths count from `folder`."""
    data = files.tidy(data, source, keep="extra")
    files.check_schema(data, source)
    values: Values = {}
    for section, table in files.validate(Request, data, source).model_dump(exclude_unset=True).items():
        if isinstance(table, dict):
            values |= {ENV_KEY + name: value for name, value in table.pop("env", {}).items()}
            values |= {f"{section}.{key}": value for key, value in table.items()}
        elif section == "name":
            values[section] = table
    for key in ("engine.path", "engine.data_dir", "model.id"):
        text = values.get(key, "auto")
        if text != "auto" and (key != "model.id" or looks_like_path(text) or os.path.exists(folder / text)):
            values[key] = text if re.match(r"~|[\\/]|[A-Za-z]:[\\/]", text) else os.path.abspath(folder / text)
    secrets.remember_named(values)
    return values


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
