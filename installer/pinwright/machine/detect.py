"""Reads this machine's facts. A probe that fails is recorded with its reason."""

import os
import platform
import shutil
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import psutil
from pydantic import ValidationError

from pinwright.machine import nvidia, ram_speed
from pinwright.machine.facts import Machine
from pinwright.machine.paths import THIS_OS
from pinwright.machine.queries import Found, Probes, gib
from pinwright.machine.stored import with_ceilings
from pinwright.system import disk, home
from pinwright.system.units import GIB


def _ram() -> Found:
    memory = psutil.virtual_memory()
    return {"ram_gib": gib(memory.total), "ram_available_gib": gib(memory.available)}


def _cores() -> Found:
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return {"cpu": {"cores": min(psutil.cpu_count(logical=False) or threads, threads), "threads": threads}}


def _memlock() -> Found:
    if sys.platform == "win32":
        return {}
    import resource

    soft = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return {"memlock_gib": None if soft == resource.RLIM_INFINITY else soft / GIB}


def _system_probes(found: Found, folder: Path) -> Probes:
    """Returns the probes that are particular to this operating system."""
    if sys.platform == "win32":
        from pinwright.machine import windows

        return windows.probes(folder)
    elif sys.platform == "darwin":  # noqa: RET505 - mypy follows only this form
        from pinwright.machine import macos

        return macos.probes()
    else:
        from pinwright.machine import linux

        return linux.probes(found, folder)


def gather(found: Found, probes: Probes) -> Found:
    """Runs the probes in order and merges their facts into `found`. A failure's reason goes under "unknown"."""
    for fact, probe in probes.items():
        try:
            for key, value in probe().items():
                if isinstance(found.get(key), list):
                    found[key] = value + found[key]
                elif isinstance(found.get(key), dict):
                    found[key] |= value
                else:
                    found[key] = value
        except Exception as error:  # whatever a driver or a file does, the other facts are still wanted
            found.setdefault("unknown", {})[fact] = f"unknown, because {str(error) or type(error).__name__}"
    return found


def detect() -> Machine:
    """Returns this machine's facts, with what was measured here before."""
    folder = disk.nearest_existing(home.root())
    arch = platform.machine().lower()
    found: Found = {"os": THIS_OS, "arch": {"amd64": "x86_64"}.get(arch, arch), **_ram()}
    probes = {
        "cpu.cores": _cores,
        "memlock_gib": _memlock,
        "disk.free_gib": lambda: {"disk": {"free_gib": gib(shutil.disk_usage(folder).free)}},
        **_system_probes(found, folder),
        "gpus": lambda: nvidia.probe(found, os.environ),
    }
    gather(found, probes)
    found.pop("nvidia_expected", None)
    machine = validated(found)
    machine.ram_gbps = ram_speed.gbps_of(machine)
    return with_ceilings(machine)


def validated(found: Found) -> Machine:
    """Builds a Machine from probed facts. A value that makes no sense is dropped, and noted as unknown."""
    try:
        return Machine.model_validate(found)
    except ValidationError as error:
        for problem in error.errors():
            *place, last = problem["loc"]
            del reduce(getitem, place, found)[last]  # type: ignore[arg-type]
            fact = ".".join(map(str, problem["loc"]))
            found.setdefault("unknown", {})[fact] = f"unknown, because it reads {problem['input']!r}"
        return Machine.model_validate(found)
