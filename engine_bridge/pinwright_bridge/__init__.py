"""Runs one job in a process of its own: one JSON object in, JSON events out. It knows no engine."""

from typing import Any, Protocol

Job = dict[str, Any]

MIB = 1 << 20
GIB = 1 << 30
PAGE = 4096


class Emit(Protocol):
    def __call__(self, event: str, /, **fields: Any) -> None: ...
