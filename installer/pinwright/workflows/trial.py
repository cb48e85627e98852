"""Tries a proposal for real, and repairs it where the driver or the engine refuses its pins."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pinwright.config.flags import Flags
from pinwright.config.merge import hand_edits
from pinwright.engines.base import Plan
from pinwright.errors import Failed, Finding, Unmet
from pinwright.machine import ceilings, detect
from pinwright.machine.stored import store_ceilings
from pinwright.measure import config_check, decode, rehearsal
from pinwright.measure.checks import Check
from pinwright.progress import Progress
from pinwright.units import GIB, size
from pinwright.workflows import fit
from pinwright.workflows.nearest import propose_or_retreat
from pinwright.workflows.order import Order
from pinwright.workflows.outcome import Outcome
from pinwright.workflows.planning import Lessons, Proposal

MOST_REPAIRS = 3
RETREAT = 0.6  # an engine's refusal does not say how much held, so the next try pins this share


def fetch_missing(plan: Plan, progress: Progress) -> bool:
    """Runs the engine's steps side by side. One that fails does not cost the other its download."""
    steps, errors = plan.engine.fetchers(plan, progress), list[Exception]()

    def run(step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(step,), daemon=True) for step in steps[1:]]
    for thread in threads:
        thread.start()
    for step in steps[:1]:
        run(step)
    for thread in threads:
        while thread.is_alive():
            thread.join(0.2)  # briefly, or Ctrl-C would not get through on Windows
    if errors:
        raise errors[0]
    return bool(steps)


@dataclass
class Trial:
    order: Order
    proposal: Proposal
    outcome: Outcome
    progress: Progress
    lessons: Lessons = field(default_factory=Lessons)

    @property
    def plan(self) -> Plan:
        return self.proposal.plan

    def _replan(self) -> None:
        self.proposal = propose_or_retreat(self.order, self.proposal.profile, True, self.lessons)
        self.outcome.plan = self.plan

    def look_again(self) -> None:
        self.order = replace(self.order, machine=detect.detect())
        self._replan()

    def fetch(self) -> None:
        if not fetch_missing(self.plan, self.progress):
            return
        self._replan()  # now from the real files
        if missing := self.plan.engine.missing(self.plan):
            raise Failed("install_failed", f"After the install, this is still missing: {', and '.join(missing)}.")

    def run(self) -> None:
        for repairs_left in range(MOST_REPAIRS, -1, -1):
            last = self._attempt(repairs_left > 0)
            if not last:
                return
            self.progress.say(f"Planning again, because {last.detail}.")

    def _attempt(self, may_repair: bool) -> Check | None:
        """Returns the check whose refusal led to a new plan, if one did."""
        outcome = self.outcome
        outcome.checks = [self._config()]
        if outcome.verdict == "failed":
            return None
        rehearsal.require_room(self.plan)
        outcome.checks += rehearsal.check(self.plan, self.progress)
        pins = outcome.checks[1]
        if pins.refused or pins.held:
            self.order = replace(self.order, machine=ceilings.learn(self.order.machine, pins.refused, pins.held))
            store_ceilings(self.order.machine)
        if pins.refused and may_repair and self._repaired(pins):
            return pins
        if outcome.verdict == "failed":
            return None
        self.fetch()
        outcome.checks[0] = self._config()
        if outcome.verdict == "failed":
            return None
        outcome.checks.append(served := decode.check(self.plan, self.progress))
        if served.engine_refused_pins and may_repair and self.plan.footprint.pinned:
            self.lessons = replace(self.lessons, pin_limit_gib=round(RETREAT * self.plan.footprint.pinned / GIB, 6))
            if self._repaired(served):
                return served
        return None

    def _config(self) -> Check:
        """A hand-added flag that the old binary took and the new one refuses is parked. Any other refusal fails."""
        engine, previous, old = self.plan.engine, self.proposal.previous, self.proposal.profile.config
        upgraded = previous and old and previous.version != self.plan.install.version and self.plan.install.ready
        while upgraded and old and (refusal := engine.refusal(self.plan.config)):
            flag = next(iter(Flags.parse([refusal[0]], engine.template)))
            took_it = (
                os.path.exists(old["exe"])
                and flag.name in Flags.parse(old["args"], engine.template)
                and not engine.refusal(old)
            )
            if flag.name in self.lessons.refused_flags or not (
                took_it or any(refusal[0] in p.words for p in (previous.parked if previous else ()))
            ):
                break
            self.lessons = replace(self.lessons, refused_flags={**self.lessons.refused_flags, flag.name: refusal[1]})
            self._replan()
        return config_check.check(self.plan, ask_binary=True)

    def _repaired(self, check: Check) -> bool:
        before = self.plan
        try:
            self._replan()
            if check.status == "failed" and (errors := [f for f in fit.findings(self.plan) if f.severity == "error"]):
                raise Unmet.of(errors)
        except Unmet as refusal:
            refusal.findings[1:1] = check.findings
            raise
        changes = hand_edits(before.config, self.plan.config, before.engine.template)
        if changes:
            given_up = "; ".join(
                f"{c.item}={c.after}" if c.after and not c.item.startswith("-") else c.after or f"no {c.item}"
                for c in changes
            )
            cause = check.findings[0].cause if check.findings else "pin_ceiling"
            message = (
                f"Repaired, because {check.detail}. Pinned RAM goes from {size(before.footprint.pinned)} to "
                f"{size(self.plan.footprint.pinned)}, with: {given_up}."
            )
            self.outcome.notes.append(Finding(cause, "warning", message))
        return bool(changes)
