"""Stop a profile's engine, and all that it started."""

from dataclasses import replace

import click

from pinwright.errors import BadInput
from pinwright.pipeline.outcome import Outcome
from pinwright.profiles.profile import Profile, profile_names
from pinwright.serving import lifecycle, liveness
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("stop", "stop --all")
@options.profile
@click.option("--all", "every", is_flag=True, help="Every profile.")
def stop(terminal: Terminal, name: str | None, every: bool) -> Result:
    if not every:
        return Result.of([_stop(name or liveness.likeliest_profile())], _show)
    if name:
        raise BadInput("usage", "Give either a profile or --all.")
    outcomes = [_stop(each) for each in profile_names()]
    stopped = "\n".join(f"Stopped {outcome.name}." for outcome in outcomes if outcome.changed)
    result = Result.of(outcomes, _show, "profiles")
    return replace(result, show=lambda terminal: terminal.prose(stopped or "Nothing was running."))


def _stop(name: str) -> Outcome:
    if not liveness.process(name):
        Profile.existing(name)
    return Outcome(name, name, changed=lifecycle.stop(name))


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.prose(f"Stopped {outcome.name}." if outcome.changed else f"{outcome.name} was not running.")
