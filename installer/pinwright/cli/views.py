"""Machines, plans and outcomes as a person reads them."""

import json
from typing import Any

from pinwright import home, secrets
from pinwright.cli.terminal import Terminal
from pinwright.engines.base import Plan
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Machine
from pinwright.profiles import launchers
from pinwright.profiles.profile import REQUEST, SNAPSHOT
from pinwright.request.settings import Settings
from pinwright.units import GIB, size
from pinwright.workflows.outcome import Outcome

BAR = 30


def _rows(terminal: Terminal, rows: dict[str, Any]) -> None:
    width = max(map(len, rows), default=0) + 2
    for label, text in rows.items():
        if text:
            terminal.prose(str(text), f"  {label:<{width}}")


def _joined(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def machine(terminal: Terminal, facts: Machine) -> None:
    def gib(count: float | None, words: str) -> str | None:
        return None if count is None else words.format(size(count * GIB))

    cpu, disk = facts.cpu, facts.disk
    rows = {
        "System": _joined(
            f"{facts.os} {facts.kernel or ''}".strip(),
            facts.wsl and f"WSL {facts.wsl}",
            facts.dxg and "/dev/dxg",
            facts.container and "in a container",
        ),
        "CPU": _joined(
            cpu.name,
            cpu.cores and f"{cpu.cores} cores",
            cpu.efficiency_cores and f"{cpu.performance_cores} performance and {cpu.efficiency_cores} efficiency",
            " ".join(cpu.features or ()),
        ),
        "RAM": _joined(
            gib(facts.ram_gib, "{}"),
            gib(facts.ram_available_gib, "{} available"),
            gib(facts.cgroup_limit_gib, "cgroup limit {}"),
            gib(facts.memlock_gib, "memlock {}"),
        ),
        "Windows": _joined(
            gib(facts.host_ram_gib, "{} of RAM"),
            gib(facts.commit_headroom_gib, "{} of commit headroom"),
            facts.wslconfig and gib(facts.wslconfig.memory_gib, ".wslconfig gives {}"),
        ),
        "Disk": _joined(
            gib(disk.free_gib, "{} free"), {True: "spinning", False: "solid state", None: ""}[disk.spinning]
        ),
    }
    for number, gpu in enumerate(facts.gpus):
        rows[f"GPU {number if gpu.index is None else gpu.index}" + f" ({gpu.vendor})" * (gpu.vendor != "nvidia")] = (
            _joined(
                gpu.name,
                gib(gpu.vram_gib, "{}"),
                gpu.compute_capability and f"compute {gpu.compute_capability}",
                gpu.driver_model,
                gpu.vendor == "nvidia" and facts.driver and f"driver {facts.driver}",
                not gpu.visible and "hidden by CUDA_VISIBLE_DEVICES",
            )
        )
    rows["GPU"] = "" if facts.gpus or "gpus" in facts.unknown else "none"
    rows["Can pin"] = str(ceiling(facts, "register")) if facts.nvidia else ""
    terminal.heading("This machine" if not facts.file else f"The machine in {facts.file}")
    _rows(terminal, rows)
    for fact, why in facts.unknown.items():
        terminal.prose(f"{fact}: {why}", indent=2)


def memory(terminal: Terminal, plan: Plan) -> None:
    footprint, facts = plan.footprint, plan.machine
    terminal.heading("Memory")
    if footprint.unsized:
        terminal.prose(f"Not fully sized: {footprint.unsized}.", indent=2)
    most = ceiling(facts, "register", plan.settings["memory.pin_limit_gib"])
    bars = [
        (
            "VRAM",
            card.planned,
            int((card.gpu.vram_gib or facts.ram_gib) * GIB),
            card.gpu.name * (len(footprint.cards) > 1),
        )
        for card in footprint.cards
    ]
    bars = bars or [("VRAM", 0, int(sum(gpu.vram_gib or 0 for gpu in facts.gpus) * GIB), "")]
    bars += [
        (
            "RAM",
            footprint.ram,
            facts.usable_ram,
            f"caches may add {size(footprint.growth)} later" * bool(footprint.growth),
        )
    ]
    bars += [("Pinned", footprint.pinned, most.bytes, most.why * bool(footprint.pinned))]
    full, empty = "\u2588\u2591" if terminal.unicode else "#."
    for label, used, total, note in bars:
        filled = min(BAR, -(-used * BAR // max(1, total)))
        figures = f"{size(used) if used else 'none'} of {size(total)}" if total or used else "no GPU"
        terminal.line(f"  {label:<7}{full * filled}{empty * (BAR - filled)}  {figures}")
        if note:
            terminal.prose(note, indent=9)


def downloads(terminal: Terminal, plan: Plan) -> None:
    sizes = {
        f"{plan.engine.name} {plan.install.version}": plan.install.download_bytes,
        plan.model.id: plan.model.download_bytes,
    }
    if any(sizes.values()):
        terminal.heading("To download")
        for what, count in sizes.items():
            if count:
                terminal.prose(f"{what}: about {size(count)}", indent=2)
        terminal.prose(f"Disk space needed: about {size(plan.engine.disk_needed(plan))}", indent=2)


def _changes(terminal: Terminal, plan: Plan) -> None:
    if plan.changes:
        terminal.heading("Changes to engine.json")
    for item, before, after, why in plan.changes:
        for sign, value, colour in (("-", before, "error"), ("+", after, "passed")):
            if value is not None:
                terminal.line(value if item.startswith("-") else f"{item}: {value}", f"  {sign} ", colour)
        terminal.prose(why, indent=6)


def _title(outcome: Outcome, plan: Plan) -> str:
    return f"{outcome.name}: {plan.engine.name} {plan.install.version or '(version unknown)'}, model {plan.model.id}"


def plan(terminal: Terminal, outcome: Outcome) -> None:
    if planned := outcome.plan:
        terminal.heading(_title(outcome, planned))
        for key, (value, layer, why) in sorted(planned.settings.table.items()):
            terminal.line(f"  {key} = {json.dumps(secrets.mask_all(value), ensure_ascii=False)}")
            terminal.prose(f"{layer}: {why}", indent=6)
        if closed := [gate for gate in planned.gates if not gate.open and not gate.why.startswith("applies only")]:
            terminal.heading("Closed gates")
            for gate in closed:
                terminal.prose(f"{gate.feature}: {gate.why}", indent=2)
        terminal.heading("Flags")
        for flag in planned.flags:
            terminal.line(f"  {flag}")
        for name, value in planned.config.get("env", {}).items():
            terminal.line(f"  {name}={value}")
        memory(terminal, planned)
        for pin in planned.footprint.pins:
            terminal.prose(
                f"{pin.name}: {pin.count} x {size(pin.bytes)}, by "
                f"{' or else '.join(pin.methods)}{'' if pin.required else ', optional'}",
                indent=9,
            )
        downloads(terminal, planned)
        _changes(terminal, planned)
    terminal.findings(outcome.findings)
    if not outcome.error:
        terminal.heading(
            "Setup would change this profile. Nothing was changed now." if outcome.changed else "Nothing to change."
        )


def validate(terminal: Terminal, outcome: Outcome) -> None:
    terminal.heading(_title(outcome, outcome.plan) if outcome.plan else outcome.name)
    for check in outcome.checks:
        terminal.prose(f"{check.name}: {check.detail}", f"  {check.status:<10}", check.status)
    terminal.findings(outcome.findings)
    terminal.line()
    terminal.line(label=f"Verdict: {outcome.verdict}", colour=outcome.verdict, bold=True)


def url(plan: Plan) -> str:
    host, port = plan.engine.address(plan.config)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"


def setup(terminal: Terminal, outcome: Outcome) -> None:
    planned = outcome.plan
    if not planned or not outcome.checks:
        terminal.findings(outcome.findings)
        return
    _changes(terminal, planned)
    if outcome.changed or outcome.verdict == "failed":
        validate(terminal, outcome)
    else:
        terminal.heading(_title(outcome, planned))
        terminal.line("  Nothing to change.")
        terminal.findings(outcome.findings)
    if outcome.verdict == "failed" or not outcome.config_path or not outcome.config_path.exists():
        return
    folder = outcome.config_path.parent
    if planned.machine.file:
        terminal.line(f"Config: {outcome.config_path}")
        return
    body = json.dumps({"model": "default", "messages": [{"role": "user", "content": "Hello"}]}, separators=(",", ":"))
    key = ' -H "Authorization: Bearer $API_KEY"' if planned.engine.api_key(planned.config, planned.install) else ""
    chat = home.quote("curl", f"{url(planned)}/chat/completions", "-H", "Content-Type: application/json")
    steps = {
        "Start it": f"{terminal.invocation} start {home.quote(outcome.name)}",
        f"Then ask it, at {url(planned)}": f"{chat}{key} -d {home.quote(body)}",
        "Repeat this install": f"{terminal.invocation} setup "
        + home.quote(
            *(w for n in (REQUEST, SNAPSHOT) if (folder / n).exists() for w in ("--from", str(folder / n))),
            *["--name", outcome.name] * (outcome.name != "default"),
        ),
    }
    if planned.settings["server.systemd"]:
        steps["Run it as a service"] = home.quote(
            "systemctl", "--user", "enable", "--now", str(folder / launchers.unit_name(outcome.name))
        )
    starter = planned.model.id == planned.engine.default_model(planned.machine, Settings())[0]
    if starter and (better := planned.engine.upgrade(planned.machine, planned.settings)):
        download = next(offer.download_bytes for offer in planned.engine.offers() if offer.id == better[0])
        terminal.line()
        terminal.prose(f"This small model proves the set-up. {better[0]} is {better[1]}.")
        steps[f"Move to {better[0]} (a download of {size(download)})"] = (
            f"{terminal.invocation} setup --yes {home.quote('--name', outcome.name, '--model', better[0])}"
        )
    for title, command in steps.items():
        terminal.heading(title)
        terminal.line(f"  {command}")


def adopt(terminal: Terminal, outcome: Outcome) -> None:
    if outcome.plan:
        terminal.heading(f"Adopted as {_title(outcome, outcome.plan)}")
        terminal.line(f"  {outcome.config_path}")
        _changes(terminal, outcome.plan)
    terminal.findings(outcome.findings)


def status(terminal: Terminal, outcome: Outcome) -> None:
    terminal.heading(outcome.name)
    if not outcome.error:
        terminal.line(f"  {outcome.config_path}")
        facts = outcome.extra
        edits = [
            f"{e['item']} deleted"
            if e["after"] is None
            else e["after"]
            if e["item"].startswith("-")
            else f"{e['item']}: {e['after']}"
            for e in facts["hand_edits"]
        ]
        _rows(
            terminal,
            {
                "Engine": f"{facts['engine']['name']} {facts['engine']['version'] or '(version unknown)'}",
                "Model": facts["model"],
                "State": f"{'running' if facts['running'] else 'stopped'}; {facts['host']}, port {facts['port']}",
                "Validated": f"{facts['verdict']}, {facts['validated']}" if facts["validated"] else "never",
                "Adopted or edited" if facts["adopted"] else "Hand edits": "\n".join(edits),
                "Parked": "\n".join(f"{' '.join(entry['args'])} ({entry['why']})" for entry in facts["parked"]),
                "Rolled back": ", ".join(facts["skipped_versions"]),
                "History": "\n".join(
                    f"{p['engine']} {p['version']} until {p['until']}, then {p['replaced_by']}"
                    for p in reversed(facts["history"])
                ),
            },
        )
    terminal.findings(outcome.findings)


def rollback(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line("Rolled back.")
    status(terminal, outcome)


def remove(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line(f"Removed the profile {outcome.name}.")
    for path in outcome.extra["freed"]:
        terminal.line(f"  freed {path}")
    terminal.findings(outcome.findings)


def probe(terminal: Terminal, data: dict[str, Any]) -> None:
    endings = {
        "refused": "the driver refused more",
        "cap": "the cap; nothing was refused",
        "floor": "our own floor of free RAM; nothing was refused",
    }
    for method, result in data["methods"].items():
        if result["stop"] in endings:
            speeds = [
                f"{kind} copies {result[f'{kind}_bytes_per_second'] / 1e9:.1f} GB/s"
                for kind in ("pinned", "pageable")
                if f"{kind}_bytes_per_second" in result
            ]
            terminal.prose(
                _joined(f"held {size(result['held_bytes'])} ({endings[result['stop']]})", *speeds), f"{method:<10}"
            )
