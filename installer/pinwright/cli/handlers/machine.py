"""`detect`, `probe`, `explain` and `schema`, which concern no profile."""

from typing import IO, Any

from pinwright.cli.handling import Options, machine_of, request_of
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import joined, show_machine
from pinwright.commands import probe
from pinwright.commands.explain import explain
from pinwright.diagnosis.scan import blocks
from pinwright.errors import BadInput
from pinwright.planning.capacity import machine_findings
from pinwright.request.keys import json_schema
from pinwright.units import size


def run_detect(terminal: Terminal, options: Options) -> int:

    machine = machine_of(options["machine"])
    if not terminal.as_json:
        show_machine(terminal, machine)
    terminal.result(machine.as_json(), list(machine_findings(machine)))
    return 0


def run_probe(terminal: Terminal, options: Options) -> int:

    data, findings = probe.probe(machine_of(None), options["cap_gib"], terminal.progress)
    if not terminal.as_json:
        show_probe(terminal, data)
    terminal.result(data, findings)
    return int(any(finding.severity == "error" for finding in findings))


def run_explain(terminal: Terminal, options: Options) -> int:

    log: IO[bytes] | None = options["log"]
    if (log is None) == (options["text"] is None):
        raise BadInput("usage", "Give either a log, - for standard input, or --text.")
    machine, request = machine_of(options["machine"]), request_of(options)
    findings = explain(machine, blocks(log) if log else [options["text"]], request.flags.get("engine.name"))
    terminal.result({}, findings, are_the_answer=True)
    return 0


def run_schema(terminal: Terminal, options: Options) -> int:

    terminal.json(json_schema())
    return 0


def show_probe(terminal: Terminal, data: dict[str, Any]) -> None:
    endings = {
        "refused": "the driver refused more",
        "cap": "the cap; nothing was refused",
        "floor": "our own floor of free RAM; nothing was refused",
    }
    for method, result in data["methods"].items():
        if result["stop"] in endings:
            speeds = [
                f"{kind} copies {result[f'{kind}_bytes_per_second'] / 1e9:.1f} GB/s"
                for kind in ("pinned", "pageable")
                if f"{kind}_bytes_per_second" in result
            ]
            terminal.prose(
                joined(f"held {size(result['held_bytes'])} ({endings[result['stop']]})", *speeds), f"{method:<10}"
            )
