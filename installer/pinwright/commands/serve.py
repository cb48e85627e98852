"""Serve several profiles at one address."""

from typing import Any

import click

from pinwright.errors import BadInput
from pinwright.machine import detect
from pinwright.pipeline.run import Setup
from pinwright.profiles.profile import Profile
from pinwright.serving import liveness
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.screens.start import already_started, start_profile
from pinwright.ui.terminal import Terminal


@options.command("serve chat coder --detach", "serve chat coder --set server.port=8090")
@click.argument("profiles", nargs=-1, required=True, shell_complete=options.complete_profile)
@click.option("--name", metavar="NAME", default="serve", help="The router's own profile.  [default: serve]")
@options.detach
@options.sets
@options.yes
def serve(terminal: Terminal, profiles: tuple[str, ...], name: str, detach: bool, yes: bool, **asked: Any) -> Result:
    if (record := Profile(name).record) and not record.state.members:
        message = f"The profile {name} is not a router, and was left as it is."
        raise BadInput("profile_exists", message, "Use another --name.")
    request = options.request_of(asked).with_flags({"name": name, "server.profiles": list(dict.fromkeys(profiles))})
    outcome = Setup(detect.detect(), request, name, terminal.progress, restart=detach).run()
    if outcome.verdict == "failed":
        return Result.of([outcome], views.show_checks)
    outcome.notes = [note for note in outcome.notes if note.cause != "port_in_use"]  # starting will say so
    if outcome.changed and not terminal.as_json:
        views.show_checks(terminal, outcome)
        outcome.notes = []
    if detach and liveness.process(name):
        return already_started(outcome)
    return start_profile(terminal, outcome, detach)
