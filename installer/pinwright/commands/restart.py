"""Stop a profile, and start it in the same way.

If its config would not start, it is left running. One that is stopped is started in the background.
"""

from pinwright.machine import detect
from pinwright.pipeline import restart as restarting
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.run import Setup
from pinwright.profiles import members
from pinwright.profiles.profile import Profile
from pinwright.request.request import Request
from pinwright.serving import liveness
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.screens.start import already_started
from pinwright.ui.terminal import Terminal


@options.command("restart", "restart coder")
@options.profile
def restart(terminal: Terminal, name: str | None) -> Result:
    name = terminal.acts_on(name or liveness.likeliest_profile())
    outcome = Outcome(name, name, changed=True)
    if members.drift(name, Profile.existing(name).contents()[0].state):  # a router takes its members' changes first
        followed = Setup(detect.detect(), Request(), name, terminal.progress, may_restart=lambda name: True).run()
        if followed.verdict == "failed":
            return Result.of([followed], views.show_checks)
        outcome.notes = [each for each in followed.findings if each.cause in ("cannot_join", "restarted")]
    if restarting.restarted(name) not in outcome.notes:
        outcome.notes += restarting.restart(name, terminal.progress)
    return already_started(outcome)
