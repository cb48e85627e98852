"""Make a profile from an engine config, a launch file or a running server."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import click
import psutil

from pinwright import observe, recording
from pinwright.adopt import configs, process
from pinwright.adopt.command import Found
from pinwright.config.flags import Flags
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.machine.facts import Machine
from pinwright.mode import ADOPT
from pinwright.outcome import Outcome
from pinwright.planning.intent import as_edits
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import NEVER_PLANNED, State
from pinwright.propose import planned
from pinwright.request.request import Request
from pinwright.serving import running
from pinwright.texts import digest
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("adopt ~/Strata/strata-iq3_s.json --name strata", "adopt run-llama.sh", "adopt --pid 4242")
@click.argument("file", type=options.FILE, required=False)
@click.option("--pid", type=click.IntRange(1), metavar="PID", help="A server that is running. It is left running.")
@options.request
@options.machine
@options.yes
def adopt(
    terminal: Terminal, file: Path | None, pid: int | None, machine: Path | None, yes: bool, **asked: Any
) -> Result:
    facts = options.machine_of(machine)
    request = options.request_of(asked)
    engine = request.given.get("engine.name")
    if file and not pid:
        engines = configs.read(file, engine, search_path=not machine)
        message = f"{file} was left as it is, and nothing has been run yet."
    elif pid and not file:
        server = process.server_of(pid)
        _refuse_our_own(server)
        engines = [configs.checked(process.read(server), f"Process {server.pid}", engine)]
        message = f"Process {server.pid} was left running. Stop it before the setup, which needs its port and memory."
    else:
        raise BadInput("usage", "adopt takes either a FILE or --pid, and not both.")
    found = _by_profile(engines, request.name)
    outcomes = []
    with transaction.exclusive("adopt", terminal.progress):
        plans = {name: _plan(facts, request, Profile(name), each) for name, each in found.items()}
        for name, plan in plans.items():
            profile = Profile(name)
            notes = recording.commit(profile, plan, None) + configs.not_taken_over(found[name])
            notes += [finding.as_warning() for finding in plan.gates.problems(plan.config)]
            notes.append(Finding("not_validated", "info", message, Hint("", profile.setup_command)))
            outcomes.append(Outcome(name, name, plan, True, profile.config_path, notes=notes))
    return Result.of(outcomes, _show, "profiles" if len(outcomes) > 1 else None)


def _refuse_our_own(server: psutil.Process) -> None:
    for name in profile_names():
        root = running.process(name)
        if root and server in running.family(root):
            message = f"Process {server.pid} is the server of the profile {name}, which Pinwright already runs."
            raise BadInput("profile_exists", message, hint("To see it", "status", name))


def _by_profile(found: list[Found], name: str | None) -> dict[str, Found]:
    """Names the profiles. Several models keep their own names, and --name picks one of them or goes in front."""
    if len(found) == 1:
        return {name or "default": found[0]}
    own = {re.sub(r"[^\w.+-]+", "-", str(each.label)).strip(".-")[:60]: each for each in found}
    if len(own) < len(found):
        raise BadInput("no_command", "Two of the file's models would get the same profile name.", "Rename one of them.")
    if name in own:
        return {name: own[name]}
    return {f"{name}-{label}" if name else label: each for label, each in own.items()}


def _plan(machine: Machine, request: Request, profile: Profile, found: Found) -> Plan:
    template, config = found.template, found.config
    request = request.with_flags({"engine.name": template.name})
    if profile.record:
        remedy = hint("Use another --name, or first", "remove", profile.name)
        raise BadInput("profile_exists", f"There is already a profile named {profile.name}.", remedy)
    # The shared files' settings were there before this config was adopted, so they are no request to change it.
    shared = {key: digest(value) for key, value in profile.filed(request).values.items() if key not in request.given}
    state = State(engine=template.name, adopted=True, requested=shared, planned_for=NEVER_PLANNED)
    args = Flags.parse(config["args"], template)
    state = as_edits(state, [name for name in template.stripped_under_wsl if name in args], template)
    if (
        template.programs
        and PureWindowsPath(config["exe"]).name == config["exe"]
        and "engine.path" not in request.given
    ):
        state.generated, state.managed = {"exe": config["exe"]}, ["exe"]  # not on PATH, so setup downloads it
    return planned(observe.intent(ADOPT, machine, request, profile, adopted=(state, config)))


def _show(terminal: Terminal, outcome: Outcome) -> None:
    if outcome.plan:
        terminal.heading(f"Adopted as {views.title_of(outcome, outcome.plan)}")
        terminal.line(f"  {outcome.config_path}")
        views.show_changes(terminal, outcome.plan)
    terminal.findings(outcome.findings)
