"""What happened to one profile or config, and its public JSON."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pinwright import home
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, as_failure
from pinwright.machine.facts import Machine
from pinwright.measure import checks
from pinwright.measure.checks import Check
from pinwright.profiles.record import State

if TYPE_CHECKING:  # `plan` measures nothing, and is spared the import
    from pinwright.measure.loop import Loop

SEVERITIES = ("error", "warning", "info")


@dataclass
class Outcome:
    name: str
    profile: str | None = None  # the one that its remedies are for
    plan: Plan | None = None
    changed: bool = False
    config_path: Path | None = None
    checks: list[Check] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    error: Failed | None = None
    machine: str | None = None  # the file of one in a fleet
    extra: dict[str, Any] = field(default_factory=dict)

    def fail(self, error: Exception) -> None:
        self.error = as_failure(error)
        if self.error.nearest:
            self.extra["nearest"] = self.error.nearest

    @contextlib.contextmanager
    def following(self, loop: "Loop") -> Iterator[None]:
        """Takes over what the loop found, however it ends."""
        try:
            yield
        finally:
            self.plan, self.checks = loop.plan, list(loop.checks.values())
            self.notes += loop.notes

    def complete(self, machine: Machine, why: str) -> None:
        """Adds the checks that did not run."""
        if self.verdict == "failed":
            self.checks = checks.completed(self.checks, "an earlier step failed")
        elif machine.file:
            self.checks = checks.completed(self.checks, "nothing is run for a --machine file", "predicted")
        else:
            self.checks = checks.completed(self.checks, why)

    @property
    def verdict(self) -> str:
        return "failed" if self.error else checks.verdict(self.checks)

    @property
    def findings(self) -> list[Finding]:
        found = [*(self.error.findings if self.error else ()), *(f for check in self.checks for f in check.findings)]
        found += [*self.notes, *(self.plan.findings if self.plan else ())]
        found = [self._addressed(finding) for finding in found]
        return sorted(dict.fromkeys(found), key=lambda finding: SEVERITIES.index(finding.severity))

    def _addressed(self, finding: Finding) -> Finding:
        """A fleet's errors go to one stream, and are mended in the request, not in a profile of this machine."""
        if not self.machine:
            return finding._replace(remedy=for_profile(finding.remedy, self.profile))
        remedy = re.sub(
            r"pinwright setup(?: --yes| --update)*(?= --set| --context| --engine)",
            "in the request, as with",
            finding.remedy,
        )
        remedy = re.sub(r"pinwright (probe|detect)\b", r"On that machine, \g<0>", remedy)
        message = (
            f"{self.machine}: {finding.message}"
            if finding.severity == "error" and self.machine not in finding.message
            else finding.message
        )
        return finding._replace(message=message, remedy=remedy)

    def exit_code(self, strict: bool = False, required: tuple[str, ...] = ()) -> int:
        if self.error:
            return self.error.exit_code
        if self.verdict == "failed" or (strict and self.verdict == "degraded"):
            return 1
        ran = {check.name for check in self.checks if check.status in ("passed", "degraded")}
        return 77 if set(required) - ran else 0

    def as_json(self) -> dict[str, Any]:
        data = {"name": self.name, **(plan_json(self.plan) if self.plan else {}), "changed": self.changed}
        if self.machine:
            data["machine"] = self.machine
        if self.config_path:
            data["config_path"] = str(self.config_path)
        if self.checks or self.error:
            data |= {"verdict": self.verdict, "checks": [check.as_json() for check in self.checks]}
        return data | self.extra | {"findings": [finding._asdict() for finding in self.findings]}


def plan_json(plan: Plan) -> dict[str, Any]:
    footprint = plan.footprint
    return {
        "engine": engine_json(plan.state),
        "args": plan.config["args"],
        "env": plan.config.get("env", {}),
        "config": plan.config,
        "settings": {key: setting._asdict() for key, setting in sorted(plan.settings.table.items())},
        "gates": [gate._asdict() for gate in plan.gates(plan.config).every()],
        "pins": [pin._asdict() for pin in footprint.pins],
        "memory": {
            "vram_bytes": footprint.vram,
            "ram_bytes": footprint.ram,
            "ram_growth_bytes": footprint.growth,
            "pinned_bytes": footprint.pinned,
            "kv_bytes": footprint.kv,
            "sized_by": footprint.sized_by,
        },
        "expected": footprint.expected,
        "download_bytes": plan.model.download_bytes + plan.build.download_bytes,
        "disk_bytes": plan.engine.needs(plan).disk_bytes,
        "changes": [change._asdict() for change in plan.changes],
    }


def engine_json(state: State) -> dict[str, Any]:
    return {"name": state.engine, "version": state.version, "source": state.source, "backend": state.backend}


def for_profile(remedy: str, name: str | None) -> str:
    """A command in a remedy must act on the profile at hand, not on the default one or on all."""

    def named(match: re.Match[str]) -> str:
        implied = name == "default" and "--update" not in match[0]
        return match[0] if not name or implied else f"{match[0]} --name {home.quote(name)}"

    return re.sub(r"pinwright (?:(?:setup|plan)(?: --yes| --update)++|validate(?= --|$))(?!.*--name)", named, remedy)
