"""Runs the checks on a plan. Nothing here downloads, stores or repairs anything."""

from dataclasses import replace

from pinwright.checks import engine_decode, pins
from pinwright.checks.check import Check, verdict_of
from pinwright.checks.config import check_config
from pinwright.engines.datatypes import Footprint
from pinwright.engines.interface import Plan
from pinwright.errors import Failed
from pinwright.machine.facts import Machine
from pinwright.machine.holders import holders
from pinwright.planning import capacity
from pinwright.system.progress import Progress
from pinwright.system.units import size


class Busy(Failed):
    """Other programs hold memory that the plan needs."""


def require_free_memory(machine: Machine, footprint: Footprint) -> None:
    """Raises Busy if other programs use RAM or VRAM that the plan needs."""
    for gpu, needed, free in capacity.shortages(machine, footprint):
        what = f"VRAM on the {gpu.name}" if gpu else "RAM"
        who = ", ".join(holders(gpu))
        message = f"The plan needs {size(needed)} of {what}, and other programs leave only {size(free)}"
        raise Busy("busy", f"{message}: {who}." if who else f"{message}.", "Close them and run the command again.")


def with_measured_memory(plan: Plan) -> Plan:
    """Returns the plan with the engine's own figures for its memory in place of the formula's."""
    sizing = plan.engine.measure_memory(plan.facts, plan.config)
    plan = plan.with_intent(measured=replace(plan.intent.measured, sizing=sizing))
    return replace(plan, footprint=plan.engine.estimate(plan.facts, plan.config))


def predict(plan: Plan) -> list[Check]:
    """Returns the checks that need no program to run."""
    found = [check_config(plan, ask_binary=False)]
    if not plan.mode.is_local and found[0].status != "failed" and not plan.footprint.unsized:
        found += pins.predict(plan)
    return found


def run(plan: Plan, progress: Progress) -> tuple[Plan, list[Check]]:
    """Runs the checks in order, until one fails. Also returns the plan, with its memory as the engine measured it."""
    if not plan.mode.runs_programs:
        return plan, predict(plan)
    config = check_config(plan, ask_binary=True)
    if config.status == "failed":
        return plan, [config]
    missing = plan.needs.missing
    if not missing or not pins.why_skipped(plan):
        require_free_memory(plan.machine, plan.footprint)
    rehearsal = pins.check(plan, progress)
    if verdict_of(rehearsal) == "failed":
        return plan, [config, *rehearsal]
    plan = with_measured_memory(plan)
    found = [check_config(plan, ask_binary=True), *rehearsal]
    if missing:
        return plan, [*found, Check("engine-decode", "skipped", f"not installed: {', and '.join(missing)}")]
    return plan, [*found, *engine_decode.check(plan, progress)]
