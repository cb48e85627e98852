"""Check a profile with a client's requests, and give its settings.

CLIENT is claude, codex, opencode, aider, continue, openai or anthropic.
"""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import click

from pinwright import home, secrets
from pinwright.apply import Apply
from pinwright.checks.check import Check, worst
from pinwright.checks.client import ClientChecks
from pinwright.config.lint import matching
from pinwright.errors import BadInput, Failed, Finding, Unmet, hint
from pinwright.machine import detect
from pinwright.outcome import Outcome
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, profile_names
from pinwright.progress import Progress
from pinwright.propose import longest_context, standing_plan
from pinwright.request.request import Request
from pinwright.serving import chat_template, clients, running, session
from pinwright.store import created
from pinwright.texts import digest
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("connect claude --run", "connect openai --name coder", "connect aider --run -- main.py")
@click.argument("client")
@click.argument("args", nargs=-1)
@options.name
@click.option("--model", metavar="NAME", help="Which of a router's models.  [default: its first]")
@click.option("--run", is_flag=True, help="Start the client with the settings, and with ARGS.")
@click.option("--yes", "-y", is_flag=True, help="Take a repaired chat template, where one is needed.")
def connect(
    terminal: Terminal, client: str, args: tuple[str, ...], name: str | None, model: str | None, run: bool, yes: bool
) -> Result:
    if args and not run:
        raise BadInput("usage", "Arguments for the client need --run.")
    name = terminal.acts_on(options.named(name) or running.likeliest_profile())
    client = client.lower()
    clients.get(client)
    notes = terminal.cleanup.enter_context(session.using(name, terminal.progress))
    connection = _check(name, client, model, terminal.progress)
    if connection.repair and (yes or _agrees_to_repair(terminal, connection.outcome)):
        if failure := _repair(name, *connection.repair, terminal.progress):
            return Result.of([failure], _show_checks)
        connection = _check(name, client, model, terminal.progress)
        connection.outcome.changed = True
    outcome = connection.outcome
    outcome.notes += notes
    if running.is_temporary(name) and not run:
        outcome.notes.append(
            Finding("not_running", "info", "The profile is stopped.", hint("First", "start", "--detach", name))
        )
    result = Result.of([outcome], _show_checks if run else _show_settings)
    if run and not result.exit_code:
        result.then = partial(_run_client, terminal, connection.settings, args)
    return result


class Connection(NamedTuple):
    outcome: Outcome
    settings: clients.ClientSettings
    repair: tuple[str, Path] | None  # the profile whose chat template needs it, and the repaired template


def _check(name: str, client: str, wanted_model: str | None, progress: Progress) -> Connection:
    server = session.reach(name, wanted_model, progress)
    launch, key, model, warnings = server
    is_member = model in Profile(name).contents()[0].state.members and model in profile_names()
    owner = model if is_member else name
    properties = server.ask(f"/props?model={quote(model, safe='')}")[1]
    properties = properties if isinstance(properties, dict) else {}
    plan = standing_plan(detect.detect(), Profile(owner))
    context = (properties.get("default_generation_settings") or {}).get("n_ctx") or plan.footprint.context
    template, checker = (
        plan.template,
        ClientChecks(clients.get(client), model, server.ask, partial(longest_context, plan.machine, owner)),
    )
    if plan.model.embeds and clients.get(client).embeds:
        checks = [checker.embeddings()]
    else:
        checks = checker.checks(context, matching(template.cache_spoilers, plan.flags, plan.build.version), progress)
    _remember(owner, client, checks, progress)
    outcome = Outcome(name, owner, checks=checks, notes=warnings)
    settings = clients.settings_for(client, name, launch.url, model, key, context)
    settings, kept = clients.write_files(settings, [launch.url, key or clients.NO_KEY, model])
    outcome.notes += kept
    outcome.extra = {"client": settings._asdict(), "url": launch.url, "model": model}
    outcome.extra["verdict"] = worst(check.status for check in checks)
    can_repair = "model.chat_template" in template.settings and "late-system" in clients.get(client).needs
    if not (can_repair and _template_faults(outcome) and properties.get("chat_template")):
        return Connection(outcome, settings, None)
    repaired = chat_template.repaired(properties["chat_template"])
    created.write(copy := home.root() / "templates" / f"{digest(repaired)[:12]}.jinja", repaired)
    message = f"A copy of the chat template that takes a late system message as an ordinary turn is at {copy}."
    remedy = hint("To make it the profile's", "connect", client, "--name", name, "--yes")
    outcome.notes.append(Finding("template_mended", "info", message, remedy))
    return Connection(outcome, settings, (owner, copy))


def _template_faults(outcome: Outcome) -> list[Finding]:
    return [finding for finding in outcome.findings if finding.cause in ("late_system_refused", "prompt_rewritten")]


def _remember(name: str, client: str, checks: list[Check], progress: Progress) -> None:
    """So that an update which breaks this client is held back. A home that cannot be written is no reason to fail."""
    passed = [check.name for check in checks if check.status == "passed"]
    with contextlib.suppress(OSError, Failed):
        record = (profile := Profile(name)).contents()[0]
        if record.state.clients.get(client) != passed:
            state = record.state.model_copy(update={"clients": record.state.clients | {client: passed}})
            with transaction.exclusive("connect", progress):
                profile.commit({}, record.model_copy(update={"state": state}))


def _agrees_to_repair(terminal: Terminal, outcome: Outcome) -> bool:
    if not terminal.can_ask:
        return False
    terminal.findings(_template_faults(outcome))
    return terminal.confirm("Give the profile a repaired chat template? It can be rolled back.")


def _repair(name: str, owner: str, template: Path, progress: Progress) -> Outcome | None:
    """Goes through setup, so that the change is checked and can be rolled back. Returns the failure, if any."""
    for each in dict.fromkeys((owner, name)):  # a router then follows its member
        request = Request({"model.chat_template": str(template)} if each == owner else {})
        outcome = Apply(detect.detect(), request, each, progress, restart=True).run()
        if outcome.verdict == "failed":
            return outcome
    return None


def _run_client(terminal: Terminal, settings: clients.ClientSettings, more: Sequence[str]) -> int:
    argv, client = [*settings.command, *more], clients.get(settings.name)
    if not argv:
        raise BadInput("usage", f"Name the program to run with {client.title}' settings, after --.")
    if not (program := shutil.which(argv[0])):
        raise Unmet(
            "client_missing", f"There is no {argv[0]} on PATH.", client.install and f"Install it: {client.install}"
        )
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
    """On standard error, since standard output is for the settings or for the client."""
    for check in outcome.checks:
        terminal.prose(f"{check.name}: {check.detail}", f"  {check.status:<10}", check.status, err=True)
    terminal.findings(outcome.findings, err=True)


def _show_settings(terminal: Terminal, outcome: Outcome) -> None:
    _show_checks(terminal, outcome)
    if outcome.verdict == "failed":
        return
    client, key = outcome.extra["client"], terminal.key_expression(outcome.name)
    terminal.line(err=True)
    for variable, value in client["env"].items():
        quoted = f'"{key}"' if secrets.mask(value) == secrets.MASK else _quoted(value)
        terminal.line(f"$env:{variable} = {quoted}" if sys.platform == "win32" else f"export {variable}={quoted}")
    if client["command"]:
        terminal.line(" ".join(word if re.fullmatch(r"[\w-]+", word) else _quoted(word) for word in client["command"]))


def _quoted(text: str) -> str:
    """For PowerShell on Windows, and else for sh, zsh and fish alike."""
    if sys.platform != "win32":
        return shlex.quote(text)
    return "'" + re.sub("(['\u2018\u2019])", r"\1\1", text) + "'"
