"""What `plan` and `setup --dry-run` show."""

import json

from pinwright.engines.interface import Plan
from pinwright.pipeline.outcome import Outcome
from pinwright.planning import capacity
from pinwright.request.request import Request
from pinwright.system import redact
from pinwright.system.units import size
from pinwright.ui import views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


def result_of(outcomes: list[Outcome], request: Request) -> Result:
    """Builds the result of a preview. Its JSON is a list, unless the request was for exactly one profile."""
    is_for_one = [outcome.name for outcome in outcomes] == [request.name or "default"]
    is_list = not is_for_one or (request.update and not request.name)
    return Result.of(outcomes, _show, "profiles" if is_list else None)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    planned = outcome.plan
    if planned:
        terminal.heading(views.title_of(outcome, planned))
        views.show_choices(terminal, planned)
        views.show_memory(terminal, planned)
        views.show_downloads(terminal, planned)
        if terminal.verbose:
            _show_details(terminal, planned)
        views.show_changes(terminal, planned)
    terminal.findings(outcome.findings)
    if not outcome.error:
        more = "" if terminal.verbose else " --verbose shows every setting and flag."
        terminal.line()
        terminal.prose(("Setup would change this profile." if outcome.changed else "Nothing to change.") + more)


def _show_details(terminal: Terminal, planned: Plan) -> None:
    """Prints what --verbose adds: the pins, every setting, the closed gates and the flags."""
    for pin in planned.footprint.pins:
        methods = " or else ".join(pin.methods) + ("" if pin.required else ", optional")
        terminal.prose(f"pin {pin.name}: {pin.count} x {size(pin.bytes)}, by {methods}", indent=2)
    if planned.footprint.pins:
        terminal.prose(f"pin ceiling: {capacity.pin_ceiling(planned)}", indent=2)
    terminal.heading("Settings")
    for key, (value, layer, why) in sorted(planned.settings.table.items()):
        terminal.line(f"  {key} = {json.dumps(redact.mask_all(redact.withheld(value, key)), ensure_ascii=False)}")
        terminal.prose(f"{layer}: {why}", indent=6)
    closed = [gate for gate in planned.gates.every() if not gate.open and not gate.why.startswith("applies only")]
    if closed:
        terminal.heading("Closed gates")
        for gate in closed:
            terminal.prose(f"{gate.feature}: {gate.why}", indent=2)
    terminal.heading("Flags")
    for flag in planned.flags:
        terminal.line(f"  {flag}")
    for name, value in redact.withheld(planned.config.get("env", {}), "env").items():
        terminal.line(f"  {name}={value}")
