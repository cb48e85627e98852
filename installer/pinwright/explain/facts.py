"""Tests the conditions of the rules against a machine and a log. The common rules.toml describes their form."""

import operator
import re
from math import nan, prod

from pinwright.explain import rules
from pinwright.explain.scan import Evidence
from pinwright.machine.ceilings import ceiling, windows_ram_gib
from pinwright.machine.facts import Machine
from pinwright.system.units import GIB
from pinwright.tables import shipped

SIZE = re.compile(r"(?<![\w.])(\d{1,15}(?:\.\d{1,6})?) ?([kmgt])?(?:i?b\b|bytes)( pinned so far)?", re.IGNORECASE)
SIZED_SIGNALS = ("pin_refused", "pin_budget", "out_of_memory", "invalid_value", "host_alloc", "torch", "pin_fallback")
COMPARISONS = {"<": operator.lt, ">": operator.gt, ">=": operator.ge}


class Conditions:
    def __init__(self, machine: Machine, evidence: Evidence) -> None:
        self.texts = evidence.lines | {"kernel": machine.kernel or "", "distribution": machine.distribution or ""}
        self.figures = _machine_figures(machine) | _log_figures(evidence.lines)
        self.facts = _detected(machine, evidence.engine) | set(evidence.lines)
        for name, conditions in rules.of(None).facts.items():
            if all(map(self.holds, conditions)):
                self.facts.add(name)

    def holds(self, condition: str) -> bool:
        if comparison := re.fullmatch(r"(\S+) ([<>]=?) (\S+)", condition):
            left, sign, right = comparison.groups()
            return bool(COMPARISONS[sign](self._product(left), self._product(right)))
        choices, _, pattern = condition.partition("~")
        names = choices.split("|")
        if pattern and re.search(pattern, self.texts.get(names.pop(), ""), re.IGNORECASE):
            return True
        return any((name.lstrip("!") in self.facts) != name.startswith("!") for name in names)

    def _product(self, term: str) -> float:
        return prod(float(self.figures.get(factor, factor)) for factor in term.split("*"))


def _detected(machine: Machine, engine: str | None) -> set[str]:
    """The facts that the table cannot work out by itself."""
    commit_headroom = (machine.commit_headroom_gib or 99) + (machine.page_file_growth_gib or 0)
    facts = {
        "any": True,
        machine.os: True,
        shipped.folder_of(engine) if engine else "no_engine": True,
        "desktop_app": rules.of(engine).desktop_app_on == machine.os,
        "wddm": machine.wddm,
        "wsl": machine.under_wsl,
        "container": machine.container,
        "amd": any(gpu.vendor == "amd" for gpu in machine.gpus) and not machine.nvidia,
        "integrated_gpu": machine.gpus and all(gpu.shares_ram for gpu in machine.gpus),
        "memlock_finite": machine.memlock_gib is not None,
        "low_commit": commit_headroom < 4 or machine.small_page_file,
    }
    return {name for name, holds in facts.items() if holds}


def _machine_figures(machine: Machine) -> dict[str, float]:
    """The machine's sizes in GiB, and its driver. An unknown one is NaN, with which no comparison holds."""
    caps = {f"{method}_cap": gib for method, gib in machine.pin_ceiling_gib.items() if gib is not None}
    return {
        "ram": machine.ram_gib,
        "usable_ram": machine.usable_ram_gib,
        "ram_outside_guest": windows_ram_gib(machine) - machine.ram_gib,
        "cgroup_limit": machine.cgroup_limit_gib or nan,
        "vram": max((gpu.vram_gib for gpu in machine.gpus if gpu.vram_gib), default=96),
        "driver": machine.driver_major or nan,
        "pool": ceiling(machine, "register").bytes / GIB,
        "alloc_held": machine.pin_at_least_gib.get("alloc") or nan,
        "alloc_cap": nan,
        "register_cap": nan,
    } | caps


def _log_figures(lines: dict[str, str]) -> dict[str, float]:
    """The log's sizes in GiB, and its lengths in tokens. `call` is the call that failed, and `wanted` the total."""
    calls: list[float] = []
    totals = []
    for signal in SIZED_SIGNALS:
        sizes = SIZE.findall(lines.get(signal, ""))
        calls += [_gib(number, unit) for number, unit, so_far in sizes if not so_far][:1]
        totals += [_gib(number, unit) + sum(calls[-1:]) for number, unit, so_far in sizes if so_far]
    call = max(calls, default=nan)
    lengths = re.findall(r"\b(\d{3,8})(?= tokens|,|\})", lines.get("long_prompt", ""))
    trained = re.search(r"n_ctx_train\W+(\d{1,9})", lines.get("trained_context", ""))
    return {
        "call": call,
        "wanted": max(totals, default=call if call > 4 else nan),
        "host_alloc": _first_size(lines.get("host_alloc", "")),
        "device_alloc": _first_size(lines.get("device_alloc", "")),
        "prompt": max(map(int, lengths), default=0),
        "trained_context": int(trained[1]) if trained else nan,
    }


def _first_size(line: str) -> float:
    """The first size in a line, in GiB. ggml also gives sizes as bare numbers of bytes."""
    found = SIZE.search(re.sub(r"of size (\d+)\b(?! ?[a-zA-Z])", r"\1 bytes", line))
    return _gib(found[1], found[2]) if found else nan


def _gib(number: str, unit: str | None) -> float:
    return float(number) * 2.0 ** (10 * " kmgt".index((unit or " ").lower())) / GIB
