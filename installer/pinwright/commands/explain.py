"""Name the cause of a failure in LOG (- for standard input)."""

from pathlib import Path
from typing import IO, Any

import click

from pinwright.errors import BadInput
from pinwright.explain import report, scan
from pinwright.serving import ports
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal

FIRST_PORT = 8090


@options.command("explain server.log", 'explain --text "cudaHostRegister failed: out of memory"')
@click.argument("log", type=click.File("rb"), required=False)
@click.option("--text", help="A pasted message, in place of a log.")
@options.engine
@options.machine
def explain(terminal: Terminal, log: IO[bytes] | None, text: str | None, machine: Path | None, **asked: Any) -> Result:
    if (log is None) == (text is None):
        raise BadInput("usage", "Give either a log, - for standard input, or --text.")
    engine = options.request_of(asked).flags.get("engine.name")
    free_port = None if machine else ports.spare("127.0.0.1", FIRST_PORT, ports.of_profiles(""), count=2)
    blocks = scan.blocks(log) if log else [text or ""]
    findings = report.explain(options.machine_of(machine), blocks, engine, free_port)

    def show(terminal: Terminal) -> None:
        for number, finding in enumerate(findings, 1):
            terminal.line(label=f"{number}. {finding.cause}", colour=finding.severity, bold=True)
            terminal.prose(finding.message, indent=3)
            terminal.hint(finding.hint, indent=3)

    return Result({}, findings, show, are_problems=False)
