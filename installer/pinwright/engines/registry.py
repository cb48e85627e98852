"""The engines. Each is a package here and a folder of data among the templates, under the same name."""

import importlib

from pinwright.engines.interface import Engine
from pinwright.tables import shipped


def get(name: str) -> Engine:
    engine: Engine = importlib.import_module(f"pinwright.engines.{shipped.folder_of(name)}.engine").ENGINE
    return engine


def every() -> list[Engine]:
    return [get(folder) for folder in shipped.folders()]
