"""Delete a profile, and downloads that nothing else uses."""

from pinwright.errors import BadInput, hint
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.remove import remove_profile
from pinwright.profiles import members
from pinwright.profiles.profile import Profile
from pinwright.ui import options, restarting, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("remove default")
@options.profile
@restarting.option
@options.yes
def remove(terminal: Terminal, name: str | None, restart: bool, yes: bool) -> Result:
    if name is None:
        raise BadInput("usage", "Name the profile to remove.", hint("To list them", "status"))
    Profile.existing(name)
    terminal.require_consent(yes)
    if not yes:
        for router, served in members.routers().items():
            if name in served:
                terminal.prose(f"The router {router} serves {name}, and would lose it.")
        if not terminal.confirm(f"Delete the profile {name}, and its downloads that nothing else uses?", default=False):
            return Result({}, show=lambda terminal: terminal.line("Nothing was deleted."))
    outcome = remove_profile(name, restarting.consent(terminal, restart, yes), terminal.progress)
    return Result.of([outcome], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.prose(f"Removed the profile {outcome.name}.")
    views.show_freed(terminal, outcome.extra, "Freed")
    terminal.findings(outcome.findings)
