"""Show what this machine has."""

from pathlib import Path

from pinwright.planning import capacity
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("detect", "detect --json > machine.json")
@options.machine
def detect(terminal: Terminal, machine: Path | None) -> Result:
    facts = options.machine_of(machine)
    findings = list(capacity.machine_findings(facts))

    def show(terminal: Terminal) -> None:
        views.show_machine(terminal, facts)
        terminal.findings(findings, err=True)

    return Result(facts.as_json(), findings, show)
