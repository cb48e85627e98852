"""Which programs hold a GPU's memory, or the RAM."""

import contextlib
import os
from collections.abc import Collection, Iterable

import psutil
import pynvml

from pinwright.machine.facts import Gpu
from pinwright.system.units import MIB, size

MOST_NAMED = 4


def _on_gpu(gpu: Gpu) -> dict[int, int]:
    held: dict[int, int] = {}
    with contextlib.suppress(Exception):  # whatever the driver does, the shortage is still to be reported
        pynvml.nvmlInit()
        device = pynvml.nvmlDeviceGetHandleByIndex(gpu.index)
        for listed in (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses):
            held |= {each.pid: each.usedGpuMemory or 0 for each in listed(device)}  # Windows gives no sizes
    return held


def vram_of(gpus: Iterable[Gpu], pids: Collection[int]) -> int:
    """What these processes hold on NVIDIA GPUs, as far as the driver says."""
    return sum(held for gpu in gpus for pid, held in _on_gpu(gpu).items() if pid in pids)


def named(pid: int) -> str:
    with contextlib.suppress(psutil.Error):
        return f"{psutil.Process(pid).name()} (process {pid})"
    return f"process {pid}"


def holders(gpu: Gpu | None) -> list[str]:
    """The largest first. With no GPU, those of the RAM."""
    if gpu is None:
        sizes = {each.pid: each.info["memory_info"] for each in psutil.process_iter(["memory_info"])}
        held = {pid: memory.rss for pid, memory in sizes.items() if memory and memory.rss > 256 * MIB}
    else:
        held = _on_gpu(gpu) if gpu.vendor == "nvidia" else {}
    held.pop(os.getpid(), None)
    largest = sorted(held, key=lambda pid: -held[pid])[:MOST_NAMED]
    return [named(pid) + (f" with {size(held[pid])}" if held[pid] else "") for pid in largest]
