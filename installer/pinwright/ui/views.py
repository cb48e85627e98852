"""Machines, plans and outcomes as a person reads them."""

import math
from typing import Any

from pinwright.checks.check import TOO_SLOW, Check
from pinwright.config.merge import Change
from pinwright.engines.interface import Plan
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Machine
from pinwright.pipeline.outcome import Outcome
from pinwright.planning import capacity
from pinwright.request.settings import MEASURED, RECOMMENDED
from pinwright.system.units import GIB, short_tokens, size
from pinwright.ui.terminal import Terminal

BAR_WIDTH = 20
DECISIONS = {
    "model.quant": "Quant",
    "model.context": "Context",
    "memory.kv_type": "KV cache",
    "memory.kv_streaming": "KV streaming",
    "memory.low_ram": "Low RAM",
    "memory.gpu_layers": "GPU layers",
    "memory.cpu_layers": "CPU experts",
    "model.draft": "Draft",
    "server.slots": "Slots",
}


def joined(*parts: object) -> str:
    """Joins the parts that are not empty with commas."""
    return ", ".join(str(part) for part in parts if part)


def rounded_size(count: float) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB / 10 else size(count)


def rounded_speed(tps: float | None) -> str:
    """Formats an estimated speed with two significant digits, since it is no more exact than that."""
    return f"{float(f'{tps:.2g}'):g}" if tps else ""


def show_machine(terminal: Terminal, facts: Machine, with_unknown: bool = True) -> None:
    """Prints the machine's hardware and limits. `with_unknown` adds why each missing fact is missing."""

    def gib(count: float | None, words: str) -> str | None:
        return None if count is None else words.format(size(count * GIB))

    cpu = facts.cpu
    disk_kind = {True: "spinning", False: "solid state", None: ""}[facts.disk.spinning]
    rows = {
        "System": joined(
            f"{facts.os} {facts.kernel or ''}".strip(),
            facts.wsl and f"WSL {facts.wsl}",
            facts.dxg and "/dev/dxg",
            facts.container and "in a container",
        ),
        "CPU": joined(
            cpu.name,
            cpu.cores and f"{cpu.cores} cores",
            cpu.efficiency_cores and f"{cpu.performance_cores} performance and {cpu.efficiency_cores} efficiency",
            " ".join(cpu.features or ()),
        ),
        "RAM": joined(
            gib(facts.ram_gib, "{}"),
            gib(facts.ram_available_gib, "{} available"),
            gib(facts.cgroup_limit_gib, "cgroup limit {}"),
            gib(facts.memlock_gib, "memlock {}"),
        ),
        "Windows": joined(
            gib(facts.host_ram_gib, "{} of RAM"),
            gib(facts.commit_headroom_gib, "{} of commit headroom"),
            facts.wslconfig and gib(facts.wslconfig.memory_gib, ".wslconfig gives {}"),
        ),
        "Disk": joined(gib(facts.disk.free_gib, "{} free"), disk_kind),
    }
    for number, gpu in enumerate(facts.gpus):
        label = f"GPU {gpu.index}" if gpu.vendor == "nvidia" else f"GPU {number} ({gpu.vendor})"
        rows[label] = joined(
            gpu.name,
            gib(gpu.vram_gib, "{}"),
            gpu.compute_capability and f"compute {gpu.compute_capability}",
            gpu.driver_model,
            gpu.vendor == "nvidia" and facts.driver and f"driver {facts.driver}",
            not gpu.visible and "hidden by CUDA_VISIBLE_DEVICES",
        )
    rows["GPU"] = "" if facts.gpus or "gpus" in facts.unknown else "none"
    if facts.nvidia:
        pool = ceiling(facts, "register")
        allocated = ceiling(facts, "alloc")
        rows["Can pin"] = str(pool)
        rows["Of that"] = f"by cudaHostAlloc, {allocated}" if allocated.bytes < pool.bytes else ""
    terminal.heading("This machine" if not facts.file else f"The machine in {facts.file}")
    terminal.rows(rows)
    for fact, why in facts.unknown.items():
        if with_unknown or fact == "gpus":
            terminal.prose(f"{fact}: {why}", indent=2)


def show_memory(terminal: Terminal, plan: Plan) -> None:
    """Prints bars for the VRAM, RAM and pinned RAM that a plan uses."""
    footprint = plan.footprint
    terminal.heading(f"Memory, sized by {'the engine' if footprint.sized_by == 'engine' else 'formula'}")
    if footprint.unsized:
        terminal.prose(f"Not fully sized: {footprint.unsized}.", indent=2)
    for use in footprint.gpus:
        total = use.capacity or int((use.gpu.vram_gib or plan.machine.ram_gib) * GIB)
        _show_bar(terminal, "VRAM", use.planned, total, use.gpu.name if len(footprint.gpus) > 1 else "")
    growth = f"caches may add {rounded_size(footprint.growth)}" if footprint.growth else ""
    _show_bar(terminal, "RAM", footprint.ram, plan.machine.usable_ram, growth)
    if footprint.pinned:
        most = capacity.pin_ceiling(plan)
        _show_bar(terminal, "Pinned", footprint.pinned, most.bytes, "measured" if most.measured else "estimated")


def _show_bar(terminal: Terminal, label: str, used: int, total: int, note: str) -> None:
    full, empty = "\u2588\u2591" if terminal.unicode else "#."
    filled = min(BAR_WIDTH, math.ceil(used * BAR_WIDTH / max(1, total)))
    bar = (full * filled).ljust(BAR_WIDTH, empty)
    amount = f"{size(used)} of {size(total)}"
    terminal.line(f"  {label:<7}{bar}  {joined(amount, note)}")


def show_choices(terminal: Terminal, plan: Plan) -> None:
    """Prints what a plan decided and why, with the estimated speed and the neighbouring quants."""
    footprint = plan.footprint
    table = plan.settings.table
    rows: dict[str, object] = {}
    if plan.facts.recommended:
        rows["Model"] = f"{plan.model.id} is {plan.facts.recommended.why}"
    for key, label in DECISIONS.items():
        if key in table and table[key].layer != "default" and table[key].value not in ("off", 0):
            value, layer, why = table[key]
            shown = short_tokens(value) if key == "model.context" else value
            rows[label] = f"{shown}: {why}" if layer in (RECOMMENDED, MEASURED) else f"{shown}, your choice"
    speeds = [f"prefill {rounded_speed(footprint.prompt_tps)}"] if footprint.prompt_tps else []
    if footprint.decode_tps:
        speeds.append("decode " + " to ".join(map(rounded_speed, footprint.decode_range or [footprint.decode_tps])))
    rows["Speed"] = speeds and f"{' and '.join(speeds)} tokens/s, estimated"
    for other in plan.model.alternatives:
        rows[other.kind.capitalize()] = joined(
            f"model.quant={other.quant}",
            rounded_size(other.bytes),
            short_tokens(other.context),
            f"decode {rounded_speed(other.decode_tps)}",
            other.is_split and "partly in RAM",
        )
    terminal.rows(rows)


def show_downloads(terminal: Terminal, plan: Plan) -> None:
    sizes = {"the engine": plan.build.download_bytes, "the model": plan.model.download_bytes}
    parts = [f"{size(count)} for {what}" for what, count in sizes.items() if count]
    if parts:
        terminal.prose(f"about {' and '.join(parts)}; {size(plan.needs.disk_bytes)} on disk", "  Download ")


def show_changes(terminal: Terminal, plan: Plan) -> None:
    if plan.changes:
        terminal.heading("Changes to engine.json")
    for change in plan.changes:
        show_change(terminal, change)
        terminal.prose(change.why, indent=6)


def show_change(terminal: Terminal, change: Change) -> None:
    """Prints the old and the new value as a diff does."""
    prefix = "" if change.item.startswith("-") else f"{change.item}: "  # a flag's value includes its name
    if change.before is not None:
        terminal.line(prefix + change.before, "  - ", "error")
    if change.after is not None:
        terminal.line(prefix + change.after, "  + ", "passed")


def title_of(outcome: Outcome, plan: Plan) -> str:
    return f"{outcome.name}: {plan.build}, model {plan.model.id}"


def show_check(terminal: Terminal, check: Check, err: bool = False) -> None:
    terminal.prose(f"{check.name}: {check.detail}", f"  {check.status:<10}", check.status, err)


def show_checks(terminal: Terminal, outcome: Outcome, with_skipped: bool = True) -> None:
    """Prints an outcome's checks, findings and verdict."""
    terminal.heading(title_of(outcome, outcome.plan) if outcome.plan else outcome.name)
    for check in outcome.checks:
        # How deep the checks went is part of the result, even where the time allowed no depth at all.
        if with_skipped or check.status != "skipped" or check.detail == TOO_SLOW:
            show_check(terminal, check)
    terminal.findings(outcome.findings)
    terminal.line()
    terminal.line(label=f"Verdict: {outcome.verdict}", colour=outcome.verdict, bold=True)


def show_freed(terminal: Terminal, summary: dict[str, Any], verb: str) -> None:
    """Prints the paths and the size in a `cleanup.summary`. `verb` goes before the size."""
    for path in summary["freed"]:
        terminal.line(f"  {path}")
    terminal.prose(f"{verb} {size(summary['freed_bytes'])}." if summary["freed"] else "There is nothing to free.")
