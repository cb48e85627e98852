"""Stop a profile, and start it in the same way.

If its config would not start, it is left running. One that is stopped is started in the background.
"""

from pinwright.pipeline import routers
from pinwright.serving import liveness
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.screens.start import already_started
from pinwright.ui.terminal import Terminal


@options.command("restart", "restart coder")
@options.profile
def restart(terminal: Terminal, name: str | None) -> Result:
    name = terminal.acts_on(name or liveness.likeliest_profile())
    outcome = routers.update_and_restart(name, terminal.progress)
    if outcome.verdict == "failed":
        return Result.of([outcome], views.show_checks)
    return already_started(outcome)
