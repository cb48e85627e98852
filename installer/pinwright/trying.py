"""Tries a new plan on this machine: downloads what it needs, runs the checks, and plans again with what they find."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pinwright.checks import engine_decode, pins, suite
from pinwright.checks.check import Check, verdict_of
from pinwright.checks.config import check_config, newly_refused
from pinwright.config.merge import hand_edits
from pinwright.engines.build import Unusable
from pinwright.engines.interface import Plan
from pinwright.engines.values import Measured
from pinwright.errors import Failed, Finding, Unmet, errors_in
from pinwright.explain.causes import advised
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine
from pinwright.machine.stored import store_ceilings
from pinwright.planning import capacity
from pinwright.progress import Progress
from pinwright.store import listed, models
from pinwright.texts import digest
from pinwright.units import GIB, size

MOST_REPAIRS = 7  # of each kind: for a refused pin, and for a model that is larger than the formula said
NO_KERNELS = ("driver_too_old", "wrong_architecture")
SMALLER_PIN_SHARE = 0.6  # an engine's refusal does not say how much would fit, so the next plan pins this share


class Lesson(NamedTuple):
    """Something that a step found out, and that the next plan must allow for."""

    machine: Machine
    measured: Measured
    failed_check: Check | None = None  # the one that the next plan should repair


Step = Callable[[], Lesson | None]


@dataclass
class Attempt:
    plan: Plan
    replan: Callable[[Machine, Measured], Plan]
    progress: Progress
    checks: dict[str, Check] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)
    _checked: dict[str, str] = field(default_factory=dict)  # by check, a digest of the plan that it last ran on

    def run(self) -> None:
        """The pins are rehearsed before anything large is downloaded."""
        self._repeat([self._check_config, self._check_pins, *self._downloads, self._check_decode])

    def download(self) -> None:
        self._repeat([self._check_config, *self._downloads])

    @property
    def _downloads(self) -> list[Step]:
        return [self._download_build, self._measure_memory, self._download_model, self._check_listed_files]

    def _repeat(self, steps: list[Step]) -> None:
        """Starts again from the first step whenever one has a lesson. A step that is already done does nothing."""
        while lesson := self._first_lesson(steps):
            before = self.plan
            try:
                self.plan = self.replan(lesson.machine, lesson.measured)
                if lesson.failed_check:
                    self._report_repair(before, lesson.failed_check)
            except Unmet as refusal:
                refusal.findings[1:1] = lesson.failed_check.findings if lesson.failed_check else []
                raise

    def _first_lesson(self, steps: list[Step]) -> Lesson | None:
        for step in steps:
            lesson = step()
            if lesson or verdict_of(list(self.checks.values())) == "failed":
                return lesson
        return None

    def _lesson(self, failed_check: Check | None = None, **measured: Any) -> Lesson:
        return Lesson(self.plan.machine, replace(self._measured, **measured), failed_check)

    @property
    def _measured(self) -> Measured:
        return self.plan.facts.intent.measured

    def _may_repair(self, kind: str) -> bool:
        self._counts[kind] += 1
        return self._counts[kind] <= MOST_REPAIRS

    def _is_new_to(self, check: str) -> bool:
        """Whether the plan differs from the one that this check last ran on."""
        kinds_of_pin = [(pin.name, pin.count, pin.methods) for pin in self.plan.footprint.pins]
        now = digest([self.plan.config["exe"], self.plan.config["args"], self.plan.config.get("env"), kinds_of_pin])
        last, self._checked[check] = self._checked.get(check), now
        return now != last

    def _keep_measurements(self, machine: Machine) -> None:
        store_ceilings(machine)
        facts = self.plan.facts
        self.plan = replace(self.plan, facts=replace(facts, intent=replace(facts.intent, machine=machine)))

    def _check_config(self) -> Lesson | None:
        if refused := newly_refused(self.plan):
            return self._lesson(refused_flags={**self._measured.refused_flags, **refused})
        self.checks["config"] = check_config(self.plan, ask_binary=True)
        return None

    def _check_pins(self) -> Lesson | None:
        if not self._is_new_to("pins"):
            return None
        suite.require_free_memory(self.plan.machine, self.plan.footprint)
        self.checks |= {check.name: check for check in pins.check(self.plan, self.progress)}
        result = self.checks["pins"]
        if result.refused or result.held:
            self._keep_measurements(ceilings.learn(self.plan.machine, result.refused, result.held))
        return self._lesson(result) if result.refused and self._may_repair("pins") else None

    def _download_build(self) -> Lesson | None:
        build, download = self.plan.build, self.plan.needs.download_build
        if not download or build.source in self._measured.installed_from:
            return None
        try:
            with self._starter_meanwhile():
                download(self.progress)
        except Unusable as error:
            self.progress.say(f"Passing over {build.source}: {error}.")
            return self._lesson(passed_over={**self._measured.passed_over, build.source: str(error)})
        self.notes += build.findings
        # The next plan can ask the build itself.
        return self._lesson(installed_from=self._measured.installed_from | {build.source})

    @contextlib.contextmanager
    def _starter_meanwhile(self) -> Iterator[None]:
        """Any other model waits until the build has said that it fits."""
        download = self.plan.needs.download_model if self.plan.model.id == self.plan.template.starter else None
        if not download:
            yield
            return
        downloading = ThreadPoolExecutor(1).submit(download, self.progress)
        try:
            yield
        except Exception:
            wait([downloading])  # an interrupt does not wait
            raise
        downloading.result()

    def _measure_memory(self) -> Lesson | None:
        if self.plan.footprint.sized_by == "engine":
            return None
        sizing = self.plan.engine.measure_memory(self.plan.facts, self.plan.config)
        return self._lesson(sizing=sizing) if sizing and self._may_repair("memory") else None

    def _download_model(self) -> Lesson | None:
        needs, model = self.plan.needs, self.plan.model
        if needs.download_model and not self._counts[f"download {model.path}"]:
            self._counts[f"download {model.path}"] += 1
            needs.download_model(self.progress)
            self.notes += [finding for finding in model.findings if finding.cause == "no_digest"]
            return self._lesson()
        if needs.missing:
            raise Failed("install_failed", f"After the install, this is still missing: {', and '.join(needs.missing)}.")
        return None

    def _check_listed_files(self) -> None:
        """What an export lists may have been here before, and an engine's own installer does not compare it."""
        settings, download = self.plan.settings, self.plan.model.download
        if not self.plan.facts.intent.changed & {"engine.files", "model.files"} or not self._is_new_to("files"):
            return
        root, exported = Path(self.plan.build.root), listed.parse(settings["engine.files"])
        listed.require_same(root, exported, self.progress, listed.OTHER_BUILD)
        if not download:
            return
        folder = models.folder_of(download)
        for file in listed.parse(settings["model.files"]):
            found = models.receipt(folder)["files"].get(file.path, {}).get("sha256") or "unknown"
            listed.require_hash(folder / file.path, found, file, "Export it again with --with-files.")

    def _check_decode(self) -> Lesson | None:
        if not self._is_new_to("engine-decode"):
            return None
        self.checks |= {check.name: check for check in engine_decode.check(self.plan, self.progress)}
        result, machine, pinned = self.checks["engine-decode"], self.plan.machine, self.plan.footprint.pinned
        if result.speeds:
            self._keep_measurements(machine.model_copy(update={"speeds": {**machine.speeds, **result.speeds}}))
        if result.engine_refused_pins and pinned and self._may_repair("pins"):
            return self._lesson(result, pin_limit_gib=round(SMALLER_PIN_SHARE * pinned / GIB, 6))
        has_no_kernels = any(finding.cause in NO_KERNELS for finding in result.findings)
        may_choose = self.plan.build.managed and not self.plan.settings.asked("engine.cuda")
        if has_no_kernels and may_choose and not self._measured.build_has_no_kernels:
            return self._lesson(result, build_has_no_kernels=True, installed_from=frozenset())
        cache = self.checks.get("prompt-cache")
        if cache and cache.needs_larger_cache and not self._measured.cache_missed:
            return self._lesson(cache, cache_missed=True)
        return None

    def _report_repair(self, before: Plan, check: Check) -> None:
        if check.status == "failed" and (errors := errors_in(capacity.findings(self.plan))):
            raise Unmet.of([advised(error, before.machine, before.build.engine) for error in errors])
        if not (changes := hand_edits(before.config, self.plan.config, before.template)):
            return
        message = f"Planned again, because {check.detail}. The changes: {'; '.join(map(str, changes))}."
        if (was := before.footprint.pinned) != (now := self.plan.footprint.pinned):
            message += f" Pinned RAM goes from {size(was)} to {size(now)}."
        self.notes.append(Finding(check.findings[0].cause if check.findings else "pin_ceiling", "warning", message))
        self.progress.say(f"Planning again, because {check.detail}.")
        self.checks, self._checked = {}, {}
