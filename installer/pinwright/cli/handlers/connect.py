"""`connect`."""

import os
import re
import shlex
import sys
from functools import partial

from pinwright import home, secrets
from pinwright.cli.handlers.serving import the_running_one
from pinwright.cli.handling import Options, finish, machine_of
from pinwright.cli.terminal import Terminal
from pinwright.commands.connect import Connection
from pinwright.commands.outcome import Outcome
from pinwright.errors import BadInput, Finding
from pinwright.serving import running


def run_connect(terminal: Terminal, options: Options) -> int:
    if options["args"] and not options["run"]:
        raise BadInput("usage", "Arguments for the client need --run.")
    name = the_running_one(options | {"profile": None})
    was_running = bool(running.process(name))
    connection = Connection(machine_of(None), name, options["client"].lower(), options["model"], terminal.progress)
    with connection.running():
        outcome = connection.check()
        if connection.mending and _may_mend(terminal, options, outcome):
            outcome = connection.mend()
        if not was_running and not options["run"]:
            outcome.notes.append(
                Finding(
                    "not_running",
                    "info",
                    "The profile is stopped.",
                    f"First: pinwright start --detach {home.quote(name)}",
                )
            )
        code = finish(terminal, [outcome], options, partial(show_connect, with_settings=not options["run"]))
        if code or not options["run"]:
            return code
        terminal.close()
        if terminal.as_json:
            os.dup2(2, 1)
        return connection.run_client(options["args"])


def _may_mend(terminal: Terminal, options: Options, outcome: Outcome) -> bool:
    if options["yes"] or not terminal.can_ask:
        return bool(options["yes"])
    from pinwright.cli.asking import confirm

    terminal.findings([finding for finding in outcome.findings if finding.cause == "late_system_refused"])
    return confirm("Give the profile a mended chat template? It can be rolled back.")


def show_connect(terminal: Terminal, outcome: Outcome, with_settings: bool) -> None:
    """With --run all goes to standard error, since standard output is the client's."""
    for check in outcome.checks:
        terminal.prose(f"{check.name}: {check.detail}", f"  {check.status:<10}", check.status, err=True)
    terminal.findings(outcome.findings, err=True)
    if not with_settings or outcome.verdict == "failed":
        return
    client, key = outcome.extra["client"], terminal.key_expression(outcome.name)
    terminal.line(err=True)
    for variable, value in client["env"].items():
        terminal.line(_assignment(variable, f'"{key}"' if secrets.mask(value) == secrets.MASK else _quoted(value)))
    if client["command"]:
        terminal.line(" ".join(word if re.fullmatch(r"[\w-]+", word) else _quoted(word) for word in client["command"]))


def _quoted(text: str) -> str:
    """For PowerShell on Windows, and else for sh, zsh and fish alike."""
    if sys.platform != "win32":
        return shlex.quote(text)
    return "'" + re.sub("(['\u2018\u2019])", r"\1\1", text) + "'"


def _assignment(variable: str, quoted_value: str) -> str:
    return f"$env:{variable} = {quoted_value}" if sys.platform == "win32" else f"export {variable}={quoted_value}"
