"""The `pins` and `memory-decode` checks: the bridge's events, put into words and causes."""

import time

from pinwright.checks import bridge
from pinwright.checks.bridge import Event
from pinwright.checks.check import Check
from pinwright.engines.common_choices import select_gpus
from pinwright.engines.interface import Plan
from pinwright.errors import Finding
from pinwright.explain.causes import Case, pin_causes
from pinwright.explain.scan import Evidence, scan
from pinwright.machine.facts import Machine, Method
from pinwright.system.progress import Progress
from pinwright.system.units import GIB, size
from pinwright_bridge import REFUSAL

LABEL = "Rehearsing the pins"
SLOWEST_PINNING = GIB // 4  # a second


def why_skipped(plan: Plan) -> str | None:
    gpus, machine = [use.gpu for use in plan.footprint.gpus], plan.machine
    if plan.build.backend == "cpu" or not gpus:
        return "the plan uses no GPU" + (
            f"; the GPUs are {machine.unknown['gpus']}" if "gpus" in machine.unknown else ""
        )
    if plan.build.backend != "cuda":
        return f"these checks need CUDA, and this plan uses {plan.build.backend}"
    return None if all(gpu.visible for gpu in gpus) else "CUDA_VISIBLE_DEVICES hides the GPU"


def predict(plan: Plan) -> list[Check]:
    if reason := why_skipped(plan):
        return [Check(name, "skipped", reason) for name in ("pins", "memory-decode")]
    return [Check("pins", "predicted", f"{size(plan.footprint.pinned)} to pin, by arithmetic alone")]


def check(plan: Plan, progress: Progress) -> list[Check]:
    if why_skipped(plan):
        return predict(plan)
    footprint, started = plan.footprint, time.monotonic()
    job = bridge.pin_job("rehearse", plan.machine) | {
        "pins": [pin._asdict() for pin in footprint.pins],
        "vram": [
            {"bytes": c.planned}
            | ({} if c.gpu.vram_free_gib is None else {"nvml_free": int(c.gpu.vram_free_gib * GIB)})
            for c in footprint.gpus
        ],
        "decode": {"cells": footprint.context, "cell_bytes": footprint.cell_bytes, "resident": footprint.resident},
    }
    events: list[Event] = []
    reached, pinned_at = 0, None
    progress.update(LABEL, 0, footprint.pinned)
    for event in bridge.run(job, 60 + footprint.pinned / SLOWEST_PINNING, select_gpus([c.gpu for c in footprint.gpus])):
        if event["event"] == "progress":
            progress.update(LABEL, reached := min(event["done"], footprint.pinned), footprint.pinned)
            continue
        events.append(event)
        if event["event"] == "rehearsed":
            pinned_at = time.monotonic()
    progress.finish(LABEL)
    pins, ended = _pins(plan, events, reached), time.monotonic()
    pins.seconds = (pinned_at or ended) - started
    if pins.status in ("failed", "skipped"):
        return [
            pins,
            Check("memory-decode", "skipped", pins.detail if pins.status == "skipped" else "the pins did not hold"),
        ]
    decode = _decode(plan, events)
    decode.seconds = ended - (pinned_at or ended)
    return [pins, decode]


def _last(events: list[Event], *kinds: str) -> Event | None:
    return next((event for event in reversed(events) if event["event"] in kinds), None)


def _explained(plan: Plan, lines: dict[str, str], words: str) -> list[Finding]:
    found = Case(plan.machine, Evidence(lines, plan.build.engine)).causes()
    return found or [Finding("unknown", "error", words)]


def _pins(plan: Plan, events: list[Event], reached: int) -> Check:
    total, rehearsed = plan.footprint.pinned, _last(events, "rehearsed")
    if not rehearsed:
        if absent := _last(events, "unavailable"):
            return Check("pins", "skipped", absent["reason"])
        error = _last(events, "error")
        words = (
            f"the rehearsal {'failed: ' + error['message'] if error else bridge.ending(events[-1])}, with "
            f"{size(reached)} pinned so far of {size(total)}"
        )
        return Check("pins", "failed", words, findings=_explained(plan, scan([words]).lines, words))
    pinned = sum(rehearsed["pinned"].values())
    result = Check(
        "pins", "passed", _summary(events, pinned), measured={"pinned_bytes": pinned, "methods": rehearsed["pinned"]}
    )
    stops = [event for event in events if event["event"] in ("refused", "floor", "no_headroom", "vram_refused")]
    if not stops:
        result.held = {"register": pinned, "alloc": rehearsed["pinned"].get("alloc", 0)}
        return result
    fatal = not rehearsed["complete"] or stops[0]["event"] == "no_headroom"
    stop = stops[-1] if not rehearsed["complete"] else stops[0]
    words, findings = _stop(plan, stop)
    result.status = "failed" if fatal else "degraded"
    result.detail = f"{words}; {pinned / max(1, total):.0%} of the pins held" + ("" if fatal else f"; {result.detail}")
    result.findings = findings if fatal else [finding.as_warning() for finding in findings]
    # Only the first refusal measures anything, since a spent pool may refuse whatever follows.
    if stops[0]["event"] in ("refused", "no_headroom") and not _last(events, "floor"):
        result.refused = _ceiling(plan.machine, stops[0])
    return result


def _summary(events: list[Event], pinned: int) -> str:
    held = [event for event in events if event["event"] == "held" and event["methods"]]
    parts = [
        f"{e['pin']['name']} {size(sum(e['methods'].values()))} by {' and '.join(e['methods'])}"
        + (f" in {e['calls']} slices a buffer of up to {size(e['largest_call'])}" if e["calls"] > 1 else "")
        for e in held
    ]
    vram = sum(event["held"] for event in events if event["event"] == "vram")
    differs = "; registered memory has its own device address" if any(e["device_pointer_differs"] for e in held) else ""
    return f"held {size(pinned)} pinned beside {size(vram)} of VRAM ({', '.join(parts) or 'no pins'}){differs}"


def _stop(plan: Plan, stop: Event) -> tuple[str, list[Finding]]:
    """Describes why the rehearsal stopped, and finds the causes."""
    if stop["event"] == "vram_refused":
        words = f"VRAM was refused after {size(stop['held'])} of {size(stop['planned'])}: {stop['message']}"
        return words, _explained(plan, {"device_alloc": words}, words)
    so_far = f"{size(sum(stop['pinned'].values()))} pinned so far"
    if stop["event"] == "no_headroom":
        words = f"with {so_far}, one more small {stop['what']} was refused: {stop['message']}"
        return words, _explained(plan, {"no_headroom": words}, words)
    pin = stop["pin"]
    which = (
        f"{pin['name']} {'bank' if pin['name'] == 'experts' else 'buffer'} {stop['number']} of {pin['count']} "
        f"({size(pin['bytes'])}, {pin['bytes']} bytes)"
    )
    if stop["event"] == "floor":
        words = (
            f"Pinwright stopped at its own safety floor, with {size(stop['left'])} of {stop['what']} left, at "
            f"{which}, {so_far}; the driver refused nothing"
        )
        if "commit" in stop["what"]:
            return words, _explained(plan, {"commit": words}, words)
        return words, [Finding("busy", "error", f"{words}.", "Close other programs and run the command again.")]
    errors = "; ".join(stop["errors"].values())
    words = f"the driver refused {which}, with {so_far}: {errors}"
    if not REFUSAL.search(errors):
        return words, _explained(
            plan, {s: line for s, line in scan([errors]).lines.items() if s != "pin_refused"}, words
        )
    causes = pin_causes(
        plan.machine, plan.build.engine, f"a pin of {size(stop['call_bytes'])} failed, {so_far}: {errors}"
    )
    return words, [causes[0]._replace(message=f"{causes[0].message.splitlines()[0]}\nEvidence: {words}"), *causes[1:]]


def _ceiling(machine: Machine, stop: Event) -> dict[Method, int]:
    """The pin ceiling that a refusal shows. If only `alloc` was refused it may be WSL's own small cap; otherwise
    it is the pool that both methods share.
    """
    errors = stop.get("errors") or {"register": stop["message"]}
    refused = [method for method, said in errors.items() if REFUSAL.search(said)]
    if refused == ["alloc"] and (machine.under_wsl or len(errors) > 1):
        return {"alloc": stop["pinned"].get("alloc", 0)}
    return {"register": sum(stop["pinned"].values())} if refused else {}


def _decode(plan: Plan, events: list[Event]) -> Check:
    decoded = _last(events, "decoded")
    if not decoded:
        if absent := _last(events, "unavailable"):
            return Check("memory-decode", "skipped", absent["reason"])
        error = _last(events, "error")
        words = error["message"] if error else f"the decode {bridge.ending(events[-1])}"
        return Check("memory-decode", "failed", words, findings=_explained(plan, scan([words]).lines, words))
    if decoded["faults"]:
        words = "; ".join(decoded["faults"])
        remedy = "Update the driver, undo any RAM overclock, and plan with less pinned: --set memory.pin_limit_gib=N"
        return Check(
            "memory-decode",
            "failed",
            words,
            findings=[
                Finding("memory_corruption", "error", f"The GPU does not read pinned RAM faithfully: {words}.", remedy)
            ],
        )
    speed = decoded["host_kv_bytes_per_second"]
    detail = f"needles at 10% and 90% of {decoded['cells']} cells found, and every pinned word read back" + (
        f"; host KV read at {speed / 1e9:.1f} GB/s" if speed else ""
    )
    return Check(
        "memory-decode", "passed", detail, measured={"needles": decoded["needles"], "host_kv_bytes_per_second": speed}
    )
