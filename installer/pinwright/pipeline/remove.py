"""Deletes a profile, and the downloads that nothing else uses."""

import contextlib
from pathlib import Path

from pinwright.errors import BadInput, Failed, Finding, hint
from pinwright.machine import detect
from pinwright.pipeline import cleanup, routers
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.restart import Consent
from pinwright.profiles import transaction, usage
from pinwright.profiles.profile import Profile
from pinwright.serving import clients, crashes, kept_cache, liveness, logs, services
from pinwright.system.progress import Progress


def remove_profile(name: str, may_restart: Consent, progress: Progress) -> Outcome:
    """Deletes a stopped profile, takes it out of its routers, and frees its downloads."""
    with transaction.exclusive("remove", progress):
        outcome, installed = _remove(Profile.existing(name))
    # A router keeps its members' downloads in use, so it is updated before they are freed.
    outcome.notes += routers.follow(name, detect.detect(), may_restart, progress)
    with transaction.exclusive("remove", progress):
        _free(installed, outcome)
    return outcome


def _remove(profile: Profile) -> tuple[Outcome, list[Path]]:
    """Deletes a profile. Also returns the downloads that it used."""
    name = profile.name
    if liveness.process(name):
        raise Failed("busy", f"The profile {name} is running.", hint("Stop it first", "stop", name))
    profile.refuse_newer()
    service = services.of(name)
    service.disable()
    installed = []
    with contextlib.suppress(BadInput):  # `prune` frees the downloads of a profile whose record is damaged
        installed = [path for state in usage.states_of(profile) for path in usage.installed_for(state)]
    profile.remove()
    for forget in (liveness.forget, logs.forget, crashes.forget, kept_cache.forget, clients.forget):
        forget(name)
    return Outcome(name, name, changed=True, notes=service.kept_copies(), extra=cleanup.summary([])), installed


def _free(installed: list[Path], outcome: Outcome) -> None:
    """Deletes those of the downloads that nothing else needs. A failure here is only a warning."""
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
