"""`plan`: what setup would do."""

from pinwright import home
from pinwright.commands.outcome import Outcome
from pinwright.commands.recording import would_change
from pinwright.engines import registry
from pinwright.errors import BadInput, Finding
from pinwright.machine.facts import Machine
from pinwright.profiles import members
from pinwright.profiles.profile import Profile, profile_names
from pinwright.propose import propose
from pinwright.request.request import Request


def targets(request: Request) -> list[str]:
    """The profiles that a request is for."""
    if not request.update:
        return [request.name or "default"]
    if request.name:
        return [request.name if request.from_files else Profile.existing(request.name).name]
    if names := profile_names():
        routers = members.routers()
        return sorted(names, key=lambda name: name in routers)  # they follow their members
    found = [path for engine in registry.every() for path in engine.find_configs()]
    commands = "".join(f"\n  pinwright adopt {home.quote(str(path), '--name', path.stem)}" for path in found)
    remedy = f"Adopt a config that is already on this machine:{commands}" if found else "Make one with: pinwright setup"
    raise BadInput("no_such_profile", "There is no profile to update yet.", remedy)


def plan(machine: Machine, request: Request, name: str) -> Outcome:
    outcome = Outcome(name, name)
    try:
        profile = Profile(name)
        if machine.file and profile.has_run:
            profile = Profile(name, blank=True)
            message = f"The profile {name} belongs to this machine, so it is left out of this plan."
            outcome.notes.append(Finding("other_machine", "info", message))
        outcome.plan = planned = propose(machine, request, profile)
        outcome.config_path, outcome.changed = profile.config_path, would_change(profile, planned)
        outcome.notes += planned.gates(planned.config).problems(planned.config)
    except Exception as error:
        outcome.fail(error)
    return outcome
