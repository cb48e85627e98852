"""`validate`: a profile, a request or a config file. It installs nothing and repairs nothing."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from pinwright import observe
from pinwright.adopt.command import Found
from pinwright.commands import adopt
from pinwright.commands.outcome import Outcome
from pinwright.commands.recording import validation_of
from pinwright.commands.start import require_unmoved
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Unmet
from pinwright.machine.facts import Machine
from pinwright.measure import checks, config_check, pins
from pinwright.measure.checks import Check
from pinwright.measure.loop import Loop
from pinwright.models import store
from pinwright.profiles import members, transaction
from pinwright.profiles.profile import Profile, default_name, profile_names
from pinwright.profiles.record import State
from pinwright.progress import Progress
from pinwright.propose import planned, propose
from pinwright.request.request import Request
from pinwright.serving import running
from pinwright.serving.launch import launch_of


def validate(
    machine: Machine, request: Request, path: Path | None, required: tuple[str, ...], progress: Progress
) -> list[Outcome]:
    """A file may hold several configs."""
    if path and not path.exists() and str(path) in profile_names():
        return [_validate(machine, request.with_flags({"name": str(path)}), None, required, progress)]
    try:
        found = adopt.read(path, machine, request) if path else []
    except Failed as error:
        return [
            Outcome(
                str(path), error=error, checks=checks.completed([Check("config", "failed", str(error))], "bad input")
            )
        ]
    if not found:
        return [_validate(machine, request, None, required, progress)]
    outcomes = [_validate(machine, request, each, required, progress) for each in found]
    for outcome, each in zip(outcomes, found, strict=False):
        outcome.name = f"{path}: {each.label}" if len(found) > 1 else str(path)
        outcome.notes += adopt.not_taken_over(each)
    return outcomes


def _validate(
    machine: Machine, request: Request, found: Found | None, required: tuple[str, ...], progress: Progress
) -> Outcome:
    """Without a config from a file: the request, where this run gives one, and else the profile as it stands."""
    is_request = request.from_files or any(key != "name" and not key.startswith("validation.") for key in request.flags)
    name = request.name or ("default" if is_request or found else default_name())
    outcome = Outcome(request.from_files[-1].source if request.from_files else name, name)
    try:
        if found:
            # A config file is only read, unless a check that runs it is required.
            may_run = not machine.file and bool(set(required) - {"config"})
            request = Profile(name, blank=True).filed(request)
            intent = observe.as_it_stands(machine, request, State(engine=found.template.name), found.config)
            _measure(planned(replace(intent, may_run=may_run)), outcome, progress)
        elif is_request:
            profile = Profile(name, blank=bool(request.from_files))
            if profile.record and not machine.file:
                running.require_stopped(name)
            _measure(propose(machine, request, profile), outcome, progress)
        else:
            _profile(machine, request, Profile.existing(name), outcome, progress)
    except Exception as error:
        outcome.fail(error)
        if not outcome.checks or isinstance(error, Unmet):
            outcome.checks = [Check("config", "failed", str(outcome.error).splitlines()[0])]
    outcome.complete(machine, "a config file is only read; --require runs this check")
    return outcome


def _measure(plan: Plan, outcome: Outcome, progress: Progress) -> None:
    if plan.intent.may_run:
        with outcome.following(loop := Loop(plan, progress)):
            loop.run()
        return
    outcome.plan, outcome.checks = plan, [config_check.check(plan, ask_binary=False)]
    if plan.machine.file and outcome.verdict != "failed" and not plan.footprint.unsized:
        outcome.checks += pins.predict(plan)


def _profile(machine: Machine, request: Request, profile: Profile, outcome: Outcome, progress: Progress) -> None:
    record, config = profile.contents()
    outcome.plan = plan = planned(observe.as_it_stands(machine, profile.filed(request), record.state, config))
    outcome.config_path, outcome.notes = profile.config_path, members.drift(profile.name, record.state)
    if machine.file:
        return _measure(plan, outcome, progress)
    with running.reserved(profile.name):
        outcome.checks = [config_check.check(plan, ask_binary=False)]
        running.require_stopped(profile.name)
        try:
            _measure(_with_sound_files(plan, profile, progress), outcome, progress)
        except Failed as error:
            if error.cause == "busy":
                raise
            outcome.fail(error)
            outcome.checks = [Check("config", "failed", str(error))]
    if outcome.verdict in ("passed", "degraded", "failed"):
        # The verdict stands even where the home is read-only or the profile changed meanwhile.
        with contextlib.suppress(OSError, Failed), transaction.exclusive("validate", progress):
            last = validation_of(plan, checks.completed(outcome.checks, "an earlier step failed"), outcome.verdict)
            profile.commit(
                {}, record.model_copy(update={"state": record.state.model_copy(update={"validation": last})})
            )
    return None


def _with_sound_files(plan: Plan, profile: Profile, progress: Progress) -> Plan:
    """Zeroed weights can load and even count, so only a checksum tells."""
    require_unmoved(plan.build, profile)
    if download := plan.model.download:
        for file in download.files:
            if (path := store.folder_of(download) / file.name).exists() and not store.is_sound(
                download, file, progress
            ):
                message = f"{path} is damaged: its SHA-256 checksum is not the one that it was installed with."
                raise Failed("damaged_model", message, profile.setup_command)
        plan = replace(
            plan, model=replace(plan.model, ready=not store.missing(download))
        )  # it may only have been touched
    absent = [path for path in launch_of(plan.engine, plan.config).needs if not os.path.exists(path)]
    if profile.has_run and (missing := plan.engine.needs(plan).missing or absent):
        raise Failed("not_installed", f"Missing: {', and '.join(missing)}.", profile.setup_command)
    return plan
