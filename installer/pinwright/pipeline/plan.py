"""From an intent to a plan: observes the facts, calls the planner, and adds the remedies for this machine."""

from dataclasses import replace

from pinwright.engines import registry
from pinwright.engines.datatypes import Measured
from pinwright.engines.interface import Intent, Plan
from pinwright.errors import Failed, Finding, Unmet
from pinwright.explain.causes import advised
from pinwright.machine.facts import Machine
from pinwright.pipeline import observe
from pinwright.planning import planner
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request
from pinwright.request.settings import Values
from pinwright.system.units import GIB, size


def planned(intent: Intent) -> Plan:
    """Plans an intent, and adds this machine's remedies to the findings. Raises if it cannot be met."""

    def with_advice(findings: list[Finding]) -> list[Finding]:
        return [advised(finding, intent.machine, intent.template.name) for finding in findings]

    try:
        plan = planner.plan(registry.get(intent.template.name), observe.facts(intent))
    except Unmet as refusal:
        refusal.findings = with_advice(refusal.findings)
        raise
    findings = with_advice(plan.findings)
    free = intent.machine.disk.free_gib
    if intent.mode.replans and free is not None and plan.needs.disk_bytes > free * GIB:
        message = f"This needs {size(plan.needs.disk_bytes)} of disk space, and {size(free * GIB)} is free."
        findings.append(Finding("disk_full", "warning", message))
    return replace(plan, findings=findings)


def standing_plan(machine: Machine, profile: Profile) -> Plan:
    """Plans a stored profile without changing anything, for the commands that only read."""
    record, config = profile.contents()
    return planned(observe.as_it_stands(machine, profile.filed(Request()), record.state, config))


def plan_or_refusal(
    machine: Machine, request: Request, profile: Profile, measured: Measured | None = None
) -> Plan | Failed:
    """Plans a request to see whether it would work. A refusal is returned, not raised."""
    try:
        return planned(observe.intent(PLAN, machine, request, profile, measured))
    except Failed as error:
        return error


def trial_plan(machine: Machine, values: Values) -> Plan | Failed:
    """Plans a new profile with only these settings. A refusal is returned, not raised."""
    return plan_or_refusal(machine, Request(values), Profile("default", blank=True))
