"""NVIDIA GPUs through NVML."""

import ctypes
import sys
from collections.abc import Mapping
from typing import Any

import pynvml

from pinwright.units import GIB

MEMORY_CLOCK = 2
WSL_LIBRARY = "/usr/lib/wsl/lib/libnvidia-ml.so.1"


def _library_loads() -> bool:
    """Finds WSL's copy outside the loader's cache."""
    names = (
        ["nvml.dll", r"C:\Program Files\NVIDIA Corporation\NVSMI\nvml.dll"]
        if sys.platform == "win32"
        else ["libnvidia-ml.so.1", WSL_LIBRARY]
    )
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        return True
    return False


def probe(found: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    expected = found.get("nvidia_expected")
    if not _library_loads():
        if expected or found.get("dxg"):
            raise LookupError(f"{expected or '/dev/dxg exists'}, but NVIDIA's NVML library cannot be loaded")
        return {}
    try:
        return read(pynvml, environ)
    except pynvml.NVMLError as error:
        raise LookupError(f"NVML said: {error}" + (f" ({expected})" if expected else "")) from None


def read(nvml: Any, environ: Mapping[str, str]) -> dict[str, Any]:
    unknown: dict[str, str] = {}

    def ask(fact: str, function: Any, handle: object) -> Any:
        try:
            return function(handle)
        except nvml.NVMLError as error:  # MIG parents and unified-memory chips refuse single queries
            unknown[fact] = f"unknown, because NVML said: {error}"
            return None

    nvml.nvmlInit()
    try:
        gpus = []
        for index in range(nvml.nvmlDeviceGetCount()):
            handle = ask(f"gpus.{index}", nvml.nvmlDeviceGetHandleByIndex, index)
            if handle is None:
                continue
            memory = ask(f"gpus.{index}.vram_gib", nvml.nvmlDeviceGetMemoryInfo, handle)
            capability = ask(f"gpus.{index}.compute_capability", nvml.nvmlDeviceGetCudaComputeCapability, handle)
            model = (
                ask(f"gpus.{index}.driver_model", nvml.nvmlDeviceGetCurrentDriverModel, handle)
                if sys.platform == "win32"
                else None
            )
            width = ask(f"gpus.{index}.bandwidth_gbps", nvml.nvmlDeviceGetMemoryBusWidth, handle)
            clock = ask(
                f"gpus.{index}.bandwidth_gbps", lambda card: nvml.nvmlDeviceGetMaxClockInfo(card, MEMORY_CLOCK), handle
            )
            gpus.append({
                "bandwidth_gbps": round(width * clock / 4000) if width and clock else None,
                "name": ask(f"gpus.{index}.name", nvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
                "vendor": "nvidia",
                "index": index,
                "uuid": ask(f"gpus.{index}.uuid", nvml.nvmlDeviceGetUUID, handle),
                "vram_gib": memory and round(memory.total / GIB, 4),
                "vram_free_gib": memory and round(memory.free / GIB, 4),
                "compute_capability": capability and "{}.{}".format(*capability),
                "driver_model": {0: "WDDM", 1: "TCC", 2: "MCDM"}.get(-1 if model is None else model),
            })  # fmt: skip
        driver = nvml.nvmlSystemGetDriverVersion()
    finally:
        nvml.nvmlShutdown()
    selection = environ.get("CUDA_VISIBLE_DEVICES")
    return {
        "driver": driver,
        "gpus": in_visible_order(gpus, selection),
        "cuda_visible_devices": selection,
        "unknown": unknown,
    }


def in_visible_order(gpus: list[dict[str, Any]], selection: str | None) -> list[dict[str, Any]]:
    """CUDA keeps the variable's order and stops at its first invalid entry. Hidden cards come last, marked so."""
    if selection is None or selection.startswith("MIG-"):
        return gpus
    shown: list[dict[str, Any]] = []
    for entry in map(str.strip, selection.split(",")):
        named = [
            g
            for g in gpus
            if entry == str(g["index"]) or (entry.startswith("GPU-") and (g["uuid"] or "").startswith(entry))
        ]
        if len(named) != 1 or named[0] in shown:
            break
        shown += named
    return shown + [gpu | {"visible": False} for gpu in gpus if gpu not in shown]
