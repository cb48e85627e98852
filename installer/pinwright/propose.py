"""Observes, then plans. A refusal comes with its remedy and the nearest request that fits."""

import contextlib
from dataclasses import replace

from pinwright import home, observe
from pinwright.diagnosis.causes import advised
from pinwright.engines.interface import Intent, Plan
from pinwright.engines.values import Measured
from pinwright.errors import Failed, Finding, Unmet
from pinwright.machine.facts import Machine
from pinwright.planning import planner
from pinwright.planning.alternatives import retreats
from pinwright.profiles.profile import Profile
from pinwright.request.request import Request
from pinwright.request.settings import Values
from pinwright.units import GIB, short_tokens, size

OWN_OPTIONS = {"engine.name": "--engine", "model.id": "--model", "model.context": "--context", "name": "--name"}


def as_words(values: Values) -> list[str]:
    words = []
    for key, value in values.items():
        text = short_tokens(value) if key == "model.context" and isinstance(value, int) else str(value)
        words += [OWN_OPTIONS[key], text] if key in OWN_OPTIONS else ["--set", f"{key}={text}"]
    return words


def planned(intent: Intent) -> Plan:
    def with_advice(findings: list[Finding]) -> list[Finding]:
        return [advised(finding, intent.machine, intent.engine.template.name) for finding in findings]

    try:
        plan = planner.plan(observe.facts(intent))
    except Unmet as refusal:
        refusal.findings = with_advice(refusal.findings)
        raise
    findings, free = with_advice(plan.findings), intent.machine.disk.free_gib
    if intent.mode == "change" and free is not None and (needed := plan.engine.needs(plan).disk_bytes) > free * GIB:
        message = f"This needs {size(needed)} of disk space, and {size(free * GIB)} is free."
        findings.append(Finding("disk_full", "warning", message))
    return replace(plan, findings=findings)


def propose(
    machine: Machine, request: Request, profile: Profile, measured: Measured | None = None, online: bool = False
) -> Plan:
    """With `online`, the newest version and a catalogue model's files are looked up."""
    intent = observe.intent(machine, request, profile, measured)
    try:
        return planned(replace(intent, online=online and not machine.file))
    except Unmet as refusal:
        for retreat in retreats(intent.engine, intent.request.values, refusal.cause):
            with contextlib.suppress(Failed):
                planned(observe.intent(machine, replace(request.with_flags(retreat), update=False), profile, measured))
                refusal.findings.append(nearest(retreat))
                refusal.nearest = retreat
                break
        raise


def nearest(retreat: Values) -> Finding:
    message = "The nearest request that fits is the same command with these flags at its end."
    return Finding("nearest_request", "info", message, home.quote(*as_words(retreat)))
