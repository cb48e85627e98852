"""Which profiles can join a router that serves them all, and whether a running router can take them in."""

from dataclasses import replace
from pathlib import Path

import psutil

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines import registry
from pinwright.engines.datatypes import Measured
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, Unmet, hint
from pinwright.machine.facts import Machine
from pinwright.pipeline import observe
from pinwright.pipeline.plan import planned
from pinwright.profiles.profile import Profile, profile_names
from pinwright.request.mode import Mode
from pinwright.request.request import Request
from pinwright.serving import clients, liveness, preflight
from pinwright.serving.endpoint import ask, launch_of

MOST_LOADED = "--models-max"


def plan_for_all(mode: Mode, machine: Machine, request: Request, router: Profile, measured: Measured | None) -> Plan:
    """Plans a router with every profile that can join it. The findings say why each other one is left out.

    The present members are tried first, so that a newcomer never displaces one.
    """
    present = router.record.state.members if router.record else {}
    others = [name for name in profile_names() if name != router.name]
    plan = None
    left_out = []
    for name in [each for each in present if each in others] + [each for each in others if each not in present]:
        joining = [*plan.state.members, name] if plan else [name]
        try:
            _require_working(machine, Profile(name))
            plan = planned(observe.intent(mode, machine, request, router, measured, joining=joining))
        except Failed as error:
            reason = error.findings[0].for_profile(name)
            left_out.append(Finding("cannot_join", "warning", f"{name} cannot join: {reason.message}", reason.remedy))
    if not plan:
        raise Unmet(
            "no_members", "There is no profile to serve.", hint("Make one", "setup", "--name", "chat"), left_out
        )
    return replace(plan, findings=[*plan.findings, *left_out])


def _require_working(machine: Machine, profile: Profile) -> None:
    """Raises if a profile failed its last validation, or if its files are missing."""
    record, config = profile.contents()
    if record.state.validation and record.state.validation.verdict == "failed":
        raise Failed("not_validated", "It failed its last validation.", hint("", "validate"))
    if not machine.file:
        preflight.require_files(profile, launch_of(registry.get(record.state.engine), config))


def can_reload(plan: Plan) -> bool:
    """Whether a running router only loses members, or gains ones that have passed their checks on its own build."""
    before = plan.intent.on_disk
    after = plan.config
    pid = liveness.engine_pid(plan.intent.name)
    if not (pid and plan.state.members and plan.state.validation and "models" in before):
        return False

    def without_members(config: Config) -> Config:
        return config | {"models": None, "args": flags_of(config, plan.template).without([MOST_LOADED]).words}

    def is_proven(name: str) -> bool:
        if name in before["models"]:
            return bool(before["models"][name] == after["models"][name])
        record, config = Profile(name).contents()
        return name in plan.state.members and bool(record.state.validation) and config["exe"] == after["exe"]

    # The router keeps the limit that it was started with, and no more than the new one may be loaded together.
    running = Flags.parse(psutil.Process(pid).cmdline(), plan.template)
    at_once = min(running.count(MOST_LOADED, 0) or len(after["models"]), len(after["models"]))
    fits = at_once <= flags_of(after, plan.template).count(MOST_LOADED, 0)
    is_same_router = (
        without_members(before) == without_members(after) and plan.build.version == plan.intent.previous.version
    )
    gains_or_loses = before["models"].keys() != after["models"].keys()
    return is_same_router and gains_or_loses and fits and all(map(is_proven, after["models"]))


def reload(name: str) -> bool:
    """Has a running router read its members again. Returns whether it did, which an older build does not."""
    profile = Profile(name)
    prepared = preflight.prepare(profile, is_starting=True)
    for path, text in prepared.launch.files.items():
        preflight.write_for_engine(Path(path), text)
    listed = ask(liveness.as_started(name, prepared.launch), prepared.key, "/models?reload=1", timeout=60)[1]
    return set(clients.model_ids(listed)) == set(profile.contents()[1]["models"])
