"""Check a profile with a client's requests, and give its settings."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import click

from pinwright.errors import BadInput, Finding, Unmet, hint
from pinwright.pipeline.connect import KEY_PLACEHOLDER, check_connection, repair_template, template_faults
from pinwright.pipeline.outcome import Outcome
from pinwright.serving import clients, liveness, session
from pinwright.system import redact
from pinwright.ui import options, restarting, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("connect claude --run", "connect openai --name coder", "connect aider --run -- main.py")
@click.argument("client")
@click.argument("args", nargs=-1)
@options.name
@options.router_model
@click.option("--run", is_flag=True, help="Start the client with the settings, and with ARGS.")
@click.option("--yes", "-y", is_flag=True, help="Take a repaired chat template, where one is needed.")
@restarting.option
def connect(
    terminal: Terminal,
    client: str,
    args: tuple[str, ...],
    name: str | None,
    model: str | None,
    run: bool,
    restart: bool,
    yes: bool,
) -> Result:
    if args and not run:
        raise BadInput("usage", "Arguments for the client need --run.")
    name, model = session.route(options.named(name) or liveness.likeliest_profile(), model)
    terminal.acts_on(name)
    client = client.lower()
    clients.get(client)  # refuses an unknown client before anything is started
    notes = terminal.cleanup.enter_context(session.using(name, terminal.progress))
    connection = check_connection(name, client, model, terminal.progress)
    if connection.repair and (yes or _agrees_to_repair(terminal, connection.outcome)):
        may_restart = restarting.consent(terminal, restart or yes or liveness.is_temporary(name), yes)
        if failure := repair_template(name, connection.repair, may_restart, terminal.progress):
            return Result.of([failure], _show_checks)
        connection = check_connection(name, client, model, terminal.progress)
        connection.outcome.changed = True
    outcome = connection.outcome
    outcome.notes += notes
    if liveness.is_temporary(name) and not run:
        remedy = hint("First", "start", "--detach", name)
        outcome.notes.append(Finding("not_running", "info", "The profile is stopped.", remedy))
    result = Result.of([outcome], _show_checks if run else _show_settings)
    if run and not result.exit_code:
        result.then = partial(_run_client, terminal, connection.settings, args)
    return result


connect.help = f"{connect.help}\n\nCLIENT is one of {', '.join(clients.names())}."


def _agrees_to_repair(terminal: Terminal, outcome: Outcome) -> bool:
    if not terminal.can_ask:
        return False
    terminal.findings(template_faults(outcome))
    return terminal.confirm("Give the profile a repaired chat template? It can be rolled back.")


def _run_client(terminal: Terminal, settings: clients.ClientSettings, more: Sequence[str]) -> int:
    """Runs the client in this terminal with its settings, and returns its exit code."""
    client = clients.get(settings.name)
    argv = [*settings.command, *more]
    if not argv:
        raise BadInput("usage", f"Name the program to run with {client.title}' settings, after --.")
    program = shutil.which(argv[0])
    if not program:
        remedy = client.install and f"Install it: {client.install}"
        raise Unmet("client_missing", f"There is no {argv[0]} on PATH.", remedy)
    terminal.close()
    output = 2 if terminal.as_json else None  # standard output holds only our JSON
    with subprocess.Popen([program, *argv[1:]], env=os.environ | settings.env, stdout=output) as child:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the client
        try:
            code = child.wait()
        finally:
            child.terminate()
    return code if code >= 0 else 128 - code  # as a shell reports a signal


def _show_checks(terminal: Terminal, outcome: Outcome) -> None:
    """Prints the checks on standard error, since standard output is for the settings or for the client."""
    for check in outcome.checks:
        views.show_check(terminal, check, err=True)
    terminal.findings(outcome.findings, err=True)


def _show_settings(terminal: Terminal, outcome: Outcome) -> None:
    """Prints the checks, and then the shell lines that configure the client."""
    _show_checks(terminal, outcome)
    if outcome.verdict == "failed":
        return
    terminal.line(err=True)
    if elsewhere := outcome.extra.get("network_client"):
        terminal.line(label="On another device", bold=True, err=True)
        for path, text in elsewhere["files"].items():
            terminal.line(f"# Save this as {path}:", err=True)
            terminal.line(text.rstrip(), err=True)
        for line in _shell_lines(elsewhere, KEY_PLACEHOLDER):
            terminal.line(line, err=True)
        terminal.line(label="\nOn this computer", bold=True, err=True)
    for line in _shell_lines(outcome.extra["client"], terminal.key_expression(outcome.name)):
        terminal.line(line)


def _shell_lines(client: dict[str, Any], key: str) -> Iterator[str]:
    """Yields the lines that set the client's variables and start it. `key` is printed in place of the API key."""
    for variable, value in client["env"].items():
        quoted = f'"{key}"' if redact.mask(value) == redact.MASK else _quoted(value)
        yield f"$env:{variable} = {quoted}" if sys.platform == "win32" else f"export {variable}={quoted}"
    if client["command"]:
        yield " ".join(word if re.fullmatch(r"[\w-]+", word) else _quoted(word) for word in client["command"])


def _quoted(text: str) -> str:
    """Quotes a word for PowerShell on Windows, and elsewhere for sh, zsh and fish alike."""
    if sys.platform != "win32":
        return shlex.quote(text)
    return "'" + re.sub("(['\u2018\u2019])", r"\1\1", text) + "'"
