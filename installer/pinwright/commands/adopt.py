"""`adopt`: a profile from a config or a command line that already works."""

import ntpath
import os
import re
import shutil
from pathlib import Path, PureWindowsPath

from pinwright import files, home, observe
from pinwright.adopt.command import Found
from pinwright.commands.outcome import Outcome
from pinwright.commands.recording import commit
from pinwright.config import document
from pinwright.config.flags import Config, Flags
from pinwright.engines import registry
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding
from pinwright.machine.facts import Machine
from pinwright.planning.intent import as_edits
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import NEVER_PLANNED, State
from pinwright.progress import Progress
from pinwright.propose import planned
from pinwright.request.request import Request
from pinwright.templates import Template
from pinwright.texts import digest


def read(path: Path, machine: Machine, request: Request) -> list[Found]:
    from pinwright.adopt import reading

    reading.refuse_other_format(path)
    text, named = files.read_text(path), request.given.get("engine.name")
    templates = [engine.template for engine in registry.every()]
    if path.suffix.lower() == ".json" or (text.lstrip().startswith("{") and path.suffix != ".sh"):
        config = document.parse(text, path)
        template = next((t for t in templates if (t.name == named if named else _is_for(config, t))), None)
        if not template:
            raise BadInput(
                "unknown_engine", f"{path}: cannot tell which engine {config['exe']} is.", "Name it with --engine."
            )
        return [Found(template, config, None, ())]
    found = reading.read(text, path, templates)
    for each in found:
        if named not in (None, each.template.name):
            raise BadInput(
                "unknown_engine",
                f"{path} starts {each.template.name}, and --engine says {named}.",
                "Leave --engine out.",
            )
    return [
        each._replace(config=_anchored(document.parse(files.dump_json(each.config), path), path, machine))
        for each in found
    ]


def _anchored(config: Config, path: Path, machine: Machine) -> Config:
    """The script's relative paths count from where it lies, or from where it changes to."""
    cwd, exe = os.path.expanduser(config.get("cwd", ".")), os.path.expanduser(config["exe"])
    cwd = cwd if PureWindowsPath(cwd).anchor else os.path.abspath(path.parent / cwd)
    if PureWindowsPath(exe).name == exe:
        exe = (None if machine.file else shutil.which(exe) or shutil.which(exe, path=cwd)) or exe
    elif PureWindowsPath(cwd).drive or PureWindowsPath(exe).drive:
        exe = ntpath.normpath(ntpath.join(cwd, exe))
    elif not PureWindowsPath(exe).anchor:
        exe = os.path.normpath(os.path.join(cwd, exe.replace("\\", "/")))
    return config | {"exe": exe, "cwd": cwd}


def _named(found: list[Found], name: str | None) -> dict[str, Found]:
    """Several models give several profiles, under their own names. --name picks one of them, or goes in front."""
    if len(found) == 1:
        return {name or "default": found[0]}
    own = {re.sub(r"[^\w.+-]+", "-", str(each.label)).strip(".-")[:60]: each for each in found}
    if len(own) < len(found):
        raise BadInput("no_command", "Two of the file's models would get the same profile name.", "Rename one of them.")
    if name in own:
        return {name: own[name]}
    return {f"{name}-{label}" if name else label: each for label, each in own.items()}


def adopt(machine: Machine, request: Request, path: Path, progress: Progress) -> list[Outcome]:
    found, outcomes = _named(read(path, machine, request), request.name), []
    with transaction.exclusive("adopt", progress):
        plans = {name: _plan(machine, request, Profile(name), each) for name, each in found.items()}
        for name, plan in plans.items():
            commit(profile := Profile(name), plan, None)
            notes = [finding.as_warning() for finding in plan.gates(plan.config).problems(plan.config)]
            notes += not_taken_over(found[name])
            message = f"{path} was left as it is, and nothing has been run yet."
            notes.append(Finding("not_validated", "info", message, profile.setup_command))
            outcomes.append(Outcome(name, name, plan, True, profile.config_path, notes=notes))
    return outcomes


def not_taken_over(found: Found) -> list[Finding]:
    return [Finding("not_taken_over", "warning", note) for note in found.notes]


def _plan(machine: Machine, request: Request, profile: Profile, found: Found) -> Plan:
    template, config = found.template, found.config
    request = request.with_flags({"engine.name": template.name})
    if profile.record:
        remedy = f"Use another --name, or first: pinwright remove {home.quote(profile.name)}"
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
        state.generated, state.managed = {"exe": config["exe"]}, ["exe"]  # not on PATH, so setup fetches it
    return planned(observe.intent(machine, request, profile, adopting=(state, config)))


def _is_for(config: Config, template: Template) -> bool:
    program = PureWindowsPath(config["exe"]).name.lower().removesuffix(".exe")
    marked = set(template.marks) & {config["exe"], *config["args"]}
    return bool(marked) or program in [start.split()[0] for start in template.programs or [template.name]]
