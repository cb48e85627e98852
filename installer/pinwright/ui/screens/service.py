"""Enabling a service, as `service` and the wizard show it."""

from pinwright.machine import detect
from pinwright.pipeline.outcome import Outcome
from pinwright.serving import lifecycle, services
from pinwright.system.progress import Progress
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


def enable(name: str, progress: Progress) -> Result:
    """Starts a profile now, and has it start at each login."""
    changed, notes = lifecycle.enable_service(detect.detect(), name, progress)
    notes += services.of(name).kept_copies()
    extra = {"enabled": True, "definition": str(services.of(name).path)}
    return Result.of([Outcome(name, name, changed=changed, notes=notes, extra=extra)], show_service)


def show_service(terminal: Terminal, outcome: Outcome) -> None:
    state = "runs, and starts at login" if outcome.extra["enabled"] else "does not start at login"
    terminal.prose(f"{outcome.name} {state}.")
    terminal.findings(outcome.findings)
