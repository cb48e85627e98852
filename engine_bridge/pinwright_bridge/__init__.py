"""Runs one job in a process of its own: one JSON object in, JSON events out. It knows no engine."""

import re
from typing import Any, Protocol

Job = dict[str, Any]

MIB = 1 << 20
GIB = 1 << 30
PAGE = 4096
# The errors that mean that no more can be pinned. WDDM also says ALREADY_MAPPED. Others say nothing of the ceiling.
REFUSAL = re.compile("OUT_OF_MEMORY|ALREADY_MAPPED|Cannot allocate memory|WinError (8|1450|1455)\\b")


class Emit(Protocol):
    def __call__(self, event: str, /, **fields: Any) -> None: ...
