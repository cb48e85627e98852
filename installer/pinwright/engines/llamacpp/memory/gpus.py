"""Which backend and GPUs to use, and how much VRAM of each."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from pinwright.config.flags import Flags
from pinwright.engines.common_choices import asked_gpus
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.catalogue import CATALOGUE
from pinwright.engines.llamacpp.memory.formula import DEVICE_OVERHEAD, Buffers
from pinwright.machine.ceilings import ram_reserve
from pinwright.machine.facts import Gpu, Machine
from pinwright.machine.metal import metal_limit_gib
from pinwright.request.settings import Settings
from pinwright.system.units import GIB

SMALLEST_GPU_GIB = 4
DEVICE_NAMES = {"cuda": "CUDA", "vulkan": "Vulkan", "rocm": "ROCm"}
T = TypeVar("T")


def _usable(machine: Machine, backend: str, listed: Sequence[Gpu]) -> list[Gpu]:
    """Lists the GPUs that a backend can use.

    `listed` are the devices as the build itself names them, which is better than our guess of their order.
    """
    if backend in ("cpu", "cuda"):
        return machine.nvidia if backend == "cuda" else []
    usable = [gpu for gpu in machine.gpus if backend != "rocm" or gpu.vendor == "amd"]
    return list(listed) or [
        gpu.model_copy(update={"index": index, "vram_gib": gpu.vram_gib or by_name(CATALOGUE.vram_sizes, gpu)})
        for index, gpu in enumerate(usable)
    ]


def candidates_for(machine: Machine, settings: Settings, backend: str, listed: Sequence[Gpu] = ()) -> list[Gpu]:
    """Lists the GPUs that `engine.gpus` names, or else all that the backend can use, the largest first."""
    if backend == "cpu":
        return []
    usable = _usable(machine, backend, listed)
    shown = [gpu for gpu in usable if gpu.visible or backend != "cuda"] or usable
    return asked_gpus(settings, usable) or sorted(shown, key=lambda gpu: -(gpu.vram_gib or 0))


def gpus_of(facts: Facts) -> list[Gpu]:
    """Lists the GPUs that the engine takes where nothing is searched: an integrated one only if there is no other."""
    gpus = candidates_for(facts.machine, facts.settings, facts.build.backend, facts.build.devices)
    if facts.settings["engine.gpus"]:
        return gpus
    return [gpu for gpu in gpus if not gpu.shares_ram] or gpus[:1]


def gpus_in(facts: Facts, flags: Flags, env: Mapping[str, str]) -> list[Gpu]:
    """Lists the GPUs that a config names, which need not be those that would be chosen today."""
    if flags.get("--device") == "none":
        return []
    backend = facts.build.backend
    is_cuda = backend == "cuda"
    by_names: dict[str | None, Gpu] = {}
    for gpu in _usable(facts.machine, backend, facts.build.devices):
        names = [gpu.uuid, str(gpu.index)] if is_cuda else [f"{DEVICE_NAMES.get(backend)}{gpu.index}"]
        by_names |= dict.fromkeys(names, gpu)
    named = env.get("CUDA_VISIBLE_DEVICES", "") if is_cuda else flags.get("--device")
    return [by_names[name] for name in map(str.strip, named.split(",")) if name in by_names] or gpus_of(facts)


def device_flags(backend: str, gpus: list[Gpu]) -> list[str]:
    """Names the GPUs to use. Without that, a second backend or Vulkan would also take the ones that were left out."""
    if not gpus:
        return ["--device", "none"]
    numbers = range(len(gpus)) if backend == "cuda" else [gpu.index for gpu in gpus]  # CUDA's are renumbered
    name = DEVICE_NAMES.get(backend)
    return ["--device", ",".join(f"{name}{number}" for number in numbers)] if name else []


def by_name(table: Mapping[str, T], gpu: Gpu) -> T | None:
    """Looks a GPU up by a part of its name. A T400 is no T4."""
    parts = (name for name in table if name.lower() in gpu.name.lower())
    return next((table[name] for name in parts if re.search(rf"{re.escape(name)}(?!\d)", gpu.name, re.I)), None)


def carve_out(machine: Machine, gpu: Gpu) -> int:
    """Returns the memory that the firmware sets aside for an integrated AMD GPU, which is not counted as RAM."""
    own = (each for each in machine.gpus if each.vendor == gpu.vendor == "amd" and each.shares_ram)
    return int(GIB * max((each.vram_gib or 0 for each in own), default=0)) if gpu.shares_ram else 0


def capacity(machine: Machine, gpu: Gpu) -> int:
    """Returns the bytes that a GPU can hold: its VRAM, or for an integrated one its share of RAM."""
    if not gpu.shares_ram:
        return int(GIB * (gpu.vram_gib or SMALLEST_GPU_GIB))
    if gpu.vendor == "apple" or (gpu.vendor == "nvidia" and gpu.vram_gib):
        limit = gpu.vram_gib or metal_limit_gib(machine.ram_gib, machine.kernel)
        return min(int(GIB * limit), machine.usable_ram - ram_reserve(machine))
    share = 0.9 if gpu.vendor == "nvidia" else 0.5
    stated = min(int(GIB * (gpu.vram_gib or 0)), carve_out(machine, gpu) + machine.usable_ram)
    return max(int(share * machine.usable_ram), stated)


def budgets(machine: Machine, settings: Settings, gpus: list[Gpu]) -> list[int]:
    """Returns the VRAM that the engine's buffers may take on each GPU, after a fixed reserve for the desktop."""
    reserve = int(1.5 * GIB) if machine.wddm else GIB
    limit = settings["memory.vram_limit_gib"]
    return [
        min(capacity(machine, gpu) - reserve, int((1e6 if limit is None else limit) * GIB)) - DEVICE_OVERHEAD
        for gpu in gpus
    ]


def shared_with_ram(machine: Machine, gpus: list[Gpu], on_devices: list[Buffers]) -> int:
    """Returns the bytes on integrated GPUs that also count as RAM."""
    integrated = [(gpu, buffers) for gpu, buffers in zip(gpus, on_devices, strict=True) if gpu.shares_ram]
    return sum(max(0, buffers.total - carve_out(machine, gpu)) for gpu, buffers in integrated)


OLDEST_DRIVER = 525


def _gpus_by_backend(machine: Machine, built: set[str] | None) -> dict[str, list[Gpu]]:
    """Maps each usable backend to the GPUs that it would drive.

    `built` are the backends of a given binary. Its GPU counts even when hidden, so that the decode reports the loss.
    """
    others = [gpu for gpu in machine.gpus if gpu.vendor != "nvidia" or built]
    options = {}
    if (machine.driver_major or OLDEST_DRIVER) >= OLDEST_DRIVER and machine.wsl != 1:
        options["cuda"] = [gpu for gpu in machine.nvidia if gpu.visible or built]
    options["metal"] = [gpu for gpu in others if gpu.vendor == "apple"]
    if built:
        options["rocm"] = [gpu for gpu in others if gpu.vendor == "amd"]
    if machine.os != "macos" and not machine.wsl:
        options["vulkan"] = others
    return {backend: gpus for backend, gpus in options.items() if gpus and (built is None or backend in built)}


def backends_of(machine: Machine) -> list[str]:
    """Lists the GPU backends that a managed build could use on this machine."""
    return list(_gpus_by_backend(machine, None))


def best_backend(machine: Machine, built: set[str] | None = None) -> tuple[str, str]:
    """Picks the backend of the discrete GPU with the most VRAM, and says why."""
    if found := _gpus_by_backend(machine, built):
        pairs = [(backend, gpu) for backend, gpus in found.items() for gpu in gpus]
        backend, gpu = max(pairs, key=lambda pair: (not pair[1].shares_ram, round(pair[1].vram_gib or 0)))
        return backend, f"for the {gpu.name}"
    if "gpus" in machine.unknown:
        return "cpu", f"the GPUs are {machine.unknown['gpus']}"
    if machine.nvidia and machine.wsl == 1:
        return "cpu", "WSL 1 has no CUDA"
    if machine.nvidia and built is None:
        if any(gpu.visible for gpu in machine.nvidia):
            return "cpu", f"driver {machine.driver} is older than {OLDEST_DRIVER}"
        return "cpu", "CUDA_VISIBLE_DEVICES hides every GPU"
    return "cpu", "this build has no backend for the GPU" if machine.gpus else "no GPU was found"
