"""Show what setup would do, and change nothing."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from pinwright import advice, observe, recording, secrets
from pinwright.engines import registry
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding, Hint, Unmet, hint
from pinwright.exports import installing
from pinwright.machine.facts import Machine
from pinwright.mode import PLAN
from pinwright.outcome import Outcome
from pinwright.planning import capacity
from pinwright.profiles import members
from pinwright.profiles.profile import Profile, profile_names
from pinwright.propose import propose
from pinwright.request.request import Request
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright.units import size


@options.command("plan --model best", "plan --engine strata --context 1M", "plan --update")
@options.update
@options.request
@options.machine
@options.verbose
def plan(terminal: Terminal, machine: Path | None, verbose: bool, **asked: Any) -> Result:
    facts = options.machine_of(machine)
    return plan_profiles(facts, options.request_of(asked, facts), verbose)


def plan_profiles(machine: Machine, request: Request, verbose: bool = False) -> Result:
    # An exported router can be planned only once its members are there.
    if (exported := installing.members_of(request)) and not {each.name for each in exported} <= set(profile_names()):
        outcomes = [_plan(machine, each, str(each.name)) for each in exported]
        return Result.of(outcomes, partial(_show, verbose=verbose), "profiles")
    outcomes = [_plan(machine, request, name) for name in profiles_for(request)]
    return Result.of(
        outcomes, partial(_show, verbose=verbose), "profiles" if request.update and not request.name else None
    )


def profiles_for(request: Request) -> list[str]:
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
        outcome.plan = planned = propose(PLAN, machine, request, profile)
        outcome.config_path, outcome.changed = profile.config_path, recording.would_change(profile, planned)
        outcome.notes += planned.gates.problems(planned.config) + advice.for_plan(planned)
        outcome.notes += advice.newer_upload(planned)
    if isinstance(outcome.error, Unmet):
        engine = observe.engine_of(request, Profile(name, blank=True))
        outcome.notes += advice.for_refusal(machine, engine, request.values)
    return outcome


def _show(terminal: Terminal, outcome: Outcome, verbose: bool) -> None:
    if planned := outcome.plan:
        terminal.heading(views.title_of(outcome, planned))
        views.show_choices(terminal, planned)
        views.show_memory(terminal, planned)
        views.show_downloads(terminal, planned)
        if verbose:
            _show_details(terminal, planned)
        views.show_changes(terminal, planned)
    terminal.findings(outcome.findings)
    if not outcome.error:
        more = "" if verbose else " --verbose shows every setting and flag."
        terminal.line()
        terminal.prose(("Setup would change this profile." if outcome.changed else "Nothing to change.") + more)


def _show_details(terminal: Terminal, planned: Plan) -> None:
    for pin in planned.footprint.pins:
        methods = " or else ".join(pin.methods) + ("" if pin.required else ", optional")
        terminal.prose(f"pin {pin.name}: {pin.count} x {size(pin.bytes)}, by {methods}", indent=2)
    if planned.footprint.pins:
        terminal.prose(f"pin ceiling: {capacity.pin_ceiling(planned)}", indent=2)
    terminal.heading("Settings")
    for key, (value, layer, why) in sorted(planned.settings.table.items()):
        terminal.line(f"  {key} = {json.dumps(secrets.mask_all(secrets.withheld(value, key)), ensure_ascii=False)}")
        terminal.prose(f"{layer}: {why}", indent=6)
    if closed := [gate for gate in planned.gates.every() if not gate.open and not gate.why.startswith("applies only")]:
        terminal.heading("Closed gates")
        for gate in closed:
            terminal.prose(f"{gate.feature}: {gate.why}", indent=2)
    terminal.heading("Flags")
    for flag in planned.flags:
        terminal.line(f"  {flag}")
    for name, value in secrets.withheld(planned.config.get("env", {}), "env").items():
        terminal.line(f"  {name}={value}")
