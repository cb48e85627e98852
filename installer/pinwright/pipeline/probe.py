"""Measures how much RAM the driver will pin, and stores the result for later plans."""

from typing import Any

from pinwright.checks.probe import measure
from pinwright.engines.common_choices import select_gpus
from pinwright.errors import Finding
from pinwright.machine import ceilings, detect
from pinwright.machine.facts import Method
from pinwright.machine.stored import store_ceilings
from pinwright.profiles import transaction
from pinwright.system.progress import Progress
from pinwright.system.units import GIB

DEFAULT_CAP = 0.75  # of RAM: above Windows' usual pool, and well short of exhausting it
METHODS: tuple[Method, ...] = ("alloc", "register")
ENDINGS = {
    "refused": "the driver refused more",
    "cap": "the cap; nothing was refused",
    "floor": "our own floor of free RAM; nothing was refused",
}


def probe_pins(cap_gib: float | None, progress: Progress) -> tuple[dict[str, Any], list[Finding]]:
    """Tries each method of pinning on the first visible NVIDIA GPU. Returns the JSON, and why a method did not run."""
    machine = detect.detect()
    gpus = [gpu for gpu in machine.nvidia if gpu.visible][:1]
    cap = int(cap_gib * GIB if cap_gib else DEFAULT_CAP * machine.usable_ram)
    reason = "there is no visible NVIDIA GPU"
    if "gpus" in machine.unknown:
        reason = f"the GPUs are {machine.unknown['gpus']}"
    methods: dict[str, dict[str, Any]] = {method: {"stop": "skipped", "detail": reason} for method in METHODS}
    if gpus:
        with transaction.exclusive("probe", progress):
            for method in METHODS:
                result = measure(machine, method, cap, select_gpus(gpus), progress)
                methods[method] = result
                if result["stop"] in ENDINGS:
                    pinned = {method: result["held_bytes"]}
                    refused = pinned if result["stop"] == "refused" else {}
                    machine = ceilings.learn(machine, refused, pinned)
                    store_ceilings(machine)
    findings = [_not_measured(method, result) for method, result in methods.items() if result["stop"] not in ENDINGS]
    data = {"cap_bytes": cap, "methods": methods} | machine.model_dump(include={"pin_ceiling_gib", "pin_at_least_gib"})
    return data, findings


def _not_measured(method: str, result: dict[str, Any]) -> Finding:
    stop = result["stop"]
    return Finding(
        f"probe_{stop}", "error" if stop == "failed" else "info", f"{method}: {stop}, because {result['detail']}."
    )
