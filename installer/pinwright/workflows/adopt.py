"""`adopt`: a profile from a config or a command line that already works."""

import os
import shutil
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pinwright import files, home
from pinwright.config import commandline, document
from pinwright.config.flags import Config
from pinwright.engines import registry
from pinwright.engines.base import Engine
from pinwright.errors import BadInput, Finding
from pinwright.measure import config_check
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import State
from pinwright.progress import Progress
from pinwright.texts import digest
from pinwright.workflows.order import Order, gather
from pinwright.workflows.outcome import Outcome
from pinwright.workflows.planning import propose
from pinwright.workflows.setup import commit


def read(path: Path, order: Order) -> tuple[Engine, Config]:
    text = files.read_text(path)
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        found = document.parse(text, path)
        named = order.given.get("engine.name")
        engine = registry.get(named) if named else next((e for e in registry.every() if e.recognises(found)), None)
        if not engine:
            raise BadInput(
                "unknown_engine", f"{path}: cannot tell which engine {found['exe']} is.", "Name it with --engine."
            )
        return engine, found
    programs = {engine.name: engine.template.program for engine in registry.every() if engine.template.program}
    name, found = commandline.read(text, path, programs)
    found = document.parse(files.dump_json(found), path)
    # The script's relative paths count from where it lies, or from where it changes to.
    cwd = os.path.expanduser(found.get("cwd", "."))
    found["cwd"] = cwd if PureWindowsPath(cwd).anchor else os.path.abspath(path.parent / cwd)
    exe = os.path.expanduser(found["exe"])
    if PureWindowsPath(exe).name == exe:
        found["exe"] = (
            None if order.machine.file else shutil.which(exe) or shutil.which(exe, path=found["cwd"])
        ) or exe
    else:
        found["exe"] = exe if PureWindowsPath(exe).anchor else os.path.normpath(os.path.join(found["cwd"], exe))
    return registry.get(name), found


def adopt(order: Order, path: Path, progress: Progress) -> Outcome:
    engine, found = read(path, order)
    name, order = order.name or "default", replace(order, flags=order.flags | {"engine.name": engine.name})
    with transaction.exclusive("adopt", progress):
        profile = Profile(name)
        if profile.record:
            raise BadInput(
                "profile_exists",
                f"There is already a profile named {name}.",
                f"Use another --name, or first: pinwright remove {home.quote(name)}",
            )
        # The shared files' settings were there before this config was adopted, so they are no request to change it.
        shared = {key: digest(value) for key, value in gather(order, profile).values.items() if key not in order.given}
        state = State(engine=engine.name, adopted=True, requested=shared)
        # With no value, so that it differs from the adopted one. Deleting it later is then an edit like any other.
        if stripped := [flag for flag in engine.template.stripped_under_wsl if flag in found["args"]]:
            state.generated = {"args": stripped}
        if (
            engine.template.program
            and PureWindowsPath(found["exe"]).name == found["exe"]
            and "engine.path" not in order.given
        ):
            state.generated, state.managed = (
                {"exe": found["exe"]},
                ["exe"],
            )  # not on PATH, so setup fetches it
        proposal = propose(order, profile, adopting=(state, found))
        commit(proposal, None)
    notes = [f._replace(severity="warning") for f in config_check.problems(proposal.plan)]
    notes.append(
        Finding(
            "not_validated",
            "info",
            f"{path} was left as it is, and nothing has been run yet.",
            profile.setup_command,
        )
    )
    return Outcome(name, proposal.plan, True, profile.config_path, notes=notes)
