"""Which program a bare name stands for, once a file has activated an environment or changed PATH."""

import ntpath
import os
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pinwright.adopt.command import Command, described, first_unknown, program_of, unknown
from pinwright.system import files

CONDAS = ("conda", "mamba", "micromamba", "conda.bat")
PYTHON_PROGRAMS = ("ft",)


def activated_by(words: list[str], cwd: str | None) -> str | None:
    """Returns the folder with the programs of the environment that this statement activates, if it activates one."""
    program = program_of(words[0])
    if program in CONDAS and words[1:2] == ["activate"]:
        return _conda_programs("".join(words[2:]), cwd)
    if not program.startswith("activate"):
        return None
    if len(words) > 1:  # conda's own script, with the name of an environment
        return _conda_programs(words[1], cwd)
    return _within(cwd, ntpath.dirname(words[0]))


def entered_by(wrapper: list[str], cwd: str | None) -> str | None:
    """The same for a wrapper that runs one command in an environment, as `uv run` does."""
    program = program_of(wrapper[0])
    options = " ".join(word for word in wrapper[2:] if not re.fullmatch("--(no-.*|frozen|locked|live-stream)?", word))
    if program in CONDAS and (named := re.fullmatch(r"(-n|--name|-p|--prefix)[ =](.*)", options)):
        return _conda_programs(named[2], cwd)
    if program == "uv" and wrapper[1:2] == ["run"] and (project := re.fullmatch(r"(?:--project[ =](.*))?", options)):
        return _programs_of(_within(_within(cwd, project[1] or ""), ".venv"))
    if program in (*CONDAS, "uv"):
        return unknown(f"`{' '.join(wrapper)}`")
    return None


def _within(folder: str | None, path: str) -> str:
    if PureWindowsPath(folder or "").drive or "\\" in path:
        return ntpath.join(folder or "", path)
    return os.path.join(folder or "", path)


def _programs_of(environment: str) -> str:
    return _within(environment, "Scripts" if os.name == "nt" else "bin")


def _conda_programs(name: str, cwd: str | None) -> str:
    if re.search(r"[/\\]", name):
        return _programs_of(_within(cwd, name))
    registry = Path.home() / ".conda/environments.txt"
    listed = files.read_text(registry).splitlines() if registry.is_file() else []
    matching = {folder for folder in listed if Path(folder).parts[-2:] == ("envs", name)}
    if len(matching) == 1:
        return _programs_of(matching.pop())
    return unknown(f"the conda environment {name or 'base'}, which was not found,")


def with_program_located(command: Command, folder: Path) -> Command:
    """Gives a bare program its path. Left bare, it would be replaced by a build that Pinwright installs."""
    name = command.words[0]
    if PureWindowsPath(name).name != name:
        return command
    path = command.env.get("PATH", "")
    inherited = os.environ.get("PATH", "").split(os.pathsep)
    entries = path.split(";" if ";" in path or PureWindowsPath(path).drive else ":")
    added = [entry for entry in entries if entry and entry not in inherited]
    places = [_within(command.cwd, entry) for entry in entries if entry]
    if command.environment:
        # A Python program is the environment's own, even where the file was written for another machine.
        if program_of(name) in PYTHON_PROGRAMS:
            suffix = ".exe" if command.environment.lower().endswith("scripts") and "." not in name else ""
            return _running(command, _within(command.environment, name + suffix), folder)
        places.insert(0, command.environment)
    for place in places:
        for program in (_within(place, name), _within(place, f"{name}.exe")):
            if not first_unknown(program) and os.path.isfile(folder / program.replace("\\", os.sep)):
                return _running(command, program, folder)
    if not added:
        return command
    note = f"{name} is in none of the folders that the file puts on PATH ({described(', '.join(added))})."
    return replace(command, notes=(*command.notes, f"{note} To use your own, set engine.path."))


def _running(command: Command, program: str, folder: Path) -> Command:
    if not PureWindowsPath(program).anchor:
        program = os.path.abspath(folder / program.replace("\\", os.sep))
    note = f"The profile runs {described(program)}, which is what {command.words[0]} stands for in this file."
    return replace(command, words=[program, *command.words[1:]], notes=(*command.notes, note))
