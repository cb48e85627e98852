"""Makes profiles from the configs in a file, or from a server that is running."""

import re
from pathlib import Path

from pinwright.adopt import configs, process
from pinwright.adopt.command import Found, is_bare
from pinwright.config.flags import Flags
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding, Hint, hint
from pinwright.machine.facts import Machine
from pinwright.pipeline import commit, observe
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.plan import planned
from pinwright.planning.intent import as_edits
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import NEVER_PLANNED, State
from pinwright.request.mode import ADOPT
from pinwright.request.request import Request
from pinwright.serving import liveness
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest


def from_file(file: Path, machine: Machine, request: Request, progress: Progress) -> list[Outcome]:
    """Makes a profile from each engine config in a file."""
    found = configs.read(file, request.given.get("engine.name"), search_path=ADOPT.on(machine).is_local)
    message = f"{file} was left as it is, and nothing has been run yet."
    return _adopt(found, machine, request, progress, message)


def from_process(pid: int, machine: Machine, request: Request, progress: Progress) -> list[Outcome]:
    """Makes a profile from a running server's command line, unless Pinwright already runs that server."""
    server = process.server_of(pid)
    for name in profile_names():
        root = liveness.process(name)
        if root and server in liveness.family(root):
            message = f"Process {server.pid} is the server of the profile {name}, which Pinwright already runs."
            raise BadInput("profile_exists", message, hint("To see it", "status", name))
    found = configs.checked(process.read(server), f"Process {server.pid}", request.given.get("engine.name"))
    message = f"Process {server.pid} was left running. Stop it before the setup, which needs its port and memory."
    return _adopt([found], machine, request, progress, message)


def _adopt(found: list[Found], machine: Machine, request: Request, progress: Progress, message: str) -> list[Outcome]:
    """Plans every profile before it commits any. `message` says what became of the source."""
    by_profile = _by_profile(found, request.name)
    outcomes = []
    with transaction.exclusive("adopt", progress):
        plans = {name: _plan(machine, request, Profile(name), each) for name, each in by_profile.items()}
        for name, plan in plans.items():
            profile = Profile(name)
            notes = commit.commit(profile, plan, None) + configs.not_taken_over(by_profile[name])
            notes += [finding.as_warning() for finding in plan.gates.problems(plan.config)]
            notes.append(Finding("not_validated", "info", message, Hint("", profile.setup_command)))
            outcomes.append(Outcome(name, name, plan, changed=True, config_path=profile.config_path, notes=notes))
    return outcomes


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
    """Plans a new profile whose config is the one that was found."""
    template = found.template
    config = found.config
    request = request.with_flags({"engine.name": template.name})
    if found.system_prompt and "chat.system" not in request.given:
        request = request.with_flags({"chat.system": found.system_prompt})
    if profile.record:
        remedy = hint("Use another --name, or first", "remove", profile.name)
        raise BadInput("profile_exists", f"There is already a profile named {profile.name}.", remedy)
    # The shared files' settings were there before this config was adopted, so they are no request to change it.
    shared = {key: digest(value) for key, value in profile.filed(request).values.items() if key not in request.given}
    state = State(engine=template.name, adopted=True, requested=shared, planned_for=NEVER_PLANNED)
    args = Flags.parse(config["args"], template)
    state = as_edits(state, [name for name in template.stripped_under_wsl if name in args], template)
    if template.programs and is_bare(config["exe"]) and "engine.path" not in request.given:
        # It is not on PATH, so setup downloads it.
        state.generated = {"exe": config["exe"]}
        state.managed = ["exe"]
    return planned(observe.intent(ADOPT, machine, request, profile, adopted=(state, config)))
