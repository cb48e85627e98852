"""`plan`."""

import json

from pinwright import secrets
from pinwright.cli.handling import Options, finish, machine_of, request_of
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import show_changes, show_downloads, show_memory, title_of
from pinwright.commands import plan
from pinwright.commands.outcome import Outcome
from pinwright.units import size


def run_plan(terminal: Terminal, options: Options) -> int:
    machine, request = machine_of(options["machine"]), request_of(options)
    outcomes = [plan.plan(machine, request, name) for name in plan.targets(request)]
    return finish(terminal, outcomes, {}, show_plan, "profiles" if request.update and not request.name else None)


def show_plan(terminal: Terminal, outcome: Outcome) -> None:
    if planned := outcome.plan:
        terminal.heading(title_of(outcome, planned))
        for key, (value, layer, why) in sorted(planned.settings.table.items()):
            terminal.line(f"  {key} = {json.dumps(secrets.mask_all(value), ensure_ascii=False)}")
            terminal.prose(f"{layer}: {why}", indent=6)
        if closed := [
            gate
            for gate in planned.gates(planned.config).every()
            if not gate.open and not gate.why.startswith("applies only")
        ]:
            terminal.heading("Closed gates")
            for gate in closed:
                terminal.prose(f"{gate.feature}: {gate.why}", indent=2)
        terminal.heading("Flags")
        for flag in planned.flags:
            terminal.line(f"  {flag}")
        for name, value in planned.config.get("env", {}).items():
            terminal.line(f"  {name}={value}")
        show_memory(terminal, planned)
        for pin in planned.footprint.pins:
            terminal.prose(
                f"{pin.name}: {pin.count} x {size(pin.bytes)}, by "
                f"{' or else '.join(pin.methods)}{'' if pin.required else ', optional'}",
                indent=9,
            )
        show_downloads(terminal, planned)
        show_changes(terminal, planned)
    terminal.findings(outcome.findings)
    if not outcome.error:
        terminal.heading(
            "Setup would change this profile. Nothing was changed now." if outcome.changed else "Nothing to change."
        )
