"""Writes settings into TOML that people edit, keeping their comments and layout."""

from collections.abc import Iterable
from typing import Any

from pinwright.request.parser import nested
from pinwright.request.settings import Values
from pinwright.system import schemas
from pinwright.system.schemas import SCHEMA

NEW_FILE = f"# What you asked Pinwright for. Edit it, then run `pinwright setup --yes`.\nschema = {SCHEMA}\n"


def edited(text: str, changes: Values, dropped: Iterable[str] = ()) -> str:
    """Returns a TOML text with these dotted keys set or dropped. Its line endings are kept."""
    import tomlkit  # slow to import, and most runs edit nothing

    document = tomlkit.parse(text)
    for key in dropped:
        table, name = _place(document, key)
        table.pop(name, None)
    for key, value in changes.items():
        table, name = _place(document, key)
        table[name] = "auto" if value is None else value
    result = tomlkit.dumps(document)
    return result.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in text else result


def rewritten(text: str, had: Values, wanted: Values) -> str:
    """Edits a TOML text that states the settings `had`, so that it states `wanted`."""
    changes = {key: value for key, value in wanted.items() if key not in had or had[key] != value}
    return edited(text, changes, had.keys() - wanted.keys())


def _place(table: Any, key: str) -> tuple[Any, str]:
    """Returns the table of a dotted key, creating it if needed, and the key as the file spells it."""
    *sections, last = key.split(".", 2)
    for section in sections:
        name = _spelled(table, section)
        if name not in table:
            table[name] = {}
        table = table[name]
    return table, last if len(sections) == 2 else _spelled(table, last)


def _spelled(table: Iterable[str], name: str) -> str:
    return next((key for key in table if schemas.fold(key) == name), name)


def snapshot(values: Values) -> str:
    """Returns the text of from.toml for these settings."""
    import tomlkit

    heading = "# The --from files as last applied. The next --from replaces this whole.\n"
    return heading + tomlkit.dumps({"schema": SCHEMA, **nested(values)})
