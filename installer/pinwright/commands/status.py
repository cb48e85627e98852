"""Show profiles, with their history and hand edits."""

from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import click

from pinwright.errors import hint
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.status import describe, state_of
from pinwright.profiles.profile import Profile, default_name, profile_names
from pinwright.serving import preflight
from pinwright.system.units import size
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.screens.status import show_details
from pinwright.ui.terminal import WIDEST_CELL, Revealed, Terminal
from pinwright.ui.views import joined


@options.command("status", "status default --json", "status default --key")
@options.profile
@click.option("--key", is_flag=True, help="Print only the profile's API key, if it has one.")
@options.machine
def status(terminal: Terminal, name: str | None, key: bool, machine: Path | None) -> Result:
    if key:
        return _key(Profile.existing(name or default_name()))
    facts = options.machine_of(machine)
    outcomes = [describe(facts, each) for each in ([Profile.existing(name).name] if name else profile_names())]
    return replace(Result.of(outcomes, show_details, "profiles"), show=partial(_show, outcomes=outcomes))


def _key(profile: Profile) -> Result:
    prepared = preflight.prepare(profile)
    key = prepared.key and Revealed(prepared.key)
    notices = [finding for finding in prepared.findings if finding.cause == "guard_added"]

    def show(terminal: Terminal) -> None:
        terminal.findings(notices, err=True)
        if key:
            terminal.line(key)

    return Result({"key": key}, notices, show)


def _show(terminal: Terminal, outcomes: list[Outcome]) -> None:
    if not outcomes:
        terminal.hint(hint("There are no profiles yet. Make one with", "setup"))
    terminal.table(["Profile", "Model", "State", "Process", "Address", "Memory", "Disk"], [*map(_row, outcomes)])
    for outcome in outcomes:
        if len(outcomes) == 1:
            show_details(terminal, outcome)
        else:
            terminal.findings([each._replace(message=f"{outcome.name}: {each.message}") for each in outcome.findings])


def _row(outcome: Outcome) -> list[str]:
    facts = outcome.extra
    if outcome.error:
        return [outcome.name, "", "unreadable", "", "", "", ""]
    return [
        outcome.name,
        PureWindowsPath(facts["model"] or "").name[:WIDEST_CELL],
        joined(
            state_of(facts),
            facts["service"] and "at login",
            facts["verdict"] == "failed" and "failed",
        ),
        str(facts["pid"] or ""),
        f"{facts['host']}:{facts['port']}",
        size(facts["memory_bytes"]) if facts["memory_bytes"] else "",
        size(facts["disk_bytes"]),
    ]
