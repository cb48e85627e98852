"""Return to the previous engine and config. API keys stay as they are."""

from pathlib import Path

from pinwright.errors import Failed
from pinwright.pipeline import routers, status
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.restart import offer
from pinwright.pipeline.rollback import roll_back
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, default_name
from pinwright.ui import options, restarting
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
    facts = options.machine_of(machine)
    with transaction.exclusive("rollback", terminal.progress):
        done = roll_back(Profile.existing(name), keep_keys=True)
    notes, failure = done.notes, None
    may_restart = restarting.consent(terminal, restart, yes)
    try:
        notes += offer(name, may_restart, terminal.progress)
    except Failed as error:
        failure = error
    notes += routers.follow(name, facts, may_restart, terminal.progress)
    outcome = status.describe(facts, name)
    outcome.changed = True
    outcome.error = outcome.error or failure
    outcome.notes = notes + outcome.notes
    outcome.extra["changes"] = [change._asdict() for change in done.changes]
    outcome.extra["request_changes"] = [change._asdict() for change in done.request_changes]
    return Result.of([outcome], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line("Rolled back. API keys stay as they are.")
    for heading, key in (("Changes to engine.json", "changes"), ("Changes to the request", "request_changes")):
        if outcome.extra[key]:
            terminal.heading(heading)
        for change in outcome.extra[key]:
            label = "" if change["item"].startswith("-") else f"{change['item']}: "
            if change["before"] is not None:
                terminal.line(label + change["before"], "  - ", "error")
            if change["after"] is not None:
                terminal.line(label + change["after"], "  + ", "passed")
    if not outcome.extra["changes"] and not outcome.extra["request_changes"]:
        terminal.line("Nothing else differed from the earlier set-up.")
    show_details(terminal, outcome)
