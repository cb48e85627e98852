"""`validate`: a profile, a request or a config file. It installs nothing and repairs nothing."""

import contextlib
from dataclasses import replace
from pathlib import Path

from pinwright.engines.base import Plan
from pinwright.errors import Failed, Finding, Unmet
from pinwright.measure import checks, config_check, decode, rehearsal
from pinwright.measure.checks import Check
from pinwright.models import store
from pinwright.profiles import running, transaction
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.workflows import adopt
from pinwright.workflows.nearest import propose_or_retreat
from pinwright.workflows.order import Order
from pinwright.workflows.outcome import Outcome, validation_of
from pinwright.workflows.planning import inspect
from pinwright.workflows.start import stored_plan


def validate(order: Order, path: Path | None, required: tuple[str, ...], progress: Progress) -> Outcome:
    """Without a path: the request, where this run gives one, and else the profile as it stands."""
    name = order.name or "default"
    outcome, why = (
        Outcome(str(path or (order.from_files[-1].source if order.from_files else name))),
        "an earlier check failed",
    )
    try:
        is_request = not path and bool(
            order.from_files or [key for key in order.flags if key != "name" and not key.startswith("validation.")]
        )
        profile = (
            Profile(name, blank=True)
            if path or order.from_files
            else Profile(name)
            if is_request
            else Profile.existing(name)
        )
        # A config file is only read, unless a check that runs it is required.
        may_run = not order.machine.file and (not path or bool(set(required) - {"config"}))
        if path:
            outcome.plan = inspect(order, profile, *adopt.read(path, order), may_run)
        else:
            outcome.plan = propose_or_retreat(order, profile).plan if is_request else stored_plan(order, profile)
            outcome.config_path = None if is_request else profile.config_path
        if (
            may_run and profile.record and not is_request
        ):  # its own model is in use, and a measured refusal is worth more
            outcome.plan = replace(
                outcome.plan,
                findings=[
                    f._replace(severity="warning") if f.severity == "error" else f for f in outcome.plan.findings
                ],
            )
        outcome.checks = [config_check.check(outcome.plan, may_run)]
        if outcome.verdict != "failed":
            why = _run(outcome, outcome.plan, profile, progress) if may_run else _predict(outcome, outcome.plan)
        if (
            may_run
            and profile.record
            and not is_request
            and outcome.verdict in ("passed", "degraded")
            and len(outcome.checks) == len(checks.NAMES)
        ):
            _record(profile, outcome, outcome.plan, progress)
    except Exception as error:
        outcome.fail(error)
        why = str(outcome.error).splitlines()[0]
        if not outcome.checks or isinstance(error, Unmet):
            outcome.checks = [Check("config", "failed", why)]
    predicted = order.machine.file and outcome.verdict != "failed"
    outcome.checks = checks.completed(outcome.checks, why, "predicted" if predicted else "skipped")
    return outcome


def _predict(outcome: Outcome, plan: Plan) -> str:
    if not plan.machine.file:
        return "a config file is only read; --require runs this check"
    outcome.checks += [] if plan.footprint.unsized else rehearsal.predict(plan)
    return "nothing is run for a --machine file"


def _run(outcome: Outcome, plan: Plan, profile: Profile, progress: Progress) -> str:
    """Returns why the checks that are left did not run."""
    if profile.record and running.process(profile.name):
        raise Failed(
            "busy",
            f"The profile {profile.name} is running, and a second copy is never loaded beside it.",
            "Stop it first.",
        )
    if damage := _damage(plan, profile, progress):
        outcome.checks[0] = Check("config", "failed", damage.message, findings=[damage])
        return "the model is damaged"
    if plan.model.download:  # a file that was only touched has just been found sound
        plan = replace(plan, model=replace(plan.model, ready=not store.missing(plan.model.download)))
    missing = plan.engine.missing(plan)
    if not missing or not rehearsal.why_not(plan):
        rehearsal.require_room(plan)
    outcome.checks += rehearsal.check(plan, progress)
    if outcome.verdict == "failed":
        return "an earlier check failed"
    if missing and profile.record and profile.record.state.validation and outcome.config_path:
        raise Failed(
            "not_installed",
            f"Missing: {', and '.join(missing)}.",
            profile.setup_command,
        )
    if missing:
        return f"not installed: {', and '.join(missing)}"
    plan.engine.preflight(plan)
    outcome.checks.append(decode.check(plan, progress))
    return ""


def _damage(plan: Plan, profile: Profile, progress: Progress) -> Finding | None:
    """Zeroed weights can load and even count, so only a checksum tells."""
    if download := plan.model.download:
        for file in download.files:
            if (path := store.folder_of(download) / file.name).exists() and not store.is_sound(
                download, file, progress
            ):
                message = f"{path} is damaged: its SHA-256 checksum is not the one that it was installed with."
                return Finding("damaged_model", "error", message, profile.setup_command)
    return None


def _record(profile: Profile, outcome: Outcome, plan: Plan, progress: Progress) -> None:
    """The verdict stands even where the home is read-only or the profile changed meanwhile."""
    with contextlib.suppress(OSError, Failed), transaction.exclusive("validate", progress):
        if record := profile.record:
            state = record.state.model_copy(update={"validation": validation_of(plan, outcome.checks)})
            profile.commit({}, record.model_copy(update={"state": state}))
