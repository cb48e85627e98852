"""Serve several profiles at one address."""

from typing import Any

import click

from pinwright.errors import BadInput
from pinwright.machine import detect
from pinwright.pipeline.run import Setup
from pinwright.profiles import members
from pinwright.profiles.profile import Profile
from pinwright.serving import liveness
from pinwright.ui import options, restarting, views
from pinwright.ui.result import Result
from pinwright.ui.screens.start import already_started, start_profile
from pinwright.ui.terminal import Terminal


@options.command("serve --all --detach", "service enable serve", "serve chat coder --set server.port=8090")
@click.argument("profiles", nargs=-1, shell_complete=options.complete_profile)
@click.option("--all", "every", is_flag=True, help="Every llama.cpp profile, also those that are made later.")
@click.option("--name", metavar="NAME", default="serve", help="The router's own profile.  [default: serve]")
@options.detach
@restarting.option
@options.sets
@options.yes
def serve(
    terminal: Terminal,
    profiles: tuple[str, ...],
    every: bool,
    name: str,
    detach: bool,
    restart: bool,
    yes: bool,
    **asked: Any,
) -> Result:
    if every == bool(profiles):
        raise BadInput("usage", "Give either the profiles to serve, or --all.")
    record = Profile(name).record
    if record and not record.state.members:
        message = f"The profile {name} is not a router, and was left as it is."
        raise BadInput("profile_exists", message, "Use another --name.")
    served = members.ALL if every else list(dict.fromkeys(profiles))
    request = options.request_of(asked).with_flags({"name": name, "server.profiles": served})
    # A script that asks for a server in the background means the one that it describes.
    is_script = yes or not terminal.can_ask
    may_restart = restarting.consent(terminal, restart or (detach and is_script), yes)
    outcome = Setup(detect.detect(), request, name, terminal.progress, may_restart).run()
    if outcome.verdict == "failed":
        return Result.of([outcome], views.show_checks)
    outcome.notes = [note for note in outcome.notes if note.cause != "port_in_use"]  # starting will say so
    if outcome.changed and not terminal.as_json:
        views.show_checks(terminal, outcome)
        outcome.notes = []
    else:
        outcome.notes += [finding for finding in outcome.findings if finding.cause == "cannot_join"]
    if (detach or outcome.changed) and liveness.process(name):
        return already_started(outcome)
    return start_profile(terminal, outcome, detach)
