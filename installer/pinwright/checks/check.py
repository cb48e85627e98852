"""The checks, and the verdict that they add up to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pinwright.errors import Finding, Remedy
from pinwright.machine.facts import Method
from pinwright.system.text_tools import sentence

Status = Literal["passed", "degraded", "failed", "skipped", "predicted"]
STATUSES_WORST_FIRST = ("failed", "degraded", "passed", "predicted", "skipped")
NAMES = ("config", "pins", "memory-decode", "engine-decode", "exposure", "prompt-cache", "long-context")
TOO_SLOW = "a long prompt takes too long here; validate --deep takes the time"  # why `long-context` was skipped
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
    held: dict[Method, int] = field(default_factory=dict)  # how much was pinned without a refusal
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


def faulty(name: str, cause: str, words: str, remedy: Remedy, is_fatal: bool = False) -> Check:
    """Returns a failed or degraded check whose one finding repeats its detail."""
    finding = Finding(cause, "error" if is_fatal else "warning", sentence(words), remedy)
    return Check(name, "failed" if is_fatal else "degraded", words, findings=[finding])


def with_skipped(checks: list[Check], why: str, status: Status = "skipped") -> list[Check]:
    """Returns every check in the usual order. Those that did not run get `status`, with `why` as their detail."""
    ran = {check.name: check for check in checks}
    deep = [ran[name] for name in DEEP_NAMES if name in ran]
    return [*(ran.get(name) or Check(name, status, why) for name in NAMES), *deep]


def verdict_of(checks: list[Check]) -> Status:
    """Returns the overall status. It is "passed" only if the real engine has decoded."""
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
