"""What happened to one profile or config, and its public JSON."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pinwright.config.flags import Config
from pinwright.engines.base import Plan
from pinwright.errors import Failed, Finding, Unmet, as_failure
from pinwright.files import stamp
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine
from pinwright.measure import checks
from pinwright.measure.checks import Check
from pinwright.profiles.record import Validation
from pinwright.texts import digest

SEVERITIES = ("error", "warning", "info")


@dataclass
class Outcome:
    name: str
    plan: Plan | None = None
    changed: bool = False
    config_path: Path | None = None
    checks: list[Check] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    error: Failed | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    def fail(self, error: Exception) -> None:
        self.error = as_failure(error)
        if isinstance(self.error, Unmet) and self.error.nearest:
            self.extra["nearest"] = self.error.nearest

    @property
    def verdict(self) -> str:
        return "failed" if self.error else checks.verdict(self.checks)

    @property
    def findings(self) -> list[Finding]:
        found = [*(self.error.findings if self.error else ()), *(f for check in self.checks for f in check.findings)]
        found += [*self.notes, *(self.plan.findings if self.plan else ())]
        return sorted(dict.fromkeys(found), key=lambda finding: SEVERITIES.index(finding.severity))

    def exit_code(self, strict: bool = False, required: tuple[str, ...] = ()) -> int:
        if self.error:
            return self.error.exit_code
        if self.verdict == "failed" or (strict and self.verdict == "degraded"):
            return 1
        ran = {check.name for check in self.checks if check.status in ("passed", "degraded")}
        return 77 if set(required) - ran else 0

    def as_json(self) -> dict[str, Any]:
        data = {"name": self.name, **(plan_json(self.plan) if self.plan else {}), "changed": self.changed}
        if self.config_path:
            data["config_path"] = str(self.config_path)
        if self.checks or self.error:
            data |= {"verdict": self.verdict, "checks": [check.as_json() for check in self.checks]}
        return data | self.extra | {"findings": [finding._asdict() for finding in self.findings]}


def plan_json(plan: Plan) -> dict[str, Any]:
    footprint = plan.footprint
    return {
        "engine": {"name": plan.engine.name, "version": plan.install.version},
        "args": plan.config["args"],
        "env": plan.config.get("env", {}),
        "config": plan.config,
        "settings": {key: setting._asdict() for key, setting in sorted(plan.settings.table.items())},
        "gates": [gate._asdict() for gate in plan.gates],
        "pins": [pin._asdict() for pin in footprint.pins],
        "memory": {
            "vram_bytes": footprint.vram,
            "ram_bytes": footprint.ram,
            "ram_growth_bytes": footprint.growth,
            "pinned_bytes": footprint.pinned,
            "kv_bytes": footprint.kv,
        },
        "expected": footprint.expected,
        "download_bytes": plan.model.download_bytes + plan.install.download_bytes,
        "disk_bytes": plan.engine.disk_needed(plan),
        "changes": [change._asdict() for change in plan.changes],
    }


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def facts(machine: Machine, config: Config, model_path: str | None) -> dict[str, Any]:
    """What a validation rests on."""
    model = stamp(Path(model_path)) if model_path not in (None, ".") else None
    return ceilings.fingerprint(machine) | {
        "engine": stamp(Path(config["exe"])),
        "model": model,
        "config": digest(config),
    }


def validation_of(plan: Plan, ran: list[Check]) -> Validation:
    return Validation(
        when=now(),
        verdict=checks.verdict(ran),
        checks=[check.as_json() for check in ran],
        tokens_per_second=ran[-1].measured.get("tokens_per_second"),
        facts=facts(plan.machine, plan.config, str(plan.model.path)),
    )
