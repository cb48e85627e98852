"""Start a profile at login, or no longer."""

import click

from pinwright.machine import detect
from pinwright.outcome import Outcome
from pinwright.profiles.profile import Profile, default_name
from pinwright.progress import Progress
from pinwright.serving import background, services
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("service enable", "service disable coder")
@click.argument("action", type=click.Choice(["enable", "disable"], case_sensitive=False))
@options.profile
def service(terminal: Terminal, action: str, name: str | None) -> Result:
    name = Profile.existing(terminal.acts_on(name or default_name())).name
    if action == "enable":
        return enable(name, terminal.progress)
    changed = services.of(name).disable()
    notes = services.of(name).kept_copies()
    return Result.of([Outcome(name, name, changed=changed, notes=notes, extra={"enabled": False})], _show)


def enable(name: str, progress: Progress) -> Result:
    changed, notes = background.enable_service(detect.detect(), name, progress)
    notes += services.of(name).kept_copies()
    extra = {"enabled": True, "definition": str(services.of(name).path)}
    return Result.of([Outcome(name, name, changed=changed, notes=notes, extra=extra)], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    state = "runs, and starts at login" if outcome.extra["enabled"] else "does not start at login"
    terminal.line(f"{outcome.name} {state}.")
    terminal.findings(outcome.findings)
