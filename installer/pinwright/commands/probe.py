"""`probe`: each method's pin ceiling and bandwidth, each in a process of its own."""

from typing import Any

from pinwright.engines.choosing import select_cards
from pinwright.errors import Finding
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine, Method
from pinwright.machine.stored import store_ceilings
from pinwright.measure import bridge
from pinwright.measure.pins import SLOWEST_PINNING
from pinwright.profiles import transaction
from pinwright.progress import Progress
from pinwright.units import GIB, size

DEFAULT_CAP = 0.75  # of RAM: above Windows' usual pool, and well short of exhaustion
METHODS: tuple[Method, ...] = ("alloc", "register")


def probe(machine: Machine, cap_gib: float | None, progress: Progress) -> tuple[dict[str, Any], list[Finding]]:
    cards = [gpu for gpu in machine.nvidia if gpu.visible][:1]
    cap = int(cap_gib * GIB) if cap_gib else int(DEFAULT_CAP * machine.usable_ram)
    methods: dict[str, dict[str, Any]] = {}
    if not cards:
        reason = (
            f"the GPUs are {machine.unknown['gpus']}" if "gpus" in machine.unknown else "there is no visible NVIDIA GPU"
        )
        methods = {method: {"stop": "skipped", "detail": reason} for method in METHODS}
    else:
        with transaction.exclusive("probe", progress):
            for method in METHODS:
                methods[method] = result = _measure(machine, method, cap, select_cards(cards), progress)
                held = {method: result.get("held_bytes", 0)}
                if result["stop"] in ("refused", "cap", "floor"):
                    machine = ceilings.learn(machine, held if result["stop"] == "refused" else {}, held)
                    store_ceilings(machine)
    findings = [
        Finding(
            f"probe_{r['stop']}",
            "error" if r["stop"] == "failed" else "info",
            f"{method}: {r['stop']}, because {r['detail']}.",
        )
        for method, r in methods.items()
        if r["stop"] in ("skipped", "failed")
    ]
    return {
        "cap_bytes": cap,
        "methods": methods,
        "pin_ceiling_gib": machine.pin_ceiling_gib,
        "pin_at_least_gib": machine.pin_at_least_gib,
    }, findings


def _measure(machine: Machine, method: Method, cap: int, env: dict[str, str], progress: Progress) -> dict[str, Any]:
    label, result, held = f"Pinning by {method}, up to {size(cap)}", dict[str, Any](), 0
    for event in bridge.run(
        bridge.pin_job("probe", machine) | {"method": method, "cap_bytes": cap}, 60 + cap / SLOWEST_PINNING, env
    ):
        match event["event"]:
            case "progress":
                progress.update(label, held := event["done"], cap)
            case "bandwidth":
                result |= {"pinned_bytes_per_second": event["pinned"], "pageable_bytes_per_second": event["pageable"]}
            case "ceiling":
                result |= {"stop": event["stop"], "held_bytes": event["held"], "detail": event["detail"]}
            case "unavailable":
                result |= {"stop": "skipped", "detail": event["reason"]}
            case "error" | "died" | "hung":
                said = event.get("message") or f"the probe {bridge.ending(event)}"
                result |= {"stop": "failed", "held_bytes": held, "detail": f"{said} after {size(held)}"}
    progress.finish(label)
    return result
