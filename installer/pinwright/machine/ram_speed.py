"""How fast this machine's cores can read its RAM. It is measured once, in a moment, and then stored."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs

from pinwright.errors import BadInput
from pinwright.machine.facts import Machine
from pinwright.system import disk, files
from pinwright.system.units import GB, GIB, MIB

VARIABLE = "PINWRIGHT_RAM_GBPS"
BUFFER_BYTES = 512 * MIB  # several times a desktop CPU's largest cache
PASSES = 8
MOST_GBPS = 1e4


def stored_at() -> Path:
    """Returns the path of the stored speed. Every home shares it, and `plan` may write it, as it is in none."""
    return platformdirs.user_cache_path("pinwright", appauthor=False) / "ram-speed.json"


def gbps_of(machine: Machine) -> float | None:
    """Returns the RAM's bandwidth as stated, stored or newly measured, or None where it must be guessed."""
    stated = os.environ.get(VARIABLE, "").strip()
    if stated:
        return _stated(stated)
    hardware = [machine.cpu.name, machine.cpu.cores, round(machine.ram_gib)]
    stored = files.read_rebuildable(stored_at())
    gbps = stored.get("gbps")
    if stored.get("measured_on") == hardware and isinstance(gbps, float) and 0 < gbps < MOST_GBPS:
        return gbps
    free_gib = machine.ram_available_gib or 0
    if machine.cgroup_headroom_gib is not None:
        free_gib = min(free_gib, machine.cgroup_headroom_gib)
    if free_gib * GIB < 2 * BUFFER_BYTES:
        return None
    # A figure that cannot be stored is not used, since it would differ a little in each run.
    with contextlib.suppress(OSError, MemoryError):
        disk.write_json(stored_at(), {})
        gbps = measure(machine.cpu.cores or 1)
        disk.write_json(stored_at(), {"measured_on": hardware, "gbps": gbps})
        return gbps
    return None


def _stated(text: str) -> float | None:
    if text.lower() == "off":
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < MOST_GBPS:
            return float(text)
    raise BadInput("bad_value", f"{VARIABLE} is {text}.", "Give the RAM's bandwidth in GB/s, or off.")


def measure(cores: int) -> float:
    """Returns the GB/s at which all cores together read a large buffer.

    The fastest pass counts, since other programs only slow one down.
    """
    import numpy as np

    def filled(_: int) -> "np.ndarray":
        return np.ones(BUFFER_BYTES // cores, np.uint8)

    # numpy lets other threads run while it fills or reads an array.
    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(filled, range(cores)))
        seconds = []
        for _ in range(PASSES):
            start = time.perf_counter()
            list(pool.map(np.ndarray.max, parts))
            seconds.append(time.perf_counter() - start)
    return round(BUFFER_BYTES / min(seconds) / GB, 1)
