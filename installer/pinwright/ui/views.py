"""Machines, plans and outcomes as a person reads them."""

from typing import Any

from pinwright.engines.interface import Plan
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Machine
from pinwright.pipeline.outcome import Outcome
from pinwright.planning import capacity
from pinwright.request.settings import MEASURED, RECOMMENDED
from pinwright.system.units import GIB, short_tokens, size
from pinwright.ui.terminal import Terminal

BAR = 20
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
    return ", ".join(str(part) for part in parts if part)


def rounded_size(count: float) -> str:
    return f"{count / GIB:.1f} GiB" if count >= GIB / 10 else size(count)


def rounded_speed(tps: float | None) -> str:
    """An estimate is good to two digits at best."""
    return f"{float(f'{tps:.2g}'):g}" if tps else ""


def show_machine(terminal: Terminal, facts: Machine, with_unknown: bool = True) -> None:
    def gib(count: float | None, words: str) -> str | None:
        return None if count is None else words.format(size(count * GIB))

    cpu, disk = facts.cpu, facts.disk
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
        "Disk": joined(
            gib(disk.free_gib, "{} free"), {True: "spinning", False: "solid state", None: ""}[disk.spinning]
        ),
    }
    for number, gpu in enumerate(facts.gpus):
        rows[f"GPU {gpu.index}" if gpu.vendor == "nvidia" else f"GPU {number} ({gpu.vendor})"] = joined(
            gpu.name,
            gib(gpu.vram_gib, "{}"),
            gpu.compute_capability and f"compute {gpu.compute_capability}",
            gpu.driver_model,
            gpu.vendor == "nvidia" and facts.driver and f"driver {facts.driver}",
            not gpu.visible and "hidden by CUDA_VISIBLE_DEVICES",
        )
    rows["GPU"] = "" if facts.gpus or "gpus" in facts.unknown else "none"
    if facts.nvidia:
        pool, allocated = ceiling(facts, "register"), ceiling(facts, "alloc")
        rows["Can pin"] = str(pool)
        rows["Of that"] = f"by cudaHostAlloc, {allocated}" if allocated.bytes < pool.bytes else ""
    terminal.heading("This machine" if not facts.file else f"The machine in {facts.file}")
    terminal.rows(rows)
    for fact, why in facts.unknown.items():
        if with_unknown or fact == "gpus":
            terminal.prose(f"{fact}: {why}", indent=2)


def show_memory(terminal: Terminal, plan: Plan) -> None:
    footprint, facts = plan.footprint, plan.machine
    terminal.heading(f"Memory, sized by {'the engine' if footprint.sized_by == 'engine' else 'formula'}")
    if footprint.unsized:
        terminal.prose(f"Not fully sized: {footprint.unsized}.", indent=2)
    for use in footprint.gpus:
        total = use.capacity or int((use.gpu.vram_gib or facts.ram_gib) * GIB)
        _show_bar(terminal, "VRAM", use.planned, total, use.gpu.name if len(footprint.gpus) > 1 else "")
    _show_bar(
        terminal,
        "RAM",
        footprint.ram,
        facts.usable_ram,
        f"caches may add {rounded_size(footprint.growth)}" if footprint.growth else "",
    )
    if footprint.pinned:
        most = capacity.pin_ceiling(plan)
        _show_bar(terminal, "Pinned", footprint.pinned, most.bytes, "measured" if most.measured else "estimated")


def _show_bar(terminal: Terminal, label: str, used: int, total: int, note: str) -> None:
    full, empty = "\u2588\u2591" if terminal.unicode else "#."
    filled = min(BAR, -(-used * BAR // max(1, total)))
    terminal.line(
        f"  {label:<7}{full * filled}{empty * (BAR - filled)}  {joined(f'{size(used)} of {size(total)}', note)}"
    )


def show_choices(terminal: Terminal, plan: Plan) -> None:
    """What was decided, with the estimated speed and the neighbouring quants."""
    footprint, table, rows = plan.footprint, plan.settings.table, dict[str, object]()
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
    for kind, quant, count, context, decode_tps, is_split in plan.model.alternatives:
        rows[kind.capitalize()] = joined(
            f"model.quant={quant}",
            rounded_size(count),
            short_tokens(context),
            f"decode {rounded_speed(decode_tps)}",
            is_split and "partly in RAM",
        )
    terminal.rows(rows)


def show_downloads(terminal: Terminal, plan: Plan) -> None:
    sizes = {"the engine": plan.build.download_bytes, "the model": plan.model.download_bytes}
    if parts := [f"{size(count)} for {what}" for what, count in sizes.items() if count]:
        terminal.prose(f"about {' and '.join(parts)}; {size(plan.needs.disk_bytes)} on disk", "  Download ")


def show_changes(terminal: Terminal, plan: Plan) -> None:
    if plan.changes:
        terminal.heading("Changes to engine.json")
    for item, before, after, why in plan.changes:
        for sign, value, colour in (("-", before, "error"), ("+", after, "passed")):
            if value is not None:
                terminal.line(value if item.startswith("-") else f"{item}: {value}", f"  {sign} ", colour)
        terminal.prose(why, indent=6)


def title_of(outcome: Outcome, plan: Plan) -> str:
    return f"{outcome.name}: {plan.build}, model {plan.model.id}"


def show_checks(terminal: Terminal, outcome: Outcome, with_skipped: bool = True) -> None:
    terminal.heading(title_of(outcome, outcome.plan) if outcome.plan else outcome.name)
    for check in outcome.checks:
        if with_skipped or check.status != "skipped":
            terminal.prose(f"{check.name}: {check.detail}", f"  {check.status:<10}", check.status)
    terminal.findings(outcome.findings)
    terminal.line()
    terminal.line(label=f"Verdict: {outcome.verdict}", colour=outcome.verdict, bold=True)


def show_freed(terminal: Terminal, summary: dict[str, Any], verb: str) -> None:
    for path in summary["freed"]:
        terminal.line(f"  {path}")
    terminal.prose(f"{verb} {size(summary['freed_bytes'])}." if summary["freed"] else "There is nothing to free.")
