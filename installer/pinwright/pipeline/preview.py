"""Works out what `setup` would do, and changes nothing."""

from pinwright.engines import registry
from pinwright.errors import BadInput, Finding, Hint, Unmet, hint
from pinwright.machine.facts import Machine
from pinwright.pipeline import alternatives, commit, observe
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.proposal import propose
from pinwright.profiles import members
from pinwright.profiles.profile import Profile, profile_names
from pinwright.request.mode import PLAN
from pinwright.request.request import Request


def preview(machine: Machine, requests: list[Request]) -> list[Outcome]:
    """Plans each request for each profile that it is for."""
    return [_plan(machine, request, name) for request in requests for name in profiles_for(request)]


def profiles_for(request: Request) -> list[str]:
    """Returns the profiles that a request is for. An update with no name is for all of them."""
    if not request.update:
        return [request.name or "default"]
    if request.name:
        return [request.name if request.from_files else Profile.existing(request.name).name]
    if names := profile_names():
        routers = members.routers()
        return sorted(names, key=lambda name: name in routers)  # a router follows its members
    adoptable = [
        Finding("config_found", "info", f"{path} can be adopted.", hint("", "adopt", str(path), "--name", path.stem))
        for engine in registry.every()
        for path in engine.discover().configs
    ]
    remedy = Hint() if adoptable else hint("Make one with", "setup")
    raise BadInput("no_such_profile", "There is no profile to update yet.", remedy, adoptable)


def _plan(machine: Machine, request: Request, name: str) -> Outcome:
    outcome = Outcome(name, name, unsaved=request)
    with outcome.catching():
        profile = Profile(name)
        if profile.has_run and not PLAN.on(machine).is_local:
            profile = Profile(name, blank=True)
            message = f"The profile {name} belongs to this machine, so it is left out of this plan."
            outcome.notes.append(Finding("other_machine", "info", message))
        planned = propose(PLAN, machine, request, profile)
        outcome.plan = planned
        outcome.changed = commit.would_change(profile, planned)
        outcome.config_path = profile.config_path
        outcome.notes += planned.gates.problems(planned.config) + alternatives.for_plan(planned)
        outcome.notes += alternatives.newer_upload(planned)
    if isinstance(outcome.error, Unmet):
        engine = observe.engine_of(request, Profile(name, blank=True))
        outcome.notes += alternatives.for_refusal(machine, engine, request.values)
    return outcome
