"""Make a profile from an engine config or command line."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import click

from pinwright.adopt import configs
from pinwright.adopt.command import Found
from pinwright.config.flags import Flags
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.machine.facts import Machine
from pinwright.pipeline import commit, observe
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.plan import planned
from pinwright.planning.intent import as_edits
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import NEVER_PLANNED, State
from pinwright.request.mode import ADOPT
from pinwright.request.request import Request
from pinwright.system.text_tools import digest
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("adopt ~/Strata/strata-iq3_s.json --name strata", "adopt run-llama.sh")
@click.argument("file", type=options.FILE)
@options.request
@options.machine
@options.yes
def adopt(terminal: Terminal, file: Path, machine: Path | None, yes: bool, **asked: Any) -> Result:
    facts, request, outcomes = options.machine_of(machine), options.request_of(asked), []
    found = _by_profile(configs.read(file, request.given.get("engine.name"), search_path=not machine), request.name)
    with transaction.exclusive("adopt", terminal.progress):
        plans = {name: _plan(facts, request, Profile(name), each) for name, each in found.items()}
        for name, plan in plans.items():
            profile = Profile(name)
            notes = commit.commit(profile, plan, None) + configs.not_taken_over(found[name])
            notes += [finding.as_warning() for finding in plan.gates.problems(plan.config)]
            message = f"{file} was left as it is, and nothing has been run yet."
            notes.append(Finding("not_validated", "info", message, Hint("", profile.setup_command)))
            outcomes.append(Outcome(name, name, plan, True, profile.config_path, notes=notes))
    return Result.of(outcomes, _show, "profiles" if len(outcomes) > 1 else None)


def _by_profile(found: list[Found], name: str | None) -> dict[str, Found]:
    """Several models give several profiles, under their own names. --name picks one of them, or goes in front."""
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
