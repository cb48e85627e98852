"""Reads the data that ships with Pinwright. Each folder with an engine.toml is an engine."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import pinwright_templates
from pinwright.tables.engine_spec import Template

FOLDER = Path(pinwright_templates.__file__).parent


def data(*path: str) -> dict[str, Any]:
    """Parses a TOML file of the templates package."""
    return tomllib.loads(FOLDER.joinpath(*path).read_text(encoding="utf-8"))


@cache
def load(folder: str) -> Template:
    """Returns the template of the engine in this folder."""
    return Template.model_validate(data(folder, "engine.toml"))


def folders() -> list[str]:
    """Lists the engines' folders, llama.cpp's first."""
    return sorted((path.parent.name for path in FOLDER.glob("*/engine.toml")), key=lambda name: name != "llamacpp")


def folder_of(engine: str) -> str:
    """Returns the folder's name for an engine's name, such as llamacpp for llama.cpp."""
    return re.sub(r"[\W_]", "", engine.lower())


def engine_names() -> list[str]:
    return [load(folder).name for folder in folders()]
