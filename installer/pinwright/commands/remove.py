"""`remove`: a profile, and the downloads that nothing else uses."""

import contextlib

from pinwright import home
from pinwright.commands import prune
from pinwright.commands.outcome import Outcome
from pinwright.errors import BadInput, Failed, Finding
from pinwright.profiles import members, transaction, usage
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.serving import clients, crashes, logs, running, services


def remove(name: str, progress: Progress) -> Outcome:
    Profile.existing(name)
    outcome = Outcome(name, name, changed=True)
    with transaction.exclusive("remove", progress):
        profile = Profile.existing(name)
        if running.process(name):
            raise Failed("busy", f"The profile {name} is running.", f"Stop it first: pinwright stop {home.quote(name)}")
        profile.refuse_newer()
        services.of(name).disable()
        installed = []
        with contextlib.suppress(BadInput):  # `prune` frees the downloads of a profile whose record is damaged
            installed = [path for state in usage.states_of(profile) for path in usage.installed_for(state)]
        profile.remove()
        for forget in (running.forget, logs.forget, crashes.forget, clients.forget):
            forget(name)
        outcome.extra = prune.summary([])
        try:
            outcome.extra = prune.summary(found := prune.unused_of(installed))
            for each in found:
                each.delete()
        except Failed as error:
            outcome.notes += [finding.as_warning() for finding in error.findings]
        if profile.folder.exists():
            message = f"{profile.folder} stays, because it holds files that Pinwright has no record of creating."
            outcome.notes.append(Finding("folder_kept", "info", message))
    for router in (router for router, served in members.routers().items() if name in served):
        outcome.notes += members.drift(router, Profile(router).contents()[0].state)
    return outcome
