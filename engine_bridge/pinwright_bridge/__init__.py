"""Runs one job in a process of its own: one JSON object in, JSON events out. It knows no engine."""

import re
from typing import Any, Protocol

Job = dict[str, Any]

MIB = 1 << 20
GIB = 1 << 30
PAGE = 4096
# How a spent pool shows, on WDDM in the second way too. Any other error says nothing of how much can be pinned.
REFUSAL = re.compile("OUT_OF_MEMORY|ALREADY_MAPPED|Cannot allocate memory|WinError (8|1450|1455)\\b")


class Emit(Protocol):
    def __call__(self, event: str, /, **fields: Any) -> None: ...
