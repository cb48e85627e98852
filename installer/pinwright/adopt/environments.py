"""Which program a bare name stands for, once a file has activated an environment or changed PATH."""

import ntpath
import os
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pinwright.adopt.command import Command, is_bare, program_of, within
from pinwright.adopt.unknowns import described, unknown
from pinwright.system import files

SHELL_SETUP = re.compile(
    r"(activate(\.bat|\.ps1)?|setvars\.(sh|bat)|vcvars\w*\.bat|conda\.sh"
    r"|(conda(\.bat)?|(micro)?mamba) activate|module load|ulimit)( .*)?"
)
CONDA_RUN = re.compile(r"(?:conda|mamba|micromamba) run (?:-n|--name|-p|--prefix)[ =](.*)")
UV_RUN = re.compile(r"uv run(?: --project[ =](.*))?")
PROGRAMS_FOLDER = "Scripts" if os.name == "nt" else "bin"


def sets_up_the_shell(words: list[str]) -> bool:
    """Whether this is one of the statements that prepare a shell and leave the engine's flags alone."""
    return bool(SHELL_SETUP.fullmatch(" ".join([program_of(words[0]), *words[1:]])))


def activated_by(words: list[str], cwd: str) -> str:
    """Returns the folder with the programs of the environment that a statement activates, if it activates one."""
    is_script = program_of(words[0]).startswith("activate")
    if is_script and len(words) == 1:
        return within(cwd, ntpath.dirname(words[0]))
    if is_script or "activate" in words:
        return _conda_programs(words[-1], cwd)
    return ""


def entered_by(wrapper: list[str], cwd: str) -> str:
    """Returns the same for a wrapper that runs one command in an environment, as `uv run` does."""
    text = " ".join([program_of(wrapper[0]), *wrapper[1:]])
    text = re.sub(r" --(no-sync|no-capture-output|frozen|locked|live-stream)?(?= |$)", "", text)
    if match := CONDA_RUN.fullmatch(text):
        return _conda_programs(match[1], cwd)
    if match := UV_RUN.fullmatch(text):
        return os.path.join(cwd, match[1] or "", ".venv", PROGRAMS_FOLDER)
    return unknown(f"`{text}`") if re.search(r"\b(uv|conda|mamba|micromamba) ", text) else ""


def _conda_programs(name: str, cwd: str) -> str:
    if not is_bare(name):
        return within(within(cwd, name), "Scripts" if "\\" in name else PROGRAMS_FOLDER)
    registry = Path.home() / ".conda/environments.txt"
    listed = files.read_text(registry).splitlines() if registry.is_file() else []
    matching = {folder for folder in listed if Path(folder).parts[-2:] == ("envs", name)}
    if len(matching) == 1:
        return os.path.join(matching.pop(), PROGRAMS_FOLDER)
    return unknown(f"the conda environment {name}, which was not found,")


def with_program_located(command: Command, folder: Path) -> Command:
    """Gives a bare program its path. Left bare, it would be replaced by a build that Pinwright installs."""
    name = command.words[0]
    path = command.env.get("PATH", "")
    if not is_bare(name) or not (path or command.environment):
        return command
    entries = path.split(";" if re.search(r";|^[A-Za-z]:\\", path) else ":")
    for place in filter(None, [command.environment, *(entry and within(command.cwd, entry) for entry in entries)]):
        is_for_windows = place.lower().endswith("scripts") or (os.name == "nt" and not place.startswith("/"))
        program = within(place, f"{program_of(name)}.exe" if is_for_windows else name)
        if not PureWindowsPath(program).anchor:
            program = os.path.normpath(folder.absolute() / program.replace("\\", os.sep))
        # A Python program is the environment's own, even where the file was written for another machine.
        if os.path.isfile(program) or (place == command.environment and program_of(name) == "ft"):
            note = f"The profile runs {described(program)}, which is what {name} stands for in this file."
            return replace(command, words=[program, *command.words[1:]], notes=(*command.notes, note))
    note = f"{name} is in none of the folders that the file puts on PATH. To use your own, set engine.path."
    return replace(command, notes=(*command.notes, note)) if path else command
