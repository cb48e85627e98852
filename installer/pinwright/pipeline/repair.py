"""The repair loop: downloads what a plan needs, runs the checks, and plans again with what they measure."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinwright.checks import engine_decode, pins, suite
from pinwright.checks.check import Check, verdict_of
from pinwright.checks.config import check_config, newly_refused
from pinwright.config.merge import hand_edits
from pinwright.engines.build import Unusable
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, Unmet, errors_in
from pinwright.explain.causes import advised
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine
from pinwright.machine.stored import store_ceilings
from pinwright.pipeline.proposal import propose
from pinwright.planning import capacity
from pinwright.profiles.profile import Profile
from pinwright.request.mode import SETUP
from pinwright.request.request import Request
from pinwright.store import listed
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest
from pinwright.system.units import size

MOST_REPAIRS = 7  # of each kind
# Returns whether it has made a new plan, never whether it passed. A failure is raised, or stored in `Attempt.checks`.
Step = Callable[[], bool]


@dataclass
class Attempt:
    """A plan on its way through the downloads and the checks. Each repair replaces `plan`."""

    plan: Plan
    request: Request
    profile: Profile
    progress: Progress
    checks: dict[str, Check] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)
    _checked: dict[str, str] = field(default_factory=dict)  # by check, a digest of the plan that it last ran on

    def run(self) -> None:
        """Runs every step. The pins are rehearsed before anything large is downloaded."""
        self._repeat([self._check_config, self._check_pins, *self._downloads, self._check_engine])

    def download(self) -> None:
        """Runs only the steps that download, which can happen while the profile's server is still running."""
        self._repeat([self._check_config, *self._downloads])

    @property
    def _downloads(self) -> list[Step]:
        return [self._download_build, self._measure_memory, self._download_model, self._check_listed_files]

    def _repeat(self, steps: list[Step]) -> None:
        """Runs the steps until a check fails, and from the start after a new plan. One that is done does nothing."""
        for step in steps:
            if step():
                return self._repeat(steps)
            if verdict_of(list(self.checks.values())) == "failed":
                break
        return None

    def plan_again(self, machine: Machine | None = None, **measured: Any) -> bool:
        """Makes a new plan that allows for these fields of `Measured`."""
        known = replace(self.plan.intent.measured, **measured)
        self.plan = propose(SETUP, machine or self.plan.machine, self.request, self.profile, known)
        return True

    def _repair(self, check: Check) -> bool:
        """Plans again with what a check asks for, and tells the user what that has changed."""
        before = self.plan
        try:
            self.plan_again(**check.repair)
            errors = errors_in(capacity.findings(self.plan))
            if errors and check.status == "failed":
                raise Unmet.of([advised(error, before.machine, before.build.engine) for error in errors])
        except Unmet as refusal:
            refusal.findings[1:1] = check.findings
            raise
        if changes := hand_edits(before.config, self.plan.config, before.template):
            message = f"Planned again, because {check.detail}. The changes: {'; '.join(map(str, changes))}."
            pinned = self.plan.footprint.pinned
            if before.footprint.pinned != pinned:
                message += f" Pinned RAM goes from {size(before.footprint.pinned)} to {size(pinned)}."
            cause = check.findings[0].cause if check.findings else "pin_ceiling"
            self.notes.append(Finding(cause, "warning", message))
            self.progress.say(f"Planning again, because {check.detail}.")
            self.checks.clear()
            self._checked.clear()
        return True

    def _may_repair(self, kind: str) -> bool:
        """Counts a repair of this kind, and returns whether it is within the limit."""
        self._counts[kind] += 1
        return self._counts[kind] <= MOST_REPAIRS

    def _is_new_to(self, check: str) -> bool:
        """Whether the plan differs from the one that this check last ran on."""
        kinds_of_pin = [(pin.name, pin.count, pin.methods) for pin in self.plan.footprint.pins]
        now = digest([self.plan.config["exe"], self.plan.config["args"], self.plan.config.get("env"), kinds_of_pin])
        is_new = self._checked.get(check) != now
        self._checked[check] = now
        return is_new

    def _keep_measurements(self, machine: Machine) -> None:
        store_ceilings(machine)
        self.plan = self.plan.with_intent(machine=machine)

    def _check_config(self) -> bool:
        """Checks the config, or plans again without the flags that the build refuses. Returns whether it planned."""
        if refused := newly_refused(self.plan):
            return self.plan_again(refused_flags={**self.plan.intent.measured.refused_flags, **refused})
        self.checks["config"] = check_config(self.plan, ask_binary=True)
        return False

    def _check_pins(self) -> bool:
        """Rehearses the pins. Returns whether a refusal has led to a new plan."""
        if not self._is_new_to("pins"):
            return False
        suite.require_free_memory(self.plan.machine, self.plan.footprint)
        self.checks |= {check.name: check for check in pins.check(self.plan, self.progress)}
        result = self.checks["pins"]
        if result.refused or result.held:
            self._keep_measurements(ceilings.learn(self.plan.machine, result.refused, result.held))
        return bool(result.refused) and self._may_repair("pins") and self._repair(result)

    def _download_build(self) -> bool:
        """Installs the build. If it turns out to be unusable, the next plan skips its source."""
        build = self.plan.build
        measured = self.plan.intent.measured
        download = self.plan.needs.download_build
        if not download or build.source in measured.installed_from:
            return False
        try:
            with self._starter_meanwhile():
                download(self.progress)
        except Unusable as error:
            self.progress.say(f"Skipping {build.source}: {error}.")
            return self.plan_again(skipped_sources={**measured.skipped_sources, build.source: str(error)})
        self.notes += build.findings
        # The next plan can ask the build itself.
        return self.plan_again(installed_from=measured.installed_from | {build.source})

    @contextlib.contextmanager
    def _starter_meanwhile(self) -> Iterator[None]:
        """Downloads the starter during the block. Any other model waits until the build has said that it fits."""
        download = self.plan.needs.download_model
        if not download or self.plan.model.id != self.plan.template.starter:
            yield
            return
        downloading = ThreadPoolExecutor(1).submit(download, self.progress)
        try:
            yield
        except Exception:
            wait([downloading])  # an interrupt does not wait
            raise
        downloading.result()

    def _measure_memory(self) -> bool:
        """Asks the engine for its own sizing. Returns whether that has led to a new plan."""
        if self.plan.footprint.sized_by == "engine":
            return False
        sizing = self.plan.engine.measure_memory(self.plan.facts, self.plan.config)
        return bool(sizing) and self._may_repair("memory") and self.plan_again(sizing=sizing)

    def _download_model(self) -> bool:
        """Downloads the model if it is missing. Returns whether that has led to a new plan."""
        needs = self.plan.needs
        model = self.plan.model
        if needs.download_model and not self._counts[f"download {model.path}"]:
            self._counts[f"download {model.path}"] += 1
            needs.download_model(self.progress)
            self.notes += [finding for finding in model.findings if finding.cause == "no_digest"]
            return self.plan_again()
        if needs.missing:
            raise Failed("install_failed", f"After the install, this is still missing: {', and '.join(needs.missing)}.")
        return False

    def _check_listed_files(self) -> bool:
        """Raises if an installed file differs from what the request lists. Returns False, as it never plans again.

        The files may have been here before, or come from another installer.
        """
        plan = self.plan
        if plan.intent.changed & {"engine.files", "model.files"} and self._is_new_to("files"):
            listed.require_installed(plan.settings, Path(plan.build.root), plan.model.download, self.progress)
        return False

    def _check_engine(self) -> bool:
        """Runs the checks that need the running engine, and makes the first repair that one of them asks for."""
        if not self._is_new_to("engine-decode"):
            return False
        results = engine_decode.check(self.plan, self.progress)
        self.checks |= {check.name: check for check in results}
        machine = self.plan.machine
        if results[0].speeds:
            self._keep_measurements(machine.model_copy(update={"speeds": {**machine.speeds, **results[0].speeds}}))
        measured = self.plan.intent.measured
        for check in results:
            is_untried = replace(measured, **check.repair) != measured
            if is_untried and self._is_worth_repairing(check) and self._may_repair(check.name):
                return self._repair(check)
        return False

    def _is_worth_repairing(self, check: Check) -> bool:
        """Whether to make a check's repair. A degraded plan that runs is never given up for one that does not fit."""
        if check.status == "failed":
            return True
        known = replace(self.plan.intent.measured, **check.repair)
        try:
            repaired = propose(SETUP, self.plan.machine, self.request, self.profile, known)
            return not errors_in(capacity.findings(repaired))
        except Unmet:
            return False
