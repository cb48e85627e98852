"""Reads the engine configs in any file that a user names: JSON as it is, and anything else as a launch file."""

import ntpath
import os
import shutil
from pathlib import Path, PureWindowsPath

from pinwright.adopt import launch_files
from pinwright.adopt.command import Found, is_bare, program_of
from pinwright.adopt.unknowns import ADOPT_THE_PROCESS
from pinwright.adopt.wrappers import templates
from pinwright.config import document
from pinwright.config.flags import Config
from pinwright.errors import BadInput, Finding, Remedy
from pinwright.system import disk, files
from pinwright.tables.engine_spec import Template

OTHER_FORMATS: dict[str, tuple[str, Remedy]] = {
    ".nix": ("a Nix module", "Adopt the unit that NixOS generates, in /etc/systemd/system."),
    ".py": ("a Python program", ADOPT_THE_PROCESS),
    ".plist": ("a launchd agent", ADOPT_THE_PROCESS),
    "dockerfile": ("a Dockerfile", "Adopt the docker run command or the compose file that starts it."),
}


def read(path: Path, named: str | None, search_path: bool) -> list[Found]:
    """Reads a file for the engine that the user has `named`, if any. `search_path` looks for a bare program on PATH."""
    if other := OTHER_FORMATS.get(path.suffix.lower() or path.name.lower()):
        kind, remedy = other
        raise BadInput("no_command", f"{path} is {kind}, which Pinwright does not read.", remedy)
    text = files.read_text(path)
    if path.suffix.lower() == ".json" or (text.lstrip().startswith("{") and path.suffix != ".sh"):
        config = document.parse(text, path)
        for template in templates():
            if template.name == named or (not named and _is_for(config, template)):
                return [Found(template, config)]
        message = f"{path}: cannot tell which engine {config['exe']} is."
        raise BadInput("unknown_engine", message, "Name it with --engine.")
    found = [checked(each, path, named) for each in launch_files.read(text, path)]
    return [each._replace(config=_anchored(each.config, path, search_path)) for each in found]


def checked(found: Found, source: object, named: str | None) -> Found:
    """Checks a config as if it had been read from JSON, which also notes its secrets."""
    if named not in (None, found.template.name):
        message = f"{source} starts {found.template.name}, and --engine says {named}."
        raise BadInput("unknown_engine", message, "Leave --engine out.")
    return found._replace(config=document.parse(disk.dump_json(found.config), source))


def _anchored(config: Config, path: Path, search_path: bool) -> Config:
    """Makes the program and the folder absolute. They count from the script's folder, or from where it changes to."""
    cwd = os.path.expanduser(config.get("cwd", "."))
    if not PureWindowsPath(cwd).anchor:
        cwd = os.path.abspath(path.parent / cwd)
    exe = os.path.expanduser(config["exe"])
    if is_bare(exe):
        if search_path:
            exe = shutil.which(exe) or shutil.which(exe, path=cwd) or exe
    elif not exe.startswith("/") and (PureWindowsPath(cwd).drive or PureWindowsPath(exe).drive):
        exe = ntpath.normpath(ntpath.join(cwd, exe))
    elif not PureWindowsPath(exe).anchor:
        exe = os.path.normpath(os.path.join(cwd, exe.replace("\\", "/")))
    return config | {"exe": exe, "cwd": cwd}


def not_taken_over(found: Found) -> list[Finding]:
    return [Finding("not_taken_over", "warning", note) for note in found.notes]


def _is_for(config: Config, template: Template) -> bool:
    if set(template.marks) & {config["exe"], *config["args"]}:
        return True
    return program_of(config["exe"]) in [start.split()[0] for start in template.programs or [template.name]]
