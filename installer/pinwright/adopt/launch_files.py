"""From a launch file of any format to engine configs. It takes all of a command, or refuses it by name."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pinwright.adopt import markdown, modelfile, units, wrappers
from pinwright.adopt.bash import Bash
from pinwright.adopt.batch import Batch
from pinwright.adopt.command import Command, Found
from pinwright.adopt.containers import Container
from pinwright.adopt.powershell import PowerShell
from pinwright.adopt.unknowns import ADOPT_THE_PROCESS
from pinwright.config import presets
from pinwright.config.flags import Flags, flags_of
from pinwright.errors import BadInput
from pinwright.tables import shipped

MOST_COMMANDS = 64
LOOKS_LIKE_MODELFILE = re.compile(r"(\s*#.*\n)*+\s*FROM ")
LOOKS_LIKE_YAML = re.compile(r"(?m)^(services|models|apiVersion):")
LOOKS_LIKE_UNIT = re.compile(r"(?m)^\s*\[(Service|Container)\]")
LOOKS_LIKE_PRESETS = re.compile(r"(\s*([;#].*|version *=.*)?\n)*+\s*\[[^\s\]\[][^\]\n]*\] *\n")
LOOKS_LIKE_POWERSHELL = re.compile(r"(?m)^\s*(\$[\w:]+ *=|& *[\"$.])|[ \t]`[ \t]*$")
LOOKS_LIKE_BATCH = re.compile(r"(?im)^@echo|\.exe\b|\^[ \t]*$|\s\"?[a-z]:\\")


def read(text: str, source: Path) -> list[Found]:
    """Returns a config for each engine command in a launch file. Raises BadInput if there is none."""
    found: list[Found] = []
    others: list[Command | Container] = []  # those that start no engine
    try:
        for entry in _entries(text.replace("\r\n", "\n"), source.suffix.lower(), source):
            if isinstance(entry, Container):
                engines = wrappers.engines_in_container(entry, Command([]), source)
            else:
                engines = wrappers.engines_in(entry, source)
            found += engines
            if not engines:
                others.append(entry)
            if len(found) > MOST_COMMANDS:
                raise BadInput("file_too_large", f"{source} holds more than the limit of {MOST_COMMANDS} commands.")
    except RecursionError:
        raise BadInput("file_too_deep", f"{source} is nested too deeply, or a function in it calls itself.") from None
    if not found:
        for entry in others:
            if isinstance(entry, Command) and entry.doubt and not entry.words:
                raise entry.doubt.refusal(source)
        starts = " or ".join(start for template in wrappers.templates() for start in template.programs)
        raise BadInput("no_command", f"{source} holds no engine command that starts with {starts}.", ADOPT_THE_PROCESS)
    left_out = ", ".join(entry.label for entry in others if entry.label)
    notes = (f"These entries start no engine that Pinwright knows, and were left out: {left_out}.",) if left_out else ()
    found = [each._replace(label=each.label or _model_name(each), notes=each.notes + notes) for each in found]
    if len(found) > 1 and len({each.label for each in found if each.label}) < len(found):
        message = f"{source} holds {len(found)} engine commands that no name or model tells apart."
        raise BadInput("no_command", message, "Which is meant? Copy that one into a file of its own.")
    return found


def _model_name(found: Found) -> str:
    flags = flags_of(found.config, found.template)
    named = [flags.get(item) for item, key in found.template.reads.items() if key == "model.id"]
    return flags.get(found.template.alias_flag) or PureWindowsPath("".join(named[:1])).stem


def _entries(text: str, suffix: str, source: Path) -> Iterator[Command | Container]:
    """Tells the format by the file's suffix or its text, and reads it."""
    is_bash = suffix == ".sh" or re.match(r"#!.*\b(ba|z|da)?sh\b", text)
    if "modelfile" in source.name.lower() or LOOKS_LIKE_MODELFILE.match(text):
        yield modelfile.read(text, source)
    elif markdown.is_note(text, suffix):
        for block in markdown.blocks(text):
            yield from _entries(block.text, block.suffix, source)
    elif suffix in (".yml", ".yaml") or LOOKS_LIKE_YAML.search(text):
        from pinwright.adopt import yaml_files  # the YAML library is slow to import

        yield from yaml_files.read(text, source)
    elif LOOKS_LIKE_UNIT.search(text):
        yield from units.read(text, source)
    elif suffix == ".ini" or LOOKS_LIKE_PRESETS.match(text):
        yield from _presets(text, source)
    elif suffix == ".ps1" or (not is_bash and LOOKS_LIKE_POWERSHELL.search(text)):
        yield from (_with_native_paths(command, source) for command in PowerShell(source).read(text))
    elif suffix in (".bat", ".cmd") or (not is_bash and LOOKS_LIKE_BATCH.search(text)):
        yield from (_with_native_paths(command, source) for command in Batch(source).read(text))
    else:
        yield from _bash(text, source)


def _with_native_paths(command: Command, source: Path) -> Command:
    """Respells for this system the paths that a Windows script has built from its own folder."""
    prefix = os.path.abspath(source.parent) + "\\"

    def native(text: str) -> str:
        return os.path.normpath(text.replace("\\", os.sep)) if text.startswith(prefix) else text

    return replace(command, words=[native(word) for word in command.words], cwd=native(command.cwd))


def _bash(text: str, source: Path) -> list[Command]:
    script = Bash(source)
    commands = script.read(text)
    values = {name: script.scalar(name) for name in script.state.values if name != "@"}
    is_env_file = not commands and any(name.startswith(shipped.load("llamacpp").scrub_env) for name in values)
    return [Command(["llama-server"], values)] if is_env_file else commands


def _presets(text: str, source: Path) -> Iterator[Command]:
    template = shipped.load("llamacpp")
    sections = presets.read(text, source, template)
    shared = Flags.parse(sections.pop(presets.SHARED), template)
    for name, words in sections.items():
        flags = shared.overlaid(Flags.parse(words, template))
        if not any(flag in flags for flag in ("--model", "--hf-repo", "--model-url")):
            raise BadInput("no_command", f"{source}: [{name}] names no model.", "Adopt the router's own command.")
        yield Command(["llama-server", *flags.words], label=name)
