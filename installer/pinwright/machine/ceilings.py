"""How much can be pinned: measured where we know, estimated and labelled so where we do not."""

from collections.abc import Mapping
from typing import NamedTuple

from pinwright.machine.facts import Machine, Method
from pinwright.system.units import GIB, size

WSL_ALLOC_CAP = GIB


class Ceiling(NamedTuple):
    bytes: int
    measured: bool
    why: str

    def __str__(self) -> str:
        return f"{size(self.bytes)} ({self.why})"


def ram_reserve(machine: Machine) -> int:
    """What every plan leaves to the system."""
    return min(4 * GIB, machine.usable_ram // 8)


def windows_ram_gib(machine: Machine) -> float:
    """Under WSL with the host unknown: a guest gets half of the host by default."""
    return (machine.host_ram_gib or 2 * machine.ram_gib) if machine.under_wsl else machine.ram_gib


def ceiling(machine: Machine, method: Method, limit_gib: float | None = None) -> Ceiling:
    """Both methods draw on one pool, which `register` stands for. `alloc` may have a smaller cap of its own."""
    measured, at_least = machine.pin_ceiling_gib, machine.pin_at_least_gib
    ram = Ceiling(machine.usable_ram - ram_reserve(machine), False, "estimated: RAM less a reserve")
    half = Ceiling(int(windows_ram_gib(machine) * GIB / 2), False, "estimated: half of Windows' RAM")
    pool = min(ram, half) if machine.wddm else ram
    known = max(at_least.get("register") or 0, at_least.get("alloc") or 0, measured.get("alloc") or 0)
    pooled = measured.get("register")
    if method == "alloc" and pooled == 0 and known:  # registering does not work here, which is no limit of the pool
        pooled = None
    candidates = [_refine(pool, pooled, known)]
    if method == "alloc" and (machine.under_wsl or measured.get("alloc") is not None):
        small = Ceiling(WSL_ALLOC_CAP, False, "estimated: WSL often caps allocated pins")
        # A probe that got well past the small cap shows that this machine does not have it.
        if measured.get("alloc") is not None or (at_least.get("alloc") or 0) <= 2:
            candidates.append(_refine(small, measured.get("alloc"), at_least.get("alloc") or 0))
    if limit_gib is not None:
        candidates.append(Ceiling(int(limit_gib * GIB), True, "memory.pin_limit_gib"))
    return min(candidates)


def _refine(estimate: Ceiling, measured_gib: float | None, at_least_gib: float) -> Ceiling:
    if measured_gib is not None:
        return Ceiling(int(measured_gib * GIB), True, "measured")
    return max(estimate, Ceiling(int(at_least_gib * GIB), False, "at least this much has held"))


def learn(machine: Machine, refused: Mapping[Method, int], held: Mapping[Method, int]) -> Machine:
    """A refusal sets a ceiling. A success above a ceiling shows that it no longer holds."""
    ceilings, at_least = dict(machine.pin_ceiling_gib), dict(machine.pin_at_least_gib)
    for method, count in held.items():
        at_least[method] = max(at_least.get(method) or 0, count / GIB)
        if count / GIB > (ceilings.get(method) or 0):
            ceilings.pop(method, None)
    for method, count in refused.items():
        ceilings[method] = count / GIB
        at_least.pop(method, None)
    return machine.model_copy(update={"pin_ceiling_gib": ceilings, "pin_at_least_gib": at_least})


def fingerprint(machine: Machine) -> dict[str, object]:
    return {"driver": machine.driver, "kernel": machine.kernel, "ram_gib": round(machine.ram_gib)}
