"""Benchmark settings on the real engine, and keep a clear winner."""

import click

from pinwright.machine import detect
from pinwright.pipeline import routers
from pinwright.pipeline.tune import tune_profile
from pinwright.profiles.profile import default_name
from pinwright.ui import options, restarting
from pinwright.ui.result import Result
from pinwright.ui.screens.tune import show_tuning
from pinwright.ui.terminal import Terminal


@options.command("tune", "tune coder --budget 600")
@options.profile
@click.option(
    "--budget",
    type=click.FloatRange(1, 86400),
    default=300,
    metavar="SECONDS",
    help="For the benchmarks.  [default: 300]",
)
@restarting.option
@options.yes
def tune(terminal: Terminal, name: str | None, budget: float, restart: bool, yes: bool) -> Result:
    may_restart = restarting.consent(terminal, restart, yes)
    outcome = tune_profile(terminal.acts_on(name or default_name()), budget, terminal.progress, may_restart)
    if outcome.changed:
        outcome.notes += routers.follow(outcome.name, detect.detect(), may_restart, terminal.progress)
    return Result.of([outcome], show_tuning)
