"""What happened to one profile or config, and its public JSON."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pinwright.checks.check import Check, verdict_of, with_skipped
from pinwright.engines.interface import Plan
from pinwright.errors import Failed, Finding, Hint, as_failure
from pinwright.pipeline import hints
from pinwright.profiles.record import State
from pinwright.request.request import Request
from pinwright.system import home, redact

SEVERITIES = ("error", "warning", "info")


@dataclass
class Outcome:
    """What a command did to one profile or config."""

    name: str
    profile: str | None = None  # the one that its hints are for
    plan: Plan | None = None
    changed: bool = False
    config_path: Path | None = None
    checks: list[Check] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    error: Failed | None = None
    unsaved: Request | None = None  # this run's request, where the profile does not hold it
    machine_file: str | None = None  # where several machines are checked at once
    extra: dict[str, Any] = field(default_factory=dict)  # further keys of the JSON

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """Keeps an error as this outcome's, so that the command can go on to other profiles."""
        try:
            yield
        except Exception as error:
            self.error = as_failure(error)
            if self.error.nearest:
                self.extra["nearest"] = self.error.nearest

    def add_skipped_checks(self, why: str) -> None:
        """Gives every check that did not run a result. `why` is the reason if nothing else explains it."""
        if self.verdict == "failed":
            self.checks = with_skipped(self.checks, "an earlier step failed")
        elif self.plan and not self.plan.mode.is_local:
            self.checks = with_skipped(self.checks, "nothing is run for a --machine file", "predicted")
        else:
            self.checks = with_skipped(self.checks, why)

    @property
    def verdict(self) -> str:
        return "failed" if self.error else verdict_of(self.checks)

    @property
    def findings(self) -> list[Finding]:
        """All findings of the error, the checks, the notes and the plan, each once and the most severe first."""
        found = list(self.error.findings) if self.error else []
        for check in self.checks:
            found += check.findings
        found += self.notes
        if self.plan:
            found += self.plan.findings
        scope = hints.Scope(self.profile, unsaved=self.unsaved)
        addressed = [self._for_fleet(each) if self.machine_file else scope.addressed(each) for each in found]
        return sorted(dict.fromkeys(addressed), key=lambda finding: SEVERITIES.index(finding.severity))

    def _for_fleet(self, finding: Finding) -> Finding:
        """Rewrites a finding for a run over several machine files.

        All machines' errors go to one stream, and the fix belongs in the request, not in a profile here.
        """
        words, command = finding.hint
        settings = [word for word in command[1:] if word not in ("--yes", "--update")]
        if command[:1] == ("setup",) and settings:
            finding = finding._replace(remedy=f"{words} (in the request, as with {home.quote(*settings)})".strip())
        elif command[:1] in (("probe",), ("detect",)):
            finding = finding._replace(remedy=Hint(f"{words}, on that machine", command))
        if finding.severity == "error" and str(self.machine_file) not in finding.message:
            finding = finding._replace(message=f"{self.machine_file}: {finding.message}")
        return finding

    def exit_code(self, strict: bool = False, required: Collection[str] = ()) -> int:
        """Returns the exit code. With `strict`, degraded fails. 77 means that a `required` check did not run."""
        if self.error:
            return self.error.exit_code
        if self.verdict == "failed" or (strict and self.verdict == "degraded"):
            return 1
        ran = {check.name for check in self.checks if check.status in ("passed", "degraded")}
        return 77 if set(required) - ran else 0

    def as_json(self) -> dict[str, Any]:
        data = {"name": self.name, **(plan_json(self.plan) if self.plan else {}), "changed": self.changed}
        if self.machine_file:
            data["machine"] = self.machine_file
        if self.config_path:
            data["config_path"] = str(self.config_path)
        if self.checks or self.error:
            data |= {"verdict": self.verdict, "checks": [check.as_json() for check in self.checks]}
        return data | self.extra | {"findings": [finding_json(finding) for finding in self.findings]}


def finding_json(finding: Finding) -> dict[str, str]:
    return finding._asdict() | {"remedy": hints.one_line(finding.hint)}


def plan_json(plan: Plan) -> dict[str, Any]:
    footprint = plan.footprint
    return {
        "engine": engine_json(plan.state),
        "args": plan.config["args"],
        "env": redact.withheld(plan.config.get("env", {}), "env"),
        "config": redact.withheld(plan.config),
        "settings": {
            key: setting._asdict() | {"value": redact.withheld(setting.value, key)}
            for key, setting in sorted(plan.settings.table.items())
        },
        "gates": [gate._asdict() for gate in plan.gates.every()],
        "pins": [pin._asdict() for pin in footprint.pins],
        "memory": {
            "vram_bytes": footprint.vram,
            "ram_bytes": footprint.ram,
            "ram_growth_bytes": footprint.growth,
            "pinned_bytes": footprint.pinned,
            "kv_bytes": footprint.kv,
            "from_disk_bytes": footprint.from_disk,
            "sized_by": footprint.sized_by,
        },
        "model": {
            "id": plan.model.id,
            "quant": plan.model.quant,
            "context": footprint.context,
            "prompt_tps": footprint.prompt_tps,
            "decode_tps": footprint.decode_tps,
            "decode_range": footprint.decode_range and [round(tps, 1) for tps in footprint.decode_range],
            "alternatives": [each._asdict() for each in plan.model.alternatives],
        },
        "expected": footprint.expected,
        "download_bytes": plan.model.download_bytes + plan.build.download_bytes,
        "disk_bytes": plan.needs.disk_bytes,
        "changes": [change._asdict() for change in plan.changes],
    }


def engine_json(state: State) -> dict[str, Any]:
    return {"name": state.engine, "version": state.version, "source": state.source, "backend": state.backend}
