"""Run a profile's engine."""

from pinwright.pipeline.outcome import Outcome
from pinwright.profiles.profile import default_name
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.screens.start import start_profile
from pinwright.ui.terminal import Terminal


@options.command("start", "start coder --detach")
@options.profile
@options.detach
def start(terminal: Terminal, name: str | None, detach: bool) -> Result:
    name = name or default_name()
    return start_profile(terminal, Outcome(name, name), detach)
