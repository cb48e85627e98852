"""The GPUs that a backend will use, and how much of each."""

from collections.abc import Mapping, Sequence

from pinwright.engines.choosing import asked_gpus
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.catalogue import CATALOGUE
from pinwright.engines.llamacpp.memory.formula import DEVICE_OVERHEAD, Buffers
from pinwright.machine.ceilings import ram_reserve
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Settings
from pinwright.units import GIB

SMALLEST_CARD_GIB = 4


def cards_for(machine: Machine, settings: Settings, backend: str, listed: Sequence[Gpu] = ()) -> list[Gpu]:
    """`listed` are the devices as the build itself names them, which is better than our guess of their order."""
    if backend == "cpu":
        return []
    if backend == "cuda":
        shown = [gpu for gpu in machine.nvidia if gpu.visible] or machine.nvidia
        return asked_gpus(settings, machine.nvidia) or sorted(shown, key=lambda gpu: -(gpu.vram_gib or 0))
    usable = [gpu for gpu in machine.gpus if backend != "rocm" or gpu.vendor == "amd"]
    gpus = list(listed) or [
        gpu.model_copy(update={"index": index, "vram_gib": gpu.vram_gib or by_name(CATALOGUE.card_sizes, gpu)})
        for index, gpu in enumerate(usable)
    ]
    discrete = sorted((gpu for gpu in gpus if not gpu.shares_ram), key=lambda gpu: -(gpu.vram_gib or 0))
    return asked_gpus(settings, gpus) or discrete or gpus[:1]


def cards_of(facts: Facts) -> list[Gpu]:
    return cards_for(facts.machine, facts.settings, facts.build.backend, facts.build.devices)


def device_flags(backend: str, cards: list[Gpu]) -> list[str]:
    """Without them a second backend, or Vulkan itself, takes the cards that were left out."""
    if not cards:
        return ["--device", "none"]
    numbers = range(len(cards)) if backend == "cuda" else [gpu.index for gpu in cards]  # CUDA's are renumbered
    name = {"cuda": "CUDA", "vulkan": "Vulkan", "rocm": "ROCm"}.get(backend)
    return ["--device", ",".join(f"{name}{number}" for number in numbers)] if name else []


def by_name(table: Mapping[str, float], gpu: Gpu) -> float | None:
    return next((value for name, value in table.items() if name.lower() in gpu.name.lower()), None)


def capacity(machine: Machine, gpu: Gpu) -> int:
    if not gpu.shares_ram:
        return int(GIB * (gpu.vram_gib or SMALLEST_CARD_GIB))
    if gpu.vendor in ("apple", "nvidia") and gpu.vram_gib:
        return min(int(GIB * gpu.vram_gib), machine.usable_ram - ram_reserve(machine))
    share = {"apple": 0.65, "nvidia": 0.9}.get(gpu.vendor or "", 0.5)
    return int(GIB * max(share * machine.usable_ram_gib, min(gpu.vram_gib or 0, machine.usable_ram_gib)))


def budgets(machine: Machine, settings: Settings, cards: list[Gpu]) -> list[int]:
    """For the engine's buffers: each card, less a fixed reserve for the desktop."""
    reserve = int(1.5 * GIB) if machine.wddm else GIB
    limit = settings["memory.vram_limit_gib"]
    return [
        min(capacity(machine, gpu) - reserve, int((1e6 if limit is None else limit) * GIB)) - DEVICE_OVERHEAD
        for gpu in cards
    ]


def borrowed(cards: list[Gpu], held: list[Buffers]) -> int:
    return sum(buffers.total for gpu, buffers in zip(cards, held, strict=True) if gpu.shares_ram)


OLDEST_DRIVER = 525


def best_backend(machine: Machine, built: set[str] | None = None) -> tuple[str, str]:
    """`built` is what a given binary has. Its GPU counts even when hidden, so that the decode reports the loss."""
    cards = [gpu for gpu in machine.nvidia if gpu.visible or built]
    others = [gpu for gpu in machine.gpus if gpu.vendor != "nvidia" or built]
    options = [
        ("cuda", cards if (machine.driver_major or OLDEST_DRIVER) >= OLDEST_DRIVER and machine.wsl != 1 else []),
        ("metal", [gpu for gpu in others if gpu.vendor == "apple"]),
        ("rocm", [gpu for gpu in others if gpu.vendor == "amd"] if built else []),
        ("vulkan", others if machine.os != "macos" and not machine.wsl else []),
    ]
    for backend, gpus in options:
        if gpus and (built is None or backend in built):
            return backend, f"for the {gpus[0].name}"
    if "gpus" in machine.unknown:
        return "cpu", f"the GPUs are {machine.unknown['gpus']}"
    if machine.nvidia and machine.wsl == 1:
        return "cpu", "WSL 1 has no CUDA"
    if machine.nvidia and built is None:
        return (
            "cpu",
            f"driver {machine.driver} is older than {OLDEST_DRIVER}"
            if cards
            else "CUDA_VISIBLE_DEVICES hides every GPU",
        )
    return "cpu", "this build has no backend for the GPU" if machine.gpus else "no GPU was found"
