"""NVIDIA GPUs through NVML."""

import contextlib
import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pinwright.machine.queries import Found, gib

MEMORY_CLOCK = 2
DRIVER_MODELS: dict[int | None, str] = {0: "WDDM", 1: "TCC", 2: "MCDM"}
WSL_LIBRARY = "/usr/lib/wsl/lib/libnvidia-ml.so.1"


def _library_loads() -> bool:
    """Whether NVML's library can be loaded. It also finds WSL's copy, which is outside the loader's cache."""
    if sys.platform == "win32":
        names = ["nvml.dll", r"C:\Program Files\NVIDIA Corporation\NVSMI\nvml.dll"]
    else:
        names = ["libnvidia-ml.so.1", WSL_LIBRARY]
    for name in names:
        with contextlib.suppress(OSError):
            ctypes.CDLL(name)
            return True
    return False


def probe(found: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    """Returns the facts about NVIDIA's GPUs and driver. Raises LookupError if they should be there but are not."""
    expected = found.get("nvidia_expected")
    if not _library_loads():
        if expected or found.get("dxg"):
            raise LookupError(f"{expected or '/dev/dxg exists'}, but NVIDIA's NVML library cannot be loaded")
        return {}
    import pynvml

    try:
        return read(pynvml, environ)
    except pynvml.NVMLError as error:
        raise LookupError(f"NVML said: {error}" + (f" ({expected})" if expected else "")) from None


@dataclass
class NvmlQueries:
    """Asks NVML for facts, and notes why any is unknown.

    One query that fails costs only its own fact. MIG parents, unified memory and some WSL drivers refuse a few.
    """

    nvml: Any
    unknown: dict[str, str] = field(default_factory=dict)

    def ask(self, fact: str, query: str, *arguments: object) -> Any:
        """Returns the result of the function nvml<query>, or None after noting why `fact` is unknown."""
        try:
            return getattr(self.nvml, f"nvml{query}")(*arguments)
        except Exception as error:
            self.unknown[fact] = f"unknown, because NVML said: {error}"
            return None

    def memory(self, fact: str, handle: object) -> Found:
        """Returns a device's total and free VRAM."""
        memory = self.ask(f"{fact}.vram_gib", "DeviceGetMemoryInfo", handle)
        if not memory or not memory.total:
            return {"vram_gib": None}
        return {"vram_gib": gib(memory.total), "vram_free_gib": gib(memory.free)}

    def gpu(self, index: int, handle: object) -> Found:
        """Returns all the facts about one GPU."""
        fact = f"gpus.{index}"
        capability = self.ask(f"{fact}.compute_capability", "DeviceGetCudaComputeCapability", handle)
        model = None
        if sys.platform == "win32":
            model = self.ask(f"{fact}.driver_model", "DeviceGetCurrentDriverModel", handle)
        width = self.ask(f"{fact}.bandwidth_gbps", "DeviceGetMemoryBusWidth", handle)
        clock = self.ask(f"{fact}.bandwidth_gbps", "DeviceGetMaxClockInfo", handle, MEMORY_CLOCK)
        # The most that GPU and board allow, since an idle link slows down.
        generation = self.ask(f"{fact}.bus_gbps", "DeviceGetMaxPcieLinkGeneration", handle)
        lanes = self.ask(f"{fact}.bus_gbps", "DeviceGetMaxPcieLinkWidth", handle)
        return self.memory(fact, handle) | {
            "name": self.ask(f"{fact}.name", "DeviceGetName", handle) or "NVIDIA GPU",
            "vendor": "nvidia",
            "index": index,
            "uuid": self.ask(f"{fact}.uuid", "DeviceGetUUID", handle),
            "compute_capability": capability and "{}.{}".format(*capability),
            "driver_model": DRIVER_MODELS.get(model),
            "bandwidth_gbps": round(width * clock / 4000) if width and clock else None,
            "bus_gbps": lanes * 2 ** (generation - 3) if generation and lanes else None,
        }

    def with_slice(self, gpus: list[Found], uuid: str) -> list[Found]:
        """Returns the GPUs with this MIG slice in the place of its parent."""
        handle = self.ask("gpus.mig", "DeviceGetHandleByUUID", uuid)
        parent = handle and self.ask("gpus.mig", "DeviceGetDeviceHandleFromMigDeviceHandle", handle)
        index = (parent and self.ask("gpus.mig", "DeviceGetIndex", parent)) or 0
        own = {"uuid": uuid, "vram_gib": None, "vram_free_gib": None}
        if handle:
            own |= self.memory("gpus.mig", handle)
        return [gpu | own if gpu["index"] == index else gpu for gpu in gpus]


def _by_cuda(gpu: Found) -> Found:
    """Asks CUDA for a GPU's memory, in a child process, since a CUDA context cannot be given back."""
    env = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": gpu["uuid"] or str(gpu["index"])}
    with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, LookupError):
        words = [sys.executable, "-P", "-m", "pinwright_bridge"]
        said = subprocess.run(
            words, input=b'{"kind": "describe"}', env=env, capture_output=True, timeout=30, check=True
        )
        device = json.loads(said.stdout.splitlines()[0])
        return {"vram_gib": gib(device["total"]), "integrated": device["integrated"]}
    return {}


def read(nvml: Any, environ: Mapping[str, str]) -> dict[str, Any]:
    """Reads the driver's version and every GPU's facts from NVML."""
    queries = NvmlQueries(nvml)
    selection = environ.get("CUDA_VISIBLE_DEVICES")
    nvml.nvmlInit()
    try:
        handles = [queries.ask(f"gpus.{n}", "DeviceGetHandleByIndex", n) for n in range(nvml.nvmlDeviceGetCount())]
        gpus = [queries.gpu(index, handle) for index, handle in enumerate(handles) if handle is not None]
        if selection and selection.startswith("MIG-"):
            gpus = queries.with_slice(gpus, selection.partition(",")[0].strip())
        driver = queries.ask("driver", "SystemGetDriverVersion")
        cuda = NvmlQueries(nvml).ask("cuda", "SystemGetCudaDriverVersion")  # the driver's version says as much
    finally:
        queries.ask("", "Shutdown")
    for gpu in gpus:
        found = None if gpu["vram_gib"] else _by_cuda(gpu)
        if found:
            gpu |= found
            queries.unknown.pop(f"gpus.{gpu['index']}.vram_gib", None)
    gpus = in_visible_order(gpus, selection)
    version = cuda and f"{cuda // 1000}.{cuda % 1000 // 10}"
    return {
        "driver": driver,
        "cuda": version,
        "gpus": gpus,
        "cuda_visible_devices": selection,
        "unknown": queries.unknown,
    }


def in_visible_order(gpus: list[dict[str, Any]], selection: str | None) -> list[dict[str, Any]]:
    """Orders the GPUs as CUDA_VISIBLE_DEVICES does. Hidden GPUs come last, marked so.

    CUDA keeps the variable's order, and stops at its first invalid entry.
    """
    if selection is None:
        return gpus
    shown: list[dict[str, Any]] = []
    for entry in map(str.strip, selection.split(",")):
        if entry.startswith(("GPU-", "MIG-")):
            named = [gpu for gpu in gpus if (gpu["uuid"] or "").startswith(entry)]
        else:
            named = [gpu for gpu in gpus if str(gpu["index"]) == entry]
        if len(named) != 1 or named[0] in shown:
            break
        shown += named
    return shown + [gpu | {"visible": False} for gpu in gpus if gpu not in shown]
