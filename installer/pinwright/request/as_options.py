"""Spells settings as the command-line options that ask for them."""

import json

from pinwright.request.settings import Values
from pinwright.system.units import short_tokens

OWN_OPTIONS = {"engine.name": "--engine", "model.id": "--model", "model.context": "--context", "name": "--name"}


def as_options(values: Values) -> list[str]:
    """Returns the command-line options that ask for these settings."""
    words = []
    for key, value in values.items():
        if key == "model.context" and isinstance(value, int):
            value = short_tokens(value)
        elif isinstance(value, list | bool):
            value = json.dumps(value, ensure_ascii=False)
        text = "auto" if value is None else str(value)
        words += [OWN_OPTIONS[key], text] if key in OWN_OPTIONS else ["--set", f"{key}={text}"]
    return words
