"""The checks, and the verdict that they add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pinwright.errors import Finding
from pinwright.machine.facts import Method

Status = Literal["passed", "degraded", "failed", "skipped", "predicted"]
STATUSES_WORST_FIRST = ("failed", "degraded", "passed", "predicted", "skipped")
NAMES = ("config", "pins", "memory-decode", "engine-decode", "exposure", "prompt-cache", "long-context")
DEEP_NAMES = ("tools", "late-system")  # only `validate --deep` lists them


@dataclass
class Check:
    name: str
    status: Status
    detail: str
    seconds: float = 0
    findings: list[Finding] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)
    refused: dict[Method, int] = field(default_factory=dict)  # how much had been pinned when the driver said no
    held: dict[Method, int] = field(default_factory=dict)
    repair: dict[str, Any] = field(default_factory=dict)  # fields of `Measured` with which a new plan may pass
    speeds: Mapping[str, float] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": self.status,
            "seconds": round(self.seconds, 3),
            "detail": self.detail,
            "measured": self.measured,
        }


def with_skipped(checks: list[Check], why: str, status: Status = "skipped") -> list[Check]:
    """All of them, with those that did not run marked so."""
    ran = {check.name: check for check in checks}
    deep = [ran[name] for name in DEEP_NAMES if name in ran]
    return [*(ran.get(name) or Check(name, status, why) for name in NAMES), *deep]


def verdict_of(checks: list[Check]) -> Status:
    states = {check.name: check.status for check in checks}
    if "failed" in states.values():
        return "failed"
    if "degraded" in states.values():
        return "degraded"
    if states.get("engine-decode") == "passed":
        return "passed"
    return "predicted" if "predicted" in states.values() else "skipped"


def worst(statuses: Iterable[str]) -> str:
    return min(statuses, key=STATUSES_WORST_FIRST.index)
