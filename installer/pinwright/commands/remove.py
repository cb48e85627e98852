"""`remove`: a profile, and the downloads that nothing else uses."""

from pinwright import home
from pinwright.commands import prune
from pinwright.commands.outcome import Outcome
from pinwright.errors import Failed
from pinwright.profiles import members, transaction
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.serving import launchers, logs, running, services


def remove(name: str, progress: Progress) -> Outcome:
    Profile.existing(name)
    outcome = Outcome(name, name, changed=True)
    with transaction.exclusive("remove", progress):
        profile = Profile.existing(name)
        if running.process(name):
            raise Failed("busy", f"The profile {name} is running.", f"Stop it first: pinwright stop {home.quote(name)}")
        profile.refuse_newer()
        services.of(name).disable()
        unit = launchers.unit_name(name)
        ours = [
            *profile.raw,
            launchers.LAUNCHER,
            unit,
            "models.ini",
            *(path.name for path in profile.folder.glob("kept-*")),
        ]
        profile.commit(dict.fromkeys(ours), None)
        if not profile.folder.is_symlink() and not any(profile.folder.iterdir()):
            profile.folder.rmdir()
        running.forget(name)
        logs.forget(name)
        outcome.extra = {"freed": [], "freed_bytes": 0}
        try:
            prune.free(found := prune.unused(everything=False))
            outcome.extra = {"freed": [str(path) for path in found.paths], "freed_bytes": found.bytes}
        except Failed as error:
            outcome.notes += [finding.as_warning() for finding in error.findings]
    for router in (router for router, served in members.routers().items() if name in served):
        outcome.notes += members.drift(router, Profile(router).contents()[0].state)
    return outcome
