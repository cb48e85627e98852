"""Delete a profile, and downloads that nothing else uses."""

import contextlib
from pathlib import Path

from pinwright.errors import BadInput, Failed, Finding, hint
from pinwright.machine import detect
from pinwright.pipeline import cleanup, routers
from pinwright.pipeline.outcome import Outcome
from pinwright.profiles import members, transaction, usage
from pinwright.profiles.profile import Profile
from pinwright.serving import clients, crashes, kept_cache, liveness, logs, services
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
        for router in [router for router, served in members.routers().items() if name in served]:
            terminal.prose(f"The router {router} serves {name}, and would lose it.")
        if not terminal.confirm(f"Delete the profile {name}, and its downloads that nothing else uses?", default=False):
            return Result({}, show=lambda terminal: terminal.line("Nothing was deleted."))
    with transaction.exclusive("remove", terminal.progress):
        outcome, installed = _remove(Profile.existing(name))
    # A router holds on to its members' downloads, so it lets go before they are freed.
    outcome.notes += routers.follow(
        name, detect.detect(), restarting.consent(terminal, restart, yes), terminal.progress
    )
    with transaction.exclusive("remove", terminal.progress):
        _free(installed, outcome)
    return Result.of([outcome], _show)


def _remove(profile: Profile) -> tuple[Outcome, list[Path]]:
    """Deletes a profile. Also returns the downloads that it used."""
    name, installed = profile.name, []
    if liveness.process(name):
        raise Failed("busy", f"The profile {name} is running.", hint("Stop it first", "stop", name))
    profile.refuse_newer()
    service = services.of(name)
    service.disable()
    with contextlib.suppress(BadInput):  # `prune` frees the downloads of a profile whose record is damaged
        installed = [path for state in usage.states_of(profile) for path in usage.installed_for(state)]
    profile.remove()
    for forget in (liveness.forget, logs.forget, crashes.forget, kept_cache.forget, clients.forget):
        forget(name)
    return Outcome(name, name, changed=True, notes=service.kept_copies(), extra=cleanup.summary([])), installed


def _free(installed: list[Path], outcome: Outcome) -> None:
    profile = Profile(outcome.name)
    try:
        survey = cleanup.unused_of(installed, clients.folder_of(outcome.name))
        outcome.extra = cleanup.summary(survey.unused)
        outcome.notes += survey.kept
        for each in survey.unused:
            each.delete()
    except Failed as error:
        outcome.notes += [finding.as_warning() for finding in error.findings]
    if profile.folder.exists():
        message = f"{profile.folder} stays, because it holds files that Pinwright has no record of creating."
        outcome.notes.append(Finding("folder_kept", "info", message))


def _show(terminal: Terminal, outcome: Outcome) -> None:
    terminal.prose(f"Removed the profile {outcome.name}.")
    views.show_freed(terminal, outcome.extra, "Freed")
    terminal.findings(outcome.findings)
