"""What every command's handler shares: its errors, its machine and request, and its exit code."""

import contextlib
import importlib
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pinwright.cli.terminal import Terminal
from pinwright.commands.outcome import Outcome
from pinwright.errors import BadInput, Finding, as_failure
from pinwright.machine import detect, stored
from pinwright.machine.facts import Machine
from pinwright.profiles.profile import default_name
from pinwright.request.reading import read_request
from pinwright.request.request import Request

Options = dict[str, Any]

INTERRUPTED = 130

OPTION_KEYS = {"name": "name", "engine": "engine.name", "model": "model.id", "context": "model.context"}


def run(handler: str, options: Options) -> int:
    terminal = Terminal(as_json=options["as_json"], plain=options.get("ci", False))
    for stop in (signal.SIGINT, signal.SIGTERM):  # a background job starts with the first ignored
        signal.signal(stop, signal.default_int_handler)
    try:
        with contextlib.closing(terminal):
            module, _, function = handler.partition(":")
            code: int = getattr(importlib.import_module(f"pinwright.cli.handlers.{module}"), function)(
                terminal, options
            )
            return code
    except Exception as caught:
        error = as_failure(caught)
        terminal.result({"verdict": "failed", "changed": False}, error.findings)
        return error.exit_code
    except KeyboardInterrupt:
        terminal.result(
            {}, [Finding("interrupted", "error", "Interrupted. No profile is half changed, and downloads will resume.")]
        )
        os._exit(INTERRUPTED)  # a download in another thread cannot be cancelled


def named(options: Options) -> str | None:
    given = (options["profile"], options["name"], os.environ.get("PINWRIGHT_NAME") or None)
    return next((name for name in given if name is not None), None)


def the_profile(options: Options) -> str:
    return named(options) or default_name()


def machine_of(path: Path | None) -> Machine:
    return stored.load(path) if path else detect.detect()


def request_of(options: Options) -> Request:
    words = {}
    for pair in options.get("sets", ()):
        key, equals, value = pair.partition("=")
        if not equals:
            raise BadInput("bad_value", f"--set {pair}: write it as KEY=VALUE, like --set model.context=32K.")
        words[key] = value
    words |= {key: options[option] for option, key in OPTION_KEYS.items() if options.get(option) is not None}
    return read_request(words, options.get("from_files", ()), options.get("update", False))


def finish(
    terminal: Terminal,
    outcomes: list[Outcome],
    options: Options,
    show: Callable[[Terminal, Outcome], None],
    listed: str | None = None,
) -> int:
    """Shows outcomes, alone or as a list under the key `listed`, and returns the gravest exit code."""
    if terminal.as_json:
        data = outcomes[0].as_json() if len(outcomes) == 1 else {}
        if listed:
            data |= {listed: [each.as_json() for each in outcomes], "changed": any(each.changed for each in outcomes)}
            if verdicts := [each.verdict for each in outcomes if each.checks or each.error]:
                data["verdict"] = min(verdicts, key=["failed", "degraded", "passed", "predicted", "skipped"].index)
        findings = dict.fromkeys(finding for outcome in outcomes for finding in outcome.findings)
        terminal.result(data, sorted(findings, key=lambda finding: finding.severity != "error"))
    else:
        for outcome in outcomes:
            show(terminal, outcome)
    codes = {outcome.exit_code(options.get("ci", False), options.get("require", ())) for outcome in outcomes}
    return next((code for code in (2, 1, 3, 77) if code in codes), 0)
