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
SLOWEST_PINNING = GIB // 4  # bytes per second


def why_skipped(plan: Plan) -> str | None:
    """Returns why the plan's pins cannot be rehearsed, or None if they can."""
    gpus = plan.footprint.gpus
    if plan.build.backend == "cpu" or not gpus:
        if "gpus" in plan.machine.unknown:
            return f"the plan uses no GPU; the GPUs are {plan.machine.unknown['gpus']}"
        return "the plan uses no GPU"
    if plan.build.backend != "cuda":
        return f"these checks need CUDA, and this plan uses {plan.build.backend}"
    return None if all(use.gpu.visible for use in gpus) else "CUDA_VISIBLE_DEVICES hides the GPU"


def predict(plan: Plan) -> list[Check]:
    """Returns what can be said of the pins without running anything."""
    if reason := why_skipped(plan):
        return [Check(name, "skipped", reason) for name in ("pins", "memory-decode")]
    return [Check("pins", "predicted", f"{size(plan.footprint.pinned)} to pin, by arithmetic alone")]


def check(plan: Plan, progress: Progress) -> list[Check]:
    """Pins what the engine would pin, and has the GPU read it back. Returns `pins` and `memory-decode`."""
    if why_skipped(plan):
        return predict(plan)
    total = plan.footprint.pinned
    env = select_gpus([use.gpu for use in plan.footprint.gpus])
    events: list[Event] = []
    reached = 0
    started = time.monotonic()
    pinned_at = None
    progress.update(LABEL, 0, total)
    for event in bridge.run(_job(plan), 60 + total / SLOWEST_PINNING, env):
        if event["event"] == "progress":
            reached = min(event["done"], total)
            progress.update(LABEL, reached, total)
            continue
        events.append(event)
        if event["event"] == "rehearsed":
            pinned_at = time.monotonic()
    progress.finish(LABEL)
    pins = _judge_pins(plan, events, reached)
    ended = time.monotonic()
    pinned_at = pinned_at or ended
    pins.seconds = pinned_at - started
    if pins.status == "skipped":
        return [pins, Check("memory-decode", "skipped", pins.detail)]
    if pins.status == "failed":
        return [pins, Check("memory-decode", "skipped", "the pins check failed")]
    decode = _judge_decode(plan, events)
    decode.seconds = ended - pinned_at
    return [pins, decode]


def _job(plan: Plan) -> Event:
    footprint = plan.footprint
    vram = []
    for use in footprint.gpus:
        wanted = {"bytes": use.planned}
        if use.gpu.vram_free_gib is not None:
            wanted["nvml_free"] = int(use.gpu.vram_free_gib * GIB)
        vram.append(wanted)
    return bridge.pin_job("rehearse", plan.machine) | {
        "pins": [pin._asdict() for pin in footprint.pins],
        "vram": vram,
        "decode": {"cells": footprint.context, "cell_bytes": footprint.cell_bytes, "resident": footprint.resident},
    }


def _last(events: list[Event], *kinds: str) -> Event | None:
    return next((event for event in reversed(events) if event["event"] in kinds), None)


def _explained(plan: Plan, lines: dict[str, str], words: str) -> list[Finding]:
    """Returns the causes that these signals and their lines point to, or else `words` as an unknown cause."""
    found = Case(plan.machine, Evidence(lines, plan.build.engine)).causes()
    return found or [Finding("unknown", "error", words)]


def _judge_pins(plan: Plan, events: list[Event], reached: int) -> Check:
    total = plan.footprint.pinned
    rehearsed = _last(events, "rehearsed")
    if not rehearsed:
        if absent := _last(events, "unavailable"):
            return Check("pins", "skipped", absent["reason"])
        error = _last(events, "error")
        ending = f"failed: {error['message']}" if error else bridge.ending(events[-1])
        words = f"the rehearsal {ending}, with {size(reached)} pinned so far of {size(total)}"
        return Check("pins", "failed", words, findings=_explained(plan, scan([words]).lines, words))
    pinned = sum(rehearsed["pinned"].values())
    summary = _summary(events, pinned)
    result = Check("pins", "passed", summary, measured={"pinned_bytes": pinned, "methods": rehearsed["pinned"]})
    stops = [event for event in events if event["event"] in ("refused", "floor", "no_headroom", "vram_refused")]
    if not stops:
        result.held = {"register": pinned, "alloc": rehearsed["pinned"].get("alloc", 0)}
        return result
    stop = stops[0] if rehearsed["complete"] else stops[-1]
    words, findings = _explain_stop(plan, stop)
    result.detail = f"{words}; {pinned / max(1, total):.0%} of the planned bytes were pinned"
    if rehearsed["complete"] and stop["event"] != "no_headroom":
        result.status = "degraded"
        result.detail += f"; {summary}"
        result.findings = [finding.as_warning() for finding in findings]
    else:
        result.status = "failed"
        result.findings = findings
    # Only the first refusal measures anything, since a spent pool may refuse whatever follows.
    if stops[0]["event"] in ("refused", "no_headroom") and not _last(events, "floor"):
        result.refused = _ceiling(plan.machine, stops[0])
    return result


def _summary(events: list[Event], pinned: int) -> str:
    """Describes what was pinned, and by which methods."""
    pins = [event for event in events if event["event"] == "held" and event["methods"]]
    parts = []
    for pin in pins:
        part = f"{pin['pin']['name']} {size(sum(pin['methods'].values()))} by {' and '.join(pin['methods'])}"
        if pin["calls"] > 1:
            part += f" in {pin['calls']} slices a buffer of up to {size(pin['largest_call'])}"
        parts.append(part)
    vram = sum(event["held"] for event in events if event["event"] == "vram")
    summary = f"pinned {size(pinned)} beside {size(vram)} of VRAM ({', '.join(parts) or 'no pins'})"
    if any(pin["device_pointer_differs"] for pin in pins):
        summary += "; registered memory has its own device address"
    return summary


def _explain_stop(plan: Plan, stop: Event) -> tuple[str, list[Finding]]:
    """Describes why the rehearsal stopped, and finds the causes."""
    if stop["event"] == "vram_refused":
        words = f"VRAM was refused after {size(stop['held'])} of {size(stop['planned'])}: {stop['message']}"
        return words, _explained(plan, {"device_alloc": words}, words)
    so_far = f"{size(sum(stop['pinned'].values()))} pinned so far"
    if stop["event"] == "no_headroom":
        words = f"with {so_far}, one more small {stop['what']} was refused: {stop['message']}"
        return words, _explained(plan, {"no_headroom": words}, words)
    pin = stop["pin"]
    unit = "bank" if pin["name"] == "experts" else "buffer"
    which = f"{pin['name']} {unit} {stop['number']} of {pin['count']} ({size(pin['bytes'])}, {pin['bytes']} bytes)"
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
        lines = scan([errors]).lines
        lines.pop("pin_refused", None)
        return words, _explained(plan, lines, words)
    evidence = f"a pin of {size(stop['call_bytes'])} failed, {so_far}: {errors}"
    likeliest, *others = pin_causes(plan.machine, plan.build.engine, evidence)
    message = f"{likeliest.message.splitlines()[0]}\nEvidence: {words}"
    return words, [likeliest._replace(message=message), *others]


def _ceiling(machine: Machine, stop: Event) -> dict[Method, int]:
    """Returns the pin ceiling that a refusal shows.

    If only `alloc` was refused it may be WSL's own small cap. Otherwise it is the pool that both methods share.
    """
    errors = stop.get("errors") or {"register": stop["message"]}
    refused = [method for method, said in errors.items() if REFUSAL.search(said)]
    if refused == ["alloc"] and (machine.under_wsl or len(errors) > 1):
        return {"alloc": stop["pinned"].get("alloc", 0)}
    return {"register": sum(stop["pinned"].values())} if refused else {}


def _judge_decode(plan: Plan, events: list[Event]) -> Check:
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
        message = f"The GPU does not read pinned RAM faithfully: {words}."
        return Check(
            "memory-decode", "failed", words, findings=[Finding("memory_corruption", "error", message, remedy)]
        )
    speed = decoded["host_kv_bytes_per_second"]
    detail = f"needles at 10% and 90% of {decoded['cells']} cells found, and every pinned word read back"
    if speed:
        detail += f"; host KV read at {speed / 1e9:.1f} GB/s"
    measured = {"needles": decoded["needles"], "host_kv_bytes_per_second": speed}
    return Check("memory-decode", "passed", detail, measured=measured)
