"""Return to the previous engine and config."""

from pathlib import Path

from pinwright import recording
from pinwright.commands import status
from pinwright.errors import Finding
from pinwright.outcome import Outcome
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, default_name
from pinwright.serving import running
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("rollback default")
@options.profile
@options.machine
@options.yes
def rollback(terminal: Terminal, name: str | None, machine: Path | None, yes: bool) -> Result:
    name, facts = Profile.existing(name or default_name()).name, options.machine_of(machine)
    with transaction.exclusive("rollback", terminal.progress):
        notes = recording.roll_back(Profile.existing(name))
    outcome = status.describe(facts, name)
    outcome.changed, outcome.notes = True, notes + outcome.notes
    if running.process(name):
        message = "The engine that is running was started before the rollback. Restart it."
        outcome.notes.append(Finding("still_running", "warning", message))
    return Result.of([outcome], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line("Rolled back.")
    status.show_details(terminal, outcome)
