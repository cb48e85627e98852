"""Compares a new build, or a new upload of a model, with the one that a profile has been running."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

from pinwright import observe, versions
from pinwright.checks import benchmark
from pinwright.checks.check import Check
from pinwright.config.flags import Flags
from pinwright.config.merge import with_items
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, Hint, hint
from pinwright.progress import Progress
from pinwright.propose import as_options, planned


def is_new_upload(plan: Plan) -> bool:
    """Whether the plan takes the profile's model, under the same name, from another commit."""
    old, new = plan.facts.intent.previous.download, plan.model.download
    return bool(old and new and (old.repo, old.files[0].name) == (new.repo, new.files[0].name) and old != new)


class Comparison(NamedTuple):
    findings: list[Finding]
    kept: Plan | None = None  # the old plan, if the new one is held back


def compare(plan: Plan, checks: list[Check], progress: Progress) -> Comparison:
    if not (old := _old_plan(plan)):
        return Comparison([])
    is_same_build = old.config["exe"] == plan.config["exe"]
    if losses := _losses(plan, checks):
        cause, words = "worse", " ".join(losses)
    elif slowdown := _slowdown(old, plan, is_same_build, progress):
        cause, words = "slower", slowdown
    else:
        return Comparison([])
    intent = plan.facts.intent
    if not _may_be_held_back(plan, is_same_build):
        return Comparison([Finding(cause, "warning", words, hint("To go back", "rollback", intent.name))])
    held = Finding(
        f"update_{cause}", "warning", f"{words} So the profile stays as it was.", _anyway(plan, is_same_build)
    )
    return Comparison([held], replace(old, state=intent.previous))


def _slowdown(old: Plan, new: Plan, is_same_build: bool, progress: Progress) -> str | None:
    allowed = new.settings["validation.max_slowdown"]
    if allowed >= 1 or not (speeds := benchmark.slowdown(_untuned(old, new), new, allowed, progress)):
        return None
    old_speeds, new_speeds = speeds  # in words
    if is_same_build:
        said = f"The new upload {new_speeds}, where the old one {old_speeds}."
    else:
        said = f"{new.build} from {new.build.source} {new_speeds}, where {old.build} {old_speeds}."
    return f"{said} That loses more than validation.max_slowdown allows."


def _may_be_held_back(plan: Plan, is_same_build: bool) -> bool:
    """Only an update is. A build that the user has named, or an export, goes ahead with a warning."""
    intent = plan.facts.intent
    is_named = versions.exact(intent.settings["engine.version"]) or "engine.backend" in intent.changed
    is_our_choice = is_same_build or (plan.build.managed and not is_named)
    return intent.request.update and is_our_choice and not intent.export


def _anyway(plan: Plan, is_same_build: bool) -> Hint:
    request = plan.facts.intent.request
    given = {key: value for key, value in request.flags.items() if key != "name" and "api_key" not in key}
    files = [word for layer in request.from_files for word in ("--from", layer.source)]
    if is_same_build:
        return hint("To take it anyway", "setup", "--yes", *files, *as_options(given))
    words = "To take it anyway, and stay on it until you unset engine.version"
    return hint(words, "setup", "--update", *files, *as_options(given | {"engine.version": plan.build.version}))


def _old_plan(plan: Plan) -> Plan | None:
    """The profile as it stands, if it has run the same model on another build or from another upload."""
    intent, previous = plan.facts.intent, plan.facts.intent.previous
    if not previous.validation or previous.model_id != plan.state.model_id or not intent.on_disk:
        return None
    if intent.on_disk["exe"] == plan.config["exe"] and not is_new_upload(plan):
        return None
    with contextlib.suppress(Failed):
        old = planned(observe.as_it_stands(plan.machine, intent.request, previous, intent.on_disk))
        return old if old.build.ready and old.model.ready and not old.build.moved else None
    return None


def passed_before(plan: Plan) -> set[str]:
    last = plan.facts.intent.previous.validation
    return {check["name"] for check in (last.checks if last else ()) if check["status"] == "passed"}


def _losses(plan: Plan, checks: list[Check]) -> list[str]:
    """What worked for coding agents with the old build, and does not with the new one."""
    passed = passed_before(plan)
    found = [finding.message for check in checks for finding in check.findings if finding.cause == "client_broken"]
    lost = [
        check
        for check in checks
        if check.name == "prompt-cache" and check.status == "degraded" and check.name in passed
    ]
    return found + [f"With {plan.build}, {check.detail}." for check in lost]


def _untuned(old: Plan, new: Plan) -> Plan:
    """Gives the old build the new plan's values for the tuned flags, so that only the builds are compared."""
    tuned = old.facts.intent.previous.tuning
    names = [flag.name for flag in Flags.parse(tuned.args if tuned else [], old.template)]
    return replace(old, config=with_items(old.config, names, new.config, old.template))
