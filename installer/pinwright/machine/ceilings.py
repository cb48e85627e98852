"""How much can be pinned: measured where we know, estimated and labelled so where we do not."""

from collections.abc import Mapping
from typing import NamedTuple

from pinwright.machine.facts import Machine, Method
from pinwright.system.units import GIB, size

WSL_ALLOC_CAP = GIB


class Ceiling(NamedTuple):
    """The most that can be pinned, and how that is known."""

    bytes: int
    measured: bool
    why: str

    def __str__(self) -> str:
        return f"{size(self.bytes)} ({self.why})"


def ram_reserve(machine: Machine) -> int:
    """Returns the bytes of RAM that every plan leaves to the system."""
    return min(4 * GIB, machine.usable_ram // 8)


def windows_ram_gib(machine: Machine) -> float:
    """Returns the RAM that Windows has. Where WSL's host is unknown, it assumes the default: twice the guest's."""
    if machine.under_wsl:
        return machine.host_ram_gib or 2 * machine.ram_gib
    return machine.ram_gib


def ceiling(machine: Machine, method: Method, limit_gib: float | None = None) -> Ceiling:
    """Returns the most that this method can pin, and no more than the user's `limit_gib`.

    Both methods draw on one pool, which `register` stands for. `alloc` may have a smaller cap of its own.
    """
    alloc_cap = machine.pin_ceiling_gib.get("alloc")
    allocated = machine.pin_at_least_gib.get("alloc") or 0
    most_pinned = max(machine.pin_at_least_gib.get("register") or 0, allocated, alloc_cap or 0)

    pool = Ceiling(machine.usable_ram - ram_reserve(machine), False, "estimated: RAM less a reserve")
    if machine.wddm:
        pool = min(pool, Ceiling(int(windows_ram_gib(machine) * GIB / 2), False, "estimated: half of Windows' RAM"))
    pool_cap = machine.pin_ceiling_gib.get("register")
    if method == "alloc" and pool_cap == 0 and most_pinned:
        pool_cap = None  # registering does not work here, which is no limit of the pool
    candidates = [_refine(pool, pool_cap, most_pinned)]

    # A probe that got well past WSL's small cap shows that this machine does not have it.
    may_have_wsl_cap = machine.under_wsl and allocated <= 2
    if method == "alloc" and (alloc_cap is not None or may_have_wsl_cap):
        small = Ceiling(WSL_ALLOC_CAP, False, "estimated: WSL often caps allocated pins")
        candidates.append(_refine(small, alloc_cap, allocated))
    if limit_gib is not None:
        candidates.append(Ceiling(int(limit_gib * GIB), True, "memory.pin_limit_gib"))
    return min(candidates)


def _refine(estimate: Ceiling, measured_gib: float | None, at_least_gib: float) -> Ceiling:
    """Returns the measured ceiling, or else the estimate, raised to what has been pinned before."""
    if measured_gib is not None:
        return Ceiling(int(measured_gib * GIB), True, "measured")
    return max(estimate, Ceiling(int(at_least_gib * GIB), False, "at least this much has been pinned"))


def learn(machine: Machine, refused: Mapping[Method, int], held: Mapping[Method, int]) -> Machine:
    """Returns the machine with its pin ceilings updated by the bytes that each method pinned or was refused at.

    A refusal sets a ceiling. A success above a ceiling removes it.
    """
    ceilings = dict(machine.pin_ceiling_gib)
    at_least = dict(machine.pin_at_least_gib)
    for method, count in held.items():
        at_least[method] = max(at_least.get(method) or 0, count / GIB)
        if count / GIB > (ceilings.get(method) or 0):
            ceilings.pop(method, None)
    for method, count in refused.items():
        ceilings[method] = count / GIB
        at_least.pop(method, None)
    return machine.model_copy(update={"pin_ceiling_gib": ceilings, "pin_at_least_gib": at_least})


def fingerprint(machine: Machine) -> dict[str, object]:
    """Returns the facts that must stay the same for a measured ceiling to stay valid."""
    return {"driver": machine.driver, "kernel": machine.kernel, "ram_gib": round(machine.ram_gib)}
