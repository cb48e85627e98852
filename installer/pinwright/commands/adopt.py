"""`adopt`: a profile from a config or a command line that already works."""

import os
import shutil
from pathlib import Path, PureWindowsPath

from pinwright import files, home, observe
from pinwright.commands.outcome import Outcome
from pinwright.commands.recording import commit
from pinwright.config import commandline, document
from pinwright.config.flags import Config
from pinwright.engines import registry
from pinwright.engines.interface import Engine
from pinwright.errors import BadInput, Finding
from pinwright.machine.facts import Machine
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import State
from pinwright.progress import Progress
from pinwright.propose import planned
from pinwright.request.request import Request
from pinwright.templates import Template
from pinwright.texts import digest


def read(path: Path, machine: Machine, request: Request) -> tuple[Engine, Config]:
    text, named = files.read_text(path), request.given.get("engine.name")
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        found = document.parse(text, path)
        engine = (
            registry.get(named) if named else next((e for e in registry.every() if _is_for(found, e.template)), None)
        )
        if not engine:
            raise BadInput(
                "unknown_engine", f"{path}: cannot tell which engine {found['exe']} is.", "Name it with --engine."
            )
        return engine, found
    programs = {start: engine.template.name for engine in registry.every() for start in engine.template.programs}
    name, found = commandline.read(text, path, programs)
    if named not in (None, name):
        raise BadInput("unknown_engine", f"{path} starts {name}, and --engine says {named}.", "Leave --engine out.")
    found = document.parse(files.dump_json(found), path)
    # The script's relative paths count from where it lies, or from where it changes to.
    cwd = os.path.expanduser(found.get("cwd", "."))
    found["cwd"] = cwd if PureWindowsPath(cwd).anchor else os.path.abspath(path.parent / cwd)
    exe = os.path.expanduser(found["exe"])
    if PureWindowsPath(exe).name == exe:
        found["exe"] = (None if machine.file else shutil.which(exe) or shutil.which(exe, path=found["cwd"])) or exe
    else:
        found["exe"] = exe if PureWindowsPath(exe).anchor else os.path.normpath(os.path.join(found["cwd"], exe))
    return registry.get(name), found


def adopt(machine: Machine, request: Request, path: Path, progress: Progress) -> Outcome:
    engine, found = read(path, machine, request)
    name, template = request.name or "default", engine.template
    request = request.with_flags({"engine.name": template.name})
    with transaction.exclusive("adopt", progress):
        profile = Profile(name)
        if profile.record:
            remedy = f"Use another --name, or first: pinwright remove {home.quote(name)}"
            raise BadInput("profile_exists", f"There is already a profile named {name}.", remedy)
        # The shared files' settings were there before this config was adopted, so they are no request to change it.
        shared = {
            key: digest(value) for key, value in profile.filed(request).values.items() if key not in request.given
        }
        state = State(engine=template.name, adopted=True, requested=shared)
        # With no value, so that it differs from the adopted one. Deleting it later is then an edit like any other.
        if stripped := [flag for flag in template.stripped_under_wsl if flag in found["args"]]:
            state.generated = {"args": stripped}
        if (
            template.programs
            and PureWindowsPath(found["exe"]).name == found["exe"]
            and "engine.path" not in request.given
        ):
            state.generated, state.managed = {"exe": found["exe"]}, ["exe"]  # not on PATH, so setup fetches it
        plan = planned(observe.intent(machine, request, profile, adopting=(state, found)))
        commit(profile, plan, None)
    notes = [finding.as_warning() for finding in plan.gates(plan.config).problems(plan.config)]
    message = f"{path} was left as it is, and nothing has been run yet."
    notes.append(Finding("not_validated", "info", message, profile.setup_command))
    return Outcome(name, name, plan, True, profile.config_path, notes=notes)


def _is_for(config: Config, template: Template) -> bool:
    program = PureWindowsPath(config["exe"]).name.lower().removesuffix(".exe")
    marked = set(template.marks) & {config["exe"], *config["args"]}
    return bool(marked) or program in [start.split()[0] for start in template.programs or [template.name]]
