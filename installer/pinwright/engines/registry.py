"""The engines. Each is a package here and a folder of data among the templates, under the same name."""

import importlib
from functools import cache

from pinwright.engines.base import Engine
from pinwright.request.keys import ENGINES


@cache
def get(name: str) -> Engine:
    engine: Engine = importlib.import_module(f"pinwright.engines.{name.replace('.', '')}.engine").ENGINE
    return engine


def every() -> list[Engine]:
    return [get(name) for name in ENGINES]
