"""Make a profile from an engine config, a launch file or a running server."""

from pathlib import Path
from typing import Any

import click

from pinwright.errors import BadInput
from pinwright.pipeline import routers
from pinwright.pipeline.adopt import from_file, from_process
from pinwright.pipeline.outcome import Outcome
from pinwright.ui import options, restarting, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("adopt ~/Strata/strata-iq3_s.json --name strata", "adopt run-llama.sh", "adopt --pid 4242")
@click.argument("file", type=options.FILE, required=False)
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="A server that is running. It is left running.")
@options.request
@options.machine
@restarting.option
@options.yes
def adopt(
    terminal: Terminal, file: Path | None, pid: int | None, machine: Path | None, restart: bool, yes: bool, **asked: Any
) -> Result:
    facts = options.machine_of(machine)
    request = options.request_of(asked)
    if file and not pid:
        outcomes = from_file(file, facts, request, terminal.progress)
    elif pid and not file:
        outcomes = from_process(pid, facts, request, terminal.progress)
    else:
        raise BadInput("usage", "adopt takes either a FILE or --pid, and not both.")
    may_restart = restarting.consent(terminal, restart, yes)
    for outcome in outcomes:
        if outcome.changed:
            outcome.notes += routers.follow(outcome.name, facts, may_restart, terminal.progress)
    return Result.of(outcomes, _show, "profiles" if len(outcomes) > 1 else None)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    if outcome.plan:
        terminal.heading(f"Adopted as {views.title_of(outcome, outcome.plan)}")
        terminal.line(f"  {outcome.config_path}")
        views.show_changes(terminal, outcome.plan)
    terminal.findings(outcome.findings)
