"""What the probes of every OS share."""

import os
from collections.abc import Callable
from typing import Any

from pinwright.system import programs
from pinwright.system.units import GIB

Found = dict[str, Any]

Probes = dict[str, Callable[[], Found]]


def gib(count: float) -> float:
    """Converts bytes to GiB."""
    return round(count / GIB, 4)


def output_of(*command: str) -> str:
    """Runs a system tool and returns its output. Raises OSError if it fails."""
    code, output = programs.run(command, os.environ, timeout=15)
    if code != 0:
        raise OSError(f"{command[0]} failed: {output.strip()[-200:]}")
    return output.removeprefix("\ufeff").strip()
