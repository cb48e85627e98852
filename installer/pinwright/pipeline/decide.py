"""The one decision of `setup`, an update and `tune`: commit the new plan, keep the old one, or fail.

To add a reason for rejecting an update, write a function like `_slower`, and list it in `REGRESSIONS`.
"""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pinwright.checks import benchmark, divergence, long_context
from pinwright.checks.check import Check, verdict_of
from pinwright.config.flags import Flags
from pinwright.config.merge import with_items
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, Hint, hint
from pinwright.pipeline import observe
from pinwright.pipeline.plan import planned
from pinwright.system import versions
from pinwright.system.progress import Progress

# An update that degrades one of these is rejected as a slower one is: the old plan stays, and that is no failure.
REJECTING_CHECKS = {"prompt-cache", long_context.NAME}
SETTINGS_THAT_ALTER_RESULTS = ("model.lora", "memory.kv_type", "extra.")


class Commit(NamedTuple):
    findings: list[Finding]


class Keep(NamedTuple):
    """The new plan works, but the old one is better."""

    findings: list[Finding]
    old: Plan


class Fail(NamedTuple):
    findings: list[Finding]
    error: Failed | None = None  # without one, the checks themselves say why


def decide(
    old: Plan | None, new: Plan, checks: list[Check], progress: Progress, strict: bool = False
) -> Commit | Keep | Fail:
    """Judges a new plan by its `checks`, and against the `old` plan if there is one that should do the same work.

    With `strict`, a degraded result fails.
    """
    if _is_update(new) and _is_newly_degraded(new, checks):
        message = "The new set-up is degraded where the old one passed, so the old one stays as it was."
        return Fail([], Failed("update_degraded", message))
    verdict = verdict_of(checks)
    if verdict == "failed" or (strict and verdict == "degraded"):
        return Fail([])
    if not old:
        return Commit([])
    comparison = Comparison(old, new, checks, progress)
    for cause, find in REGRESSIONS.items():
        words = find(comparison)
        if not words:
            continue
        if _is_our_choice(comparison):
            message = f"{words} So the profile stays as it was."
            rejection = Finding(f"update_{cause}", "warning", message, _take_anyway(comparison))
            return Keep([rejection], replace(old, state=new.intent.previous))
        return Commit([Finding(cause, "warning", words, hint("To go back", "rollback")), *comparison.notes])
    return Commit(comparison.notes)


def plan_to_beat(new: Plan) -> Plan | None:
    """Returns the profile as it stands, if it has run the same model on another build or from another upload."""
    intent = new.intent
    if not intent.previous.validation or intent.previous.model_id != new.state.model_id or not intent.on_disk:
        return None
    if intent.on_disk["exe"] == new.config["exe"] and not _is_new_upload(new):
        return None
    with contextlib.suppress(Failed):
        old = planned(observe.as_it_stands(new.machine, intent.request, intent.previous, intent.on_disk))
        if old.build.ready and old.model.ready and not old.build.moved:
            return old
    return None


def _is_update(plan: Plan) -> bool:
    return plan.intent.request.update or plan.intent.previous.version != plan.build.version or _is_new_upload(plan)


def _is_new_upload(plan: Plan) -> bool:
    """Whether the plan takes the profile's model, under the same name, from another commit."""
    old = plan.intent.previous.download
    new = plan.model.download
    return bool(old and new and old != new and (old.repo, old.files[0].name) == (new.repo, new.files[0].name))


def _passed_before(plan: Plan) -> dict[str, dict[str, Any]]:
    """Returns, by name, what each check that passed in the last validation measured."""
    last = plan.intent.previous.validation
    checks = last.checks if last else ()
    return {check["name"]: check.get("measured", {}) for check in checks if check["status"] == "passed"}


def _is_newly_degraded(plan: Plan, checks: list[Check]) -> bool:
    """Whether a check is degraded that was not so in the last validation."""
    degraded = {check.name for check in checks if check.status == "degraded"} - REJECTING_CHECKS
    last = plan.intent.previous.validation
    if last and last.verdict == "passed":
        return bool(degraded)
    return bool(degraded & _passed_before(plan).keys())


@dataclass(frozen=True)
class Comparison:
    old: Plan
    new: Plan
    checks: list[Check]  # of the new plan
    progress: Progress
    notes: list[Finding] = field(default_factory=list)  # what could not be compared

    @property
    def is_same_build(self) -> bool:
        return bool(self.old.config["exe"] == self.new.config["exe"])

    def not_compared(self, why: str) -> None:
        message = f"The old and the new results were not compared, because {why}."
        self.notes.append(Finding("not_compared", "info", message))


def _worse(comparison: Comparison) -> str | None:
    """Says what worked with the old plan, and does not with the new one."""
    losses = []
    for check in comparison.checks:
        losses += [finding.message for finding in check.findings if finding.cause == "client_broken"]
        before = _passed_before(comparison.new).get(check.name)
        if check.status != "degraded" or check.name not in REJECTING_CHECKS or before is None:
            continue
        if not long_context.is_beyond_the_model(check, before):
            losses.append(f"With {comparison.new.build}, {check.detail}.")
    return " ".join(losses)


def _different(comparison: Comparison) -> str | None:
    """Says how far the new plan's probabilities are from the old one's, if healthy builds never differ so much."""
    old = comparison.old
    new = comparison.new

    if not divergence.is_measurable(new) or old.model.path != new.model.path:
        return None
    altering = [key for key in new.intent.changed if key.startswith(SETTINGS_THAT_ALTER_RESULTS)]
    if altering:
        comparison.not_compared(f"you changed {min(altering)}")
        return None
    depths = divergence.depths_for(old, new)
    before = divergence.sample(old, depths, comparison.progress)
    if len(before) < divergence.SAMPLES:
        comparison.not_compared(f"{old.build} gave no probabilities")
        return None
    after = divergence.sample(new, depths, comparison.progress)
    if not after:
        comparison.not_compared(f"{new.build} gave no probabilities")
        return None
    subject = "The new config" if comparison.is_same_build else str(new.build)
    if len(after) < len(before):
        return f"{subject} stopped answering at {before[len(after)]['reply']['tokens_evaluated']} tokens."
    found = divergence.between(before, after)
    if all(each.mean_kl <= divergence.LIMIT for each in found):
        return None
    figures = ", ".join(f"{each.mean_kl:.3f} at {each.tokens} tokens" for each in found)
    return (
        f"{subject} computes other results than before, so one of the two is likely faulty. The mean KL "
        f"divergence is {figures}, where healthy builds stay under {divergence.LIMIT}."
    )


def _slower(comparison: Comparison) -> str | None:
    """Says how much slower the new build or upload is, if that is more than the user allows."""
    old = comparison.old
    new = comparison.new
    allowed = new.settings["validation.max_slowdown"]
    if allowed >= 1 or (comparison.is_same_build and not _is_new_upload(new)):
        return None
    speeds = benchmark.slowdown(_untuned(old, new), new, allowed, comparison.progress)
    if not speeds:
        return None
    old_speeds, new_speeds = speeds
    if comparison.is_same_build:
        said = f"The new upload {new_speeds}, where the old one {old_speeds}."
    else:
        said = f"{new.build} from {new.build.source} {new_speeds}, where {old.build} {old_speeds}."
    return f"{said} That loses more than validation.max_slowdown allows."


def _untuned(old: Plan, new: Plan) -> Plan:
    """Gives the old build the new plan's values for the tuned flags, so that only the builds are compared."""
    tuned = old.intent.previous.tuning
    names = [flag.name for flag in Flags.parse(tuned.args if tuned else [], old.template)]
    return replace(old, config=with_items(old.config, names, new.config, old.template))


# By cause, the cheapest first. Each says in words how the new plan is worse, or says nothing.
REGRESSIONS = {"worse": _worse, "different": _different, "slower": _slower}


def _is_our_choice(comparison: Comparison) -> bool:
    """Whether Pinwright chose the change. What the user has named goes ahead, with a warning."""
    new = comparison.new
    if new.mode.keeps_config:  # a config that `tune` has made
        return True
    if not new.intent.request.update or new.intent.changed & {"engine.files", "model.files"}:
        return False
    is_named = versions.exact(new.intent.settings["engine.version"]) or "engine.backend" in new.intent.changed
    return comparison.is_same_build or (new.build.managed and not is_named)


def _take_anyway(comparison: Comparison) -> Hint:
    if comparison.is_same_build:
        return hint("To take it anyway", "setup", "--yes")
    words = "To take it anyway, and stay on it until you unset engine.version"
    return hint(words, "setup", "--update", "--set", f"engine.version={comparison.new.build.version}")
