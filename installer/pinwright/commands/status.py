"""Show profiles, and what their servers are doing."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from pinwright.errors import BadInput
from pinwright.pipeline.status import add_network, describe_all
from pinwright.profiles.profile import Profile, default_name, profile_names
from pinwright.serving import preflight
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.screens.status import show_details, show_overview
from pinwright.ui.terminal import Revealed, Terminal

WATCH_SECONDS = 1


@options.command("status", "status --watch", "status default --json", "status default --key")
@options.profile
@click.option("--watch", "-w", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@click.option("--key", is_flag=True, help="Print only the profile's API key, if it has one.")
@options.machine
def status(terminal: Terminal, name: str | None, watch: bool, key: bool, machine: Path | None) -> Result:
    if key and watch:
        raise BadInput("usage", "--key and --watch cannot be used together.")
    if key:
        return _key(Profile.existing(name or default_name()))
    facts = options.machine_of(machine)

    def snapshot() -> Result:
        outcomes = describe_all(facts, [Profile.existing(name).name] if name else profile_names())
        for outcome in outcomes:
            if not outcome.error:
                with outcome.catching():
                    add_network(outcome, with_findings=len(outcomes) == 1 and not watch)
        show = partial(show_overview, outcomes=outcomes, is_brief=watch)
        return replace(Result.of(outcomes, show_details, "profiles"), show=show)

    if watch:
        _watch(terminal, snapshot)
    return snapshot()


def _watch(terminal: Terminal, snapshot: Callable[[], Result]) -> NoReturn:
    """Redraws the status until Ctrl-C. A pipe gets one snapshot after another, and --json gives each a line."""
    terminal.json_indent = None
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        while True:
            result = snapshot()
            if not terminal.as_json:
                click.clear()
                terminal.line(f"{time.strftime('%X')}  Ctrl-C ends this.")
            result.render(terminal)
            time.sleep(WATCH_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush reports a closed pipe
    sys.exit(0)


def _key(profile: Profile) -> Result:
    """Builds the result of --key, which prints the key unmasked."""
    prepared = preflight.prepare(profile)
    key = prepared.key and Revealed(prepared.key)
    notices = [finding for finding in prepared.findings if finding.cause == "guard_added"]

    def show(terminal: Terminal) -> None:
        terminal.findings(notices, err=True)
        if key:
            terminal.line(key)

    return Result({"key": key}, notices, show)
