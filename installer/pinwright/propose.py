"""Observes, then plans. A refusal comes with its remedy and the nearest request that fits."""

import contextlib
import json
import math
from dataclasses import replace
from itertools import chain

from pinwright import home, observe
from pinwright.diagnosis.causes import advised
from pinwright.engines.interface import Intent, Plan
from pinwright.engines.values import Measured
from pinwright.errors import Failed, Finding, Unmet
from pinwright.machine.facts import Machine
from pinwright.planning import capacity, planner
from pinwright.planning.alternatives import retreats
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import Sizing
from pinwright.request.request import Request
from pinwright.request.settings import Values
from pinwright.units import GIB, short_tokens, size

BREATHING_GIB = 0.25  # for the programs that share the card
OWN_OPTIONS = {"engine.name": "--engine", "model.id": "--model", "model.context": "--context", "name": "--name"}


def as_words(values: Values) -> list[str]:
    words = []
    for key, value in values.items():
        text = short_tokens(value) if key == "model.context" and isinstance(value, int) else str(value)
        text = json.dumps(value) if isinstance(value, list | bool) else text
        text = "auto" if value is None else text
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


def sized(plan: Plan, answer: Sizing | None) -> Plan:
    """A config that is only judged, with the engine's own answer in place of the formula's."""
    intent = replace(plan.intent, measured=replace(plan.intent.measured, sizing=answer))
    return replace(plan, intent=intent, footprint=plan.engine.estimate(replace(plan, intent=intent), plan.config))


def nearest_free(machine: Machine, request: Request, profile: Profile, plan: Plan) -> Values | None:
    """The nearest request that fits beside what other programs hold right now."""
    free = [card.gpu.vram_free_gib for card in plan.footprint.cards if card.gpu.vram_free_gib is not None]
    limit: Values = {}
    if (
        free
        and "memory.vram_limit_gib" in plan.engine.template.settings
        and any(s.gpu for s in capacity.shortages(plan))
    ):
        limit["memory.vram_limit_gib"] = max(0, math.floor(10 * (min(free) - BREATHING_GIB)) / 10)
    asked = {"model.context": plan.footprint.context, "model.id": plan.model.id} | plan.intent.request.values
    for retreat in chain([limit], (step | limit for step in retreats(plan.engine, asked, "busy"))):
        with contextlib.suppress(Failed):
            smaller = planned(observe.intent(machine, replace(request.with_flags(retreat), update=False), profile))
            if retreat and not capacity.shortages(smaller):
                return retreat
    return None
