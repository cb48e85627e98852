"""Measure how much RAM the driver will pin."""

from functools import partial
from typing import Any

import click

from pinwright.checks.probe import measure
from pinwright.engines.common_choices import select_gpus
from pinwright.errors import Finding, errors_in
from pinwright.machine import ceilings, detect
from pinwright.machine.facts import Method
from pinwright.machine.stored import store_ceilings
from pinwright.profiles import transaction
from pinwright.system.units import GIB, size
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright.ui.views import joined

DEFAULT_CAP = 0.75  # of RAM: above Windows' usual pool, and well short of exhausting it
METHODS: tuple[Method, ...] = ("alloc", "register")
ENDINGS = {
    "refused": "the driver refused more",
    "cap": "the cap; nothing was refused",
    "floor": "our own floor of free RAM; nothing was refused",
}


@options.command("probe", "probe --cap-gib 16")
@click.option("--cap-gib", type=click.FloatRange(0.001, 1e6), help="Stop here.  [default: 75% of RAM]")
def probe(terminal: Terminal, cap_gib: float | None) -> Result:
    machine = detect.detect()
    gpus = [gpu for gpu in machine.nvidia if gpu.visible][:1]
    cap = int(cap_gib * GIB) if cap_gib else int(DEFAULT_CAP * machine.usable_ram)
    reason = (
        f"the GPUs are {machine.unknown['gpus']}" if "gpus" in machine.unknown else "there is no visible NVIDIA GPU"
    )
    methods: dict[str, dict[str, Any]] = {method: {"stop": "skipped", "detail": reason} for method in METHODS}
    if gpus:
        with transaction.exclusive("probe", terminal.progress):
            for method in METHODS:
                methods[method] = result = measure(machine, method, cap, select_gpus(gpus), terminal.progress)
                if result["stop"] in ENDINGS:
                    held = {method: result["held_bytes"]}
                    machine = ceilings.learn(machine, held if result["stop"] == "refused" else {}, held)
                    store_ceilings(machine)
    findings = [_not_measured(method, result) for method, result in methods.items() if result["stop"] not in ENDINGS]
    data = {"cap_bytes": cap, "methods": methods} | machine.model_dump(include={"pin_ceiling_gib", "pin_at_least_gib"})
    return Result(data, findings, partial(_show, methods=methods, findings=findings), 1 if errors_in(findings) else 0)


def _not_measured(method: str, result: dict[str, Any]) -> Finding:
    stop = result["stop"]
    return Finding(
        f"probe_{stop}", "error" if stop == "failed" else "info", f"{method}: {stop}, because {result['detail']}."
    )


def _show(terminal: Terminal, methods: dict[str, dict[str, Any]], findings: list[Finding]) -> None:
    for method, result in methods.items():
        if result["stop"] in ENDINGS:
            rates = {kind: result.get(f"{kind}_bytes_per_second") for kind in ("pinned", "pageable")}
            speeds = [f"{kind} copies {rate / 1e9:.1f} GB/s" for kind, rate in rates.items() if rate]
            terminal.prose(
                joined(f"held {size(result['held_bytes'])} ({ENDINGS[result['stop']]})", *speeds), f"{method:<10}"
            )
    terminal.findings(findings, err=True)
