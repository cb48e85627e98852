"""Which programs hold a GPU's memory, or the RAM."""

import contextlib
import os
from collections.abc import Collection, Iterable

import psutil

from pinwright.machine.facts import Gpu
from pinwright.system.units import MIB, size

MOST_NAMED = 4


def _on_gpu(gpu: Gpu) -> dict[int, int]:
    """Returns the VRAM that each process uses on an NVIDIA GPU, by process id."""
    import pynvml  # slow to import, and most plans do not need it

    held: dict[int, int] = {}
    with contextlib.suppress(Exception):  # whatever the driver does, the shortage is still to be reported
        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByIndex(gpu.index)
        for listed in (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses):
            held |= {each.pid: each.usedGpuMemory or 0 for each in listed(device)}  # Windows gives no sizes
    return held


def vram_of(gpus: Iterable[Gpu], pids: Collection[int]) -> int:
    """Returns the bytes of VRAM that these processes use on NVIDIA GPUs, as far as the driver says."""
    return sum(held for gpu in gpus for pid, held in _on_gpu(gpu).items() if pid in pids)


def named(pid: int) -> str:
    """Describes a process by its name and id, or by its id alone if the name cannot be read."""
    with contextlib.suppress(psutil.Error):
        return f"{psutil.Process(pid).name()} (process {pid})"
    return f"process {pid}"


def holders(gpu: Gpu | None) -> list[str]:
    """Describes the other processes that use the most of a GPU's VRAM, or of the RAM if `gpu` is None."""
    held = {}
    if gpu is None:
        for process in psutil.process_iter(["memory_info"]):
            memory = process.info["memory_info"]
            if memory and memory.rss > 256 * MIB:
                held[process.pid] = memory.rss
    elif gpu.vendor == "nvidia":
        held = _on_gpu(gpu)
    held.pop(os.getpid(), None)
    largest = sorted(held, key=lambda pid: -held[pid])[:MOST_NAMED]
    return [named(pid) + (f" with {size(held[pid])}" if held[pid] else "") for pid in largest]
