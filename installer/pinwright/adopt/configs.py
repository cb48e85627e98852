"""Reads the engine configs in any file that a user names: JSON as it is, and anything else through `reading`."""

import ntpath
import os
import shutil
from pathlib import Path, PureWindowsPath

from pinwright.adopt import reading
from pinwright.adopt.command import Found
from pinwright.config import document
from pinwright.config.flags import Config
from pinwright.errors import BadInput, Finding
from pinwright.system import disk, files
from pinwright.tables import shipped
from pinwright.tables.engine_spec import Template


def read(path: Path, named: str | None, search_path: bool) -> list[Found]:
    """`named` is the engine that the user says it is for. With `search_path`, a bare program is looked for on PATH."""
    reading.refuse_other_format(path)
    text, templates = files.read_text(path), [shipped.load(folder) for folder in shipped.folders()]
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
        each._replace(config=_anchored(document.parse(disk.dump_json(each.config), path), path, search_path))
        for each in found
    ]


def _anchored(config: Config, path: Path, search_path: bool) -> Config:
    """The script's relative paths count from where it lies, or from where it changes to."""
    cwd, exe = os.path.expanduser(config.get("cwd", ".")), os.path.expanduser(config["exe"])
    cwd = cwd if PureWindowsPath(cwd).anchor else os.path.abspath(path.parent / cwd)
    if PureWindowsPath(exe).name == exe:
        exe = (search_path and (shutil.which(exe) or shutil.which(exe, path=cwd))) or exe
    elif not exe.startswith("/") and (PureWindowsPath(cwd).drive or PureWindowsPath(exe).drive):
        exe = ntpath.normpath(ntpath.join(cwd, exe))
    elif not PureWindowsPath(exe).anchor:
        exe = os.path.normpath(os.path.join(cwd, exe.replace("\\", "/")))
    return config | {"exe": exe, "cwd": cwd}


def not_taken_over(found: Found) -> list[Finding]:
    return [Finding("not_taken_over", "warning", note) for note in found.notes]


def _is_for(config: Config, template: Template) -> bool:
    program = PureWindowsPath(config["exe"]).name.lower().removesuffix(".exe")
    marked = set(template.marks) & {config["exe"], *config["args"]}
    return bool(marked) or program in [start.split()[0] for start in template.programs or [template.name]]
