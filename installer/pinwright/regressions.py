"""Compares a new build, or a new upload of a model, with the one that a profile has been running."""

import contextlib
from dataclasses import replace

from pinwright import observe, versions
from pinwright.checks import benchmark
from pinwright.checks.check import Check
from pinwright.config.flags import Flags
from pinwright.config.merge import with_items
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, hint
from pinwright.progress import Progress
from pinwright.propose import as_options, planned
from pinwright.request.request import Request


def is_new_upload(plan: Plan) -> bool:
    """Whether the plan takes the profile's model, under the same name, from another commit."""
    old, new = plan.facts.intent.previous.download, plan.model.download
    return bool(old and new and (old.repo, old.files[0].name) == (new.repo, new.files[0].name) and old != new)


def judge(plan: Plan, checks: list[Check], request: Request, progress: Progress) -> tuple[Plan | None, list[Finding]]:
    """Returns the old plan if that is to stay. What is worse goes ahead only if the user named that very build."""
    allowed, intent, old = plan.settings["validation.max_slowdown"], plan.facts.intent, _old_plan(plan)
    if not old:
        return None, []
    is_same_build = old.config["exe"] == plan.config["exe"]
    new_name = "The new upload" if is_same_build else f"{plan.build} from {plan.build.source}"
    if losses := _losses(plan, checks):
        cause, words = "update_worse", " ".join(losses)
    elif allowed < 1 and (speeds := benchmark.slowdown(_untuned(old, plan), plan, allowed, progress)):
        cause = "update_slower"
        words = (
            f"{new_name} {speeds[1]}, where {'the old one' if is_same_build else old.build} {speeds[0]}. That loses "
            "more than validation.max_slowdown allows."
        )
    else:
        return None, []
    if is_same_build:
        goes_ahead, insisting = not request.update or bool(intent.export), {}
    else:
        is_named = versions.exact(intent.settings["engine.version"]) or "engine.backend" in intent.changed
        goes_ahead = bool(is_named) or not plan.build.managed or not request.update
        insisting = {"engine.version": plan.build.version}
    if goes_ahead:
        back = hint("To go back", "rollback", intent.name)
        return None, [Finding(cause.removeprefix("update_"), "warning", words, back)]
    given = {key: value for key, value in request.flags.items() if key != "name" and "api_key" not in key}
    anyway = hint(
        "To take it anyway", "setup", "--yes" if is_same_build else "--update", *as_options(given | insisting)
    )
    held = Finding(cause, "warning", f"{words} So the profile stays as it was.", anyway)
    return replace(old, state=intent.previous), [held]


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


def _losses(plan: Plan, checks: list[Check]) -> list[str]:
    """What worked for coding agents with the old build, and does not with the new one."""
    last = plan.facts.intent.previous.validation
    passed = {check["name"] for check in (last.checks if last else ()) if check["status"] == "passed"}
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
