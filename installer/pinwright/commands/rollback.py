"""Return to the previous engine and config. API keys stay as they are."""

from pathlib import Path

from pinwright.config.merge import Change
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.rollback import roll_back
from pinwright.profiles.profile import Profile, default_name
from pinwright.ui import options, restarting, views
from pinwright.ui.result import Result
from pinwright.ui.screens.status import show_details
from pinwright.ui.terminal import Terminal


@options.command("rollback default", "rollback default --restart")
@options.profile
@restarting.option
@options.machine
@options.yes
def rollback(terminal: Terminal, name: str | None, restart: bool, machine: Path | None, yes: bool) -> Result:
    name = Profile.existing(name or default_name()).name
    outcome = roll_back(
        name, options.machine_of(machine), restarting.consent(terminal, restart, yes), terminal.progress
    )
    return Result.of([outcome], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line("Rolled back. API keys stay as they are.")
    for heading, key in (("Changes to engine.json", "changes"), ("Changes to the request", "request_changes")):
        if outcome.extra[key]:
            terminal.heading(heading)
        for change in outcome.extra[key]:
            views.show_change(terminal, Change(**change))
    if not outcome.extra["changes"] and not outcome.extra["request_changes"]:
        terminal.line("Nothing else differed from the earlier set-up.")
    show_details(terminal, outcome)
