"""What the probes of every OS share."""

import subprocess
from collections.abc import Callable
from typing import Any

from pinwright.units import GIB

Found = dict[str, Any]

Probes = dict[str, Callable[[], Found]]


def gib(count: float) -> float:
    return round(count / GIB, 4)


def output_of(*command: str) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=15, check=True)
    return done.stdout.decode("utf-8-sig", errors="replace").strip()
