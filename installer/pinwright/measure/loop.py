"""The one loop: ask the real thing, hand what was learnt to the planner, and ask again."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from pinwright.builds.build import Unusable
from pinwright.config.flags import Flags, flags_of
from pinwright.config.merge import hand_edits
from pinwright.diagnosis.causes import advised
from pinwright.engines.interface import Plan
from pinwright.engines.values import Measured
from pinwright.errors import Failed, Finding, Unmet
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine
from pinwright.machine.holders import holders
from pinwright.machine.stored import store_ceilings
from pinwright.measure import config_check, decode, pins
from pinwright.measure.checks import Check
from pinwright.planning import capacity
from pinwright.progress import Progress
from pinwright.propose import sized
from pinwright.serving.launch import launch_of
from pinwright.units import GIB, size

MOST_ROUNDS = 8
RETREAT = 0.6  # an engine's refusal does not say how much held, so the next try pins this share


@dataclass
class Loop:
    """Without `replan` it only judges: nothing is fetched, stored or repaired."""

    plan: Plan
    progress: Progress
    replan: Callable[[Machine, Measured], Plan] | None = None
    checks: dict[str, Check] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)
    _rounds: int = 0

    @property
    def failed(self) -> bool:
        return any(check.status == "failed" for check in self.checks.values())

    def run(self) -> None:
        """Each step returns whether it led to another plan, which is then tried from the start."""
        while self._rounds < MOST_ROUNDS:
            self._rounds += 1
            self.checks = {}
            steps = (
                self._config,
                self._pins,
                self._fetch_build,
                self._config,
                self._size,
                self._fetch_model,
                self._config,
                self._size,
                self._decode,
            )
            if not any(step() for step in steps if not self.failed):
                return

    def learn(self, machine: Machine | None = None, **learnt: Any) -> None:
        assert self.replan
        self.plan = self.replan(machine or self.plan.machine, replace(self.plan.intent.measured, **learnt))

    @property
    def _may_repair(self) -> bool:
        return self.replan is not None and self._rounds < MOST_ROUNDS

    def _config(self) -> bool:
        while self.replan and (refused := _newly_refused(self.plan)):
            self.learn(refused_flags={**self.plan.intent.measured.refused_flags, **refused})
        self.checks["config"] = config_check.check(self.plan, ask_binary=True)
        return False

    def _size(self) -> bool:
        before = self.plan
        for _ in range(MOST_ROUNDS):
            if self.plan.footprint.sized_by == "engine" or not (answer := self.plan.engine.size(self.plan)):
                break
            if self.replan:
                self.learn(sizing=answer)
            else:
                self.plan = sized(self.plan, answer)
        if self.plan.config != before.config:
            self.progress.say("Planning again, because the engine sizes this model larger than the formula did.")
            return self._may_repair
        if self.plan is not before:
            self._config()
        return False

    def _pins(self) -> bool:
        if self.replan or not pins.why_not(self.plan) or not self.plan.engine.needs(self.plan).missing:
            require_room(self.plan)
        self.checks |= {check.name: check for check in pins.check(self.plan, self.progress)}
        result = self.checks["pins"]
        if not self.replan or not (result.refused or result.held):
            return False
        machine = ceilings.learn(self.plan.machine, result.refused, result.held)
        store_ceilings(machine)
        self.plan = replace(self.plan, intent=replace(self.plan.intent, machine=machine))
        return bool(result.refused) and self._may_repair and self._repaired(result)

    def fetch(self) -> bool:
        return self._fetch_build() | self._size() | self._fetch_model()

    def _fetch_build(self) -> bool:
        before = self.plan
        while self.replan and (fetch := self.plan.engine.needs(self.plan).fetch_build):
            build, notes = self.plan.build, self.plan.build.findings
            if build.source in self.plan.intent.measured.fetched:
                break
            try:
                fetch(self.progress)
            except Unusable as error:
                self.progress.say(f"Passing over {build.source}: {error}.")
                self.learn(passed_over={**self.plan.intent.measured.passed_over, build.source: str(error)})
                continue
            self.learn(fetched=self.plan.intent.measured.fetched | {build.source})  # now the build itself can be asked
            self.notes += notes
        return self.plan.footprint.pins != before.footprint.pins

    def _fetch_model(self) -> bool:
        if self.replan and (fetch := self.plan.engine.needs(self.plan).fetch_model):
            said = self.plan.model.findings
            fetch(self.progress)
            self.learn()
            self.notes += [finding for finding in said if finding.cause == "no_digest"]  # the new plan has no download
        if self.replan and (missing := self.plan.engine.needs(self.plan).missing):
            raise Failed("install_failed", f"After the install, this is still missing: {', and '.join(missing)}.")
        return False

    def _decode(self) -> bool:
        plan = self.plan
        if missing := plan.engine.needs(plan).missing:
            self.checks["engine-decode"] = Check("engine-decode", "skipped", f"not installed: {', and '.join(missing)}")
            return False
        plan.engine.preflight(plan, launch_of(plan.engine, plan.config))
        self.checks |= {check.name: check for check in decode.check(plan, self.progress)}
        result = self.checks["engine-decode"]
        if self.replan and result.speeds:
            machine = plan.machine.model_copy(update={"speeds": plan.machine.speeds | result.speeds})
            store_ceilings(machine)
            self.plan = replace(plan, intent=replace(plan.intent, machine=machine))
        if not (result.engine_refused_pins and plan.footprint.pinned and self._may_repair):
            return False
        return self._repaired(result, pin_limit_gib=round(RETREAT * plan.footprint.pinned / GIB, 6))

    def _repaired(self, check: Check, **learnt: Any) -> bool:
        before = self.plan
        try:
            self.learn(**learnt)
            errors = [finding for finding in capacity.findings(self.plan) if finding.severity == "error"]
            if errors and check.status == "failed":
                raise Unmet.of([advised(error, before.machine, before.build.engine) for error in errors])
        except Unmet as refusal:
            refusal.findings[1:1] = check.findings
            raise
        if not (changes := hand_edits(before.config, self.plan.config, before.engine.template)):
            return False
        message = (
            f"Repaired, because {check.detail}. Pinned RAM goes from {size(before.footprint.pinned)} to "
            f"{size(self.plan.footprint.pinned)}, with: {'; '.join(map(str, changes))}."
        )
        self.notes.append(Finding(check.findings[0].cause if check.findings else "pin_ceiling", "warning", message))
        self.progress.say(f"Planning again, because {check.detail}.")
        return True


def _newly_refused(plan: Plan) -> dict[str, str]:
    """A hand-added flag that the old binary took and the new one refuses is parked. Any other refusal fails."""
    engine, previous, old = plan.engine, plan.intent.previous, plan.intent.on_disk
    upgraded = old and previous.version != plan.build.version and plan.build.ready
    if not (refusal := upgraded and engine.refusal(launch_of(engine, plan.config))):
        return {}
    name = Flags.parse([refusal[0]], engine.template).items[0].name
    took_it = (
        os.path.exists(old["exe"])
        and name in flags_of(old, engine.template)
        and not engine.refusal(launch_of(engine, old))
    )
    was_parked = any(refusal[0] in entry.words for entry in previous.parked)
    return {name: refusal[1]} if (took_it or was_parked) and name not in plan.intent.measured.refused_flags else {}


class Crowded(Failed):
    """Other programs hold memory that the plan needs."""


def require_room(plan: Plan) -> None:
    for gpu, needed, free in capacity.shortages(plan):
        what, who = f"VRAM on the {gpu.name}" if gpu else "RAM", ", ".join(holders(gpu))
        message = f"The plan needs {size(needed)} of {what}, and other programs leave only {size(free)}"
        raise Crowded("busy", f"{message}: {who}." if who else f"{message}.", "Close them and run the command again.")
