"""Start a profile at login, or no longer."""

import click

from pinwright.pipeline.outcome import Outcome
from pinwright.profiles.profile import Profile, default_name
from pinwright.serving import services
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.screens.service import enable, show_service
from pinwright.ui.terminal import Terminal


@options.command("service enable", "service disable coder")
@click.argument("action", type=click.Choice(["enable", "disable"], case_sensitive=False))
@options.profile
def service(terminal: Terminal, action: str, name: str | None) -> Result:
    name = Profile.existing(terminal.acts_on(name or default_name())).name
    if action == "enable":
        return enable(name, terminal.progress)
    changed = services.of(name).disable()
    notes = services.of(name).kept_copies()
    return Result.of([Outcome(name, name, changed=changed, notes=notes, extra={"enabled": False})], show_service)
