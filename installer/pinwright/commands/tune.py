"""Benchmark settings on the real engine, and keep a clear winner."""

import click

from pinwright.pipeline.tune import tune_profile
from pinwright.profiles.profile import default_name
from pinwright.ui import options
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
@options.yes
def tune(terminal: Terminal, name: str | None, budget: float, yes: bool) -> Result:
    outcome = tune_profile(terminal.acts_on(name or default_name()), budget, terminal.progress)
    return Result.of([outcome], show_tuning)
