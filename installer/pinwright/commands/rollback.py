"""Return to the previous engine and config. API keys stay as they are."""

from pathlib import Path

import click

from pinwright.errors import Failed, Finding, hint
from pinwright.pipeline import status
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.rollback import roll_back
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, default_name
from pinwright.serving import lifecycle, liveness
from pinwright.system.progress import Progress
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.screens.status import show_details
from pinwright.ui.terminal import Terminal


@options.command("rollback default", "rollback default --restart")
@options.profile
@click.option("--restart", is_flag=True, help="Stop a running profile, and start it again as it was rolled back.")
@options.machine
@options.yes
def rollback(terminal: Terminal, name: str | None, restart: bool, machine: Path | None, yes: bool) -> Result:
    name = Profile.existing(name or default_name()).name
    facts = options.machine_of(machine)
    with transaction.exclusive("rollback", terminal.progress):
        done = roll_back(Profile.existing(name), keep_keys=True)
    notes, failure = done.notes, None
    if restart and liveness.process(name):
        try:
            notes += _restart(name, terminal.progress)
        except Failed as error:
            failure = error
    elif liveness.process(name):
        message = "The engine that is running was started before the rollback."
        notes.append(Finding("still_running", "warning", message, hint("Stop it, then start it again", "stop", name)))
    outcome = status.describe(facts, name)
    outcome.changed = True
    outcome.error = outcome.error or failure
    outcome.notes = notes + outcome.notes
    outcome.extra["changes"] = [change._asdict() for change in done.changes]
    outcome.extra["request_changes"] = [change._asdict() for change in done.request_changes]
    return Result.of([outcome], _show)


def _restart(name: str, progress: Progress) -> list[Finding]:
    start_again = lifecycle.stop(name) or lifecycle.detach
    warnings = start_again(name, progress)
    restarted = Finding("restarted", "info", f"The profile {name} is running again.")
    return [*warnings, restarted]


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
