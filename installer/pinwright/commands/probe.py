"""Measure how much RAM the driver will pin."""

import click

from pinwright.errors import errors_in
from pinwright.pipeline.probe import ENDINGS, probe_pins
from pinwright.system.units import size
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright.ui.views import joined


@options.command("probe", "probe --cap-gib 16")
@click.option("--cap-gib", type=click.FloatRange(0.001, 1e6), help="Stop here.  [default: 75% of RAM]")
def probe(terminal: Terminal, cap_gib: float | None) -> Result:
    data, findings = probe_pins(cap_gib, terminal.progress)

    def show(terminal: Terminal) -> None:
        for method, result in data["methods"].items():
            if ending := ENDINGS.get(result["stop"]):
                rates = {kind: result.get(f"{kind}_bytes_per_second") for kind in ("pinned", "pageable")}
                speeds = [f"{kind} copies {rate / 1e9:.1f} GB/s" for kind, rate in rates.items() if rate]
                terminal.prose(joined(f"pinned {size(result['held_bytes'])} ({ending})", *speeds), f"{method:<10}")
        terminal.findings(findings, err=True)

    return Result(data, findings, show, exit_code=1 if errors_in(findings) else 0)
