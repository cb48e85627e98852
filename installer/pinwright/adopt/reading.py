"""From any of those files to engine configs. It takes all of a command, or refuses it by name."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from pinwright.adopt import containers, environments, markdown, modelfile, units
from pinwright.adopt.bash import Bash
from pinwright.adopt.bash_commands import ASSIGNMENT
from pinwright.adopt.batch import Batch
from pinwright.adopt.command import MOST_COMMANDS, Command, Doubt, Found, described, first_unknown, program_of
from pinwright.adopt.containers import Container
from pinwright.adopt.powershell import PowerShell
from pinwright.adopt.script import State
from pinwright.config import presets
from pinwright.config.flags import Flags, flags_of
from pinwright.errors import BadInput
from pinwright.tables.engine_spec import Template

SILENT_WRAPPERS = ("exec", "env", "nohup", "command", "call", "time", "$", "setsid")
WRAPPERS = ("numactl", "taskset", "nice", "ionice", "chrt", "sudo", "stdbuf", "prlimit", "timeout", "caffeinate",
            "systemd-run", "prime-run", "gamemoderun", "screen", "tmux", "uv", "conda", "wsl", "distrobox",
            "toolbox", "mamba", "micromamba")  # fmt: skip
SHELLS = ("sh", "bash", "zsh", "dash")
ONLY_MENTION = ("echo", "pkill", "pgrep", "killall", "which", "taskkill", "[", "[[", "test")
ONLY_ASK = {"--version", "--help", "-h", "--list-devices"}
OTHER_FORMATS = {
    ".nix": ("a Nix module", "Adopt the unit that NixOS generates, in /etc/systemd/system."),
    ".py": ("a Python program", "Copy the engine's command into a text file, and adopt that."),
    ".plist": ("a launchd agent", "Copy its ProgramArguments into a text file, and adopt that."),
    "dockerfile": ("a Dockerfile", "Adopt the docker run command or the compose file that starts it."),
}


def refuse_other_format(source: Path) -> None:
    if known := OTHER_FORMATS.get(source.suffix.lower() or source.name.lower()):
        raise BadInput("no_command", f"{source} is {known[0]}, which Pinwright does not read.", known[1])


def read(text: str, source: Path, templates: Sequence[Template]) -> list[Found]:
    reader, found = Reader(source, templates), list[Found]()
    others: list[str] = []  # the names of the entries that start another program
    try:
        for command in reader.commands(text.replace("\r\n", "\n"), source.suffix.lower()):
            engines = reader.in_container(command) if isinstance(command, Container) else reader.engines(command)
            found += engines
            if command.label and not engines:
                others.append(command.label)
            if len(found) > MOST_COMMANDS:
                raise BadInput("file_too_large", f"{source} holds more than the limit of {MOST_COMMANDS} commands.")
    except RecursionError:
        raise BadInput("file_too_deep", f"{source} is nested too deeply, or a function in it calls itself.") from None
    labels = [each.label or _model_name(each) for each in found]
    if not found or (len(found) > 1 and (None in labels or len(set(labels)) < len(labels))):
        starts = " or ".join(start for template in templates for start in template.programs)
        words = f"{len(found)} engine commands that no name or model tells apart" if found else "no engine command"
        remedy = "Which is meant? Copy that one into a file of its own." if found else f"It must start with {starts}."
        raise BadInput("no_command", f"{source} holds {words}.", remedy)
    notes = (f"These entries start no engine that Pinwright knows, and were left out: {', '.join(others)}.",)
    found = [each._replace(notes=each.notes + notes) if others else each for each in found]
    return [each._replace(label=label) for each, label in zip(found, labels, strict=True)]


def _model_name(found: Found) -> str | None:
    flags = flags_of(found.config, found.template)
    named = [flags.get(item) for item, key in found.template.reads.items() if key == "model.id"]
    return flags.get(found.template.alias_flag or "-") or PureWindowsPath("".join(named[:1])).stem or None


@dataclass
class Reader:
    source: Path
    templates: Sequence[Template]

    def commands(self, text: str, suffix: str) -> Iterator[Command | Container]:
        source = self.source
        with_variables = next(template for template in self.templates if template.flag_variables)
        if "modelfile" not in source.name.lower() and markdown.is_note(text, suffix):
            for block in markdown.blocks(text):
                yield from self.commands(block.text, block.suffix)
        elif "modelfile" in source.name.lower() or re.match(r"(\s*#.*\n)*+\s*FROM ", text):
            yield modelfile.read(text, source)
        elif suffix in (".yml", ".yaml") or re.search(r"(?m)^(services|models|apiVersion):", text):
            from pinwright.adopt import yaml_files

            yield from yaml_files.read(text, source)
        elif re.search(r"(?m)^\s*\[(Service|Container)\]", text):
            yield from units.read(text, source)
        elif suffix == ".ini" or re.match(r"(\s*([;#].*|version *=.*)?\n)*+\s*\[[^\s\]\[][^\]\n]*\] *\n", text):
            sections = presets.read(text, source, with_variables)
            shared = Flags.parse(sections.pop(presets.SHARED), with_variables)
            for name, words in sections.items():
                flags = shared.overlaid(Flags.parse(words, with_variables))
                if {"--model", "--hf-repo", "--model-url"}.isdisjoint(flag.name for flag in flags):
                    raise BadInput(
                        "no_command", f"{source}: [{name}] names no model.", "Adopt the router's own command."
                    )
                yield Command([with_variables.programs[0], *flags.words], label=name)
        elif suffix == ".ps1" or (
            suffix != ".sh" and re.search(r"(?m)^\s*(\$[\w:]+ *=|& *[\"$.])|[ \t]`[ \t]*$", text)
        ):
            yield from PowerShell(source).read(text)
        elif suffix in (".bat", ".cmd") or (
            suffix != ".sh"
            and not text.startswith("#!")
            and re.search(r"(?im)^@echo|\.exe\b|\^[ \t]*$|\s\"?[a-z]:\\", text)
        ):
            yield from Batch(source).read(text)
        else:
            script = Bash(source)
            yield from (commands := script.read(text))
            values = {name: "".join(words[:1]) for name, words in script.state.values.items()}
            variables = {name: value for name, value in values.items() if name.startswith(with_variables.scrub_env)}
            if variables and not commands:  # an env file, all of which is for the engine
                yield Command([with_variables.programs[0]], values, doubt=script.state.doubt)

    def engines(self, command: Command) -> list[Found]:
        words, env = list(command.words), dict(command.env)
        while words and (words[0].lower() in SILENT_WRAPPERS or ASSIGNMENT.fullmatch(words[0])):
            if match := ASSIGNMENT.fullmatch(words.pop(0)):
                env[match[1]] = match[3]
        if not words:
            return []
        command, head = replace(command, words=words, env=env), program_of(words[0])
        if head in ("docker", "podman") and "run" in words[1:3]:
            return self.in_container(containers.of_run(words[words.index("run") + 1 :], env, self.source), command)
        if head in SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
            return self._in_shell(command)
        if template := self._engine_at(words):
            return [] if ONLY_ASK & set(words) else [self._config(command, template)]
        if first_unknown(words[0]) and {"-m", "--model"} & set(words):
            self._require_known(command)
        if head.startswith("-"):  # an option of env or exec
            command = replace(command, doubt=command.doubt or Doubt(f"the option {words[0]}", command.line))
        return self._behind_wrapper(command) if head in WRAPPERS or (command.doubt and head not in ONLY_MENTION) else []

    def _in_shell(self, command: Command) -> list[Found]:
        if first_unknown(command.words[2]) and "llama" in command.words[2]:
            self._require_known(command)
        values = {name: [value] for name, value in command.env.items()} | {"@": command.words[4:]}
        state = State(values, frozenset(command.env), cwd=command.cwd, doubt=command.doubt)
        state.environment = command.environment
        inner = Bash(self.source, state).read(described(command.words[2]))
        moved = (replace(one, label=command.label, line=command.line, notes=command.notes + one.notes) for one in inner)
        return [each for one in moved for each in self.engines(one)]

    def _behind_wrapper(self, command: Command) -> list[Found]:
        words = command.words
        for at in range(1, len(words) - 1):
            if self._engine_at(words[at:]) or program_of(words[at]) in ("docker", "podman", "env", *SHELLS):
                settings = dict(word.partition("=")[::2] for word in words[1:at] if ASSIGNMENT.fullmatch(word))
                wrapper = " ".join(word for word in words[:at] if not ASSIGNMENT.fullmatch(word))
                note = f"The wrapper `{described(wrapper)}` was left out. To keep it, put it before: pinwright start"
                if option := next((word for word in words[1:at] if re.match("--setenv|-E.|--property", word)), None):
                    command = replace(command, doubt=Doubt(f"the option {option.partition('=')[0]}", command.line))
                inner = replace(command, words=words[at:], env=command.env | settings, notes=(*command.notes, note))
                environment = environments.entered_by(words[:at], command.cwd) or command.environment
                return self.engines(replace(inner, environment=environment))
        return []

    def _engine_at(self, words: list[str]) -> Template | None:
        # People keep several builds side by side, under names such as llama-server-cuda.
        said = [
            re.sub(r"(?<=-server)[-_.]?(?!.*\.(sh|bat|cmd|ps1|log|service)$).*", "", program_of(words[0])),
            *words[1:2],
        ]
        return next(
            (t for t in self.templates for start in t.programs if said[: len(start.split())] == start.split()), None
        )

    def _require_known(self, command: Command) -> None:
        texts = [*command.words, *command.env.values(), command.cwd or ""]
        if doubt := command.doubt or next(filter(None, map(first_unknown, texts)), None):
            line = doubt.line or command.line
            where = f"{self.source}, line {line}" if line else f"{self.source}"
            message = f"{where}: {doubt.what} could change the engine's command, and Pinwright never runs the file."
            raise BadInput(
                "needs_shell", message, "Write the plain command, with its values, in a text file and adopt that."
            )

    def _config(self, command: Command, template: Template) -> Found:
        command = environments.with_program_located(command, self.source.parent)
        self._require_known(command)
        folder, words = os.path.abspath(self.source.parent), command.words

        def tidied(text: str) -> str:
            return os.path.normpath(text.replace("\\", os.sep)) if text.startswith(f"{folder}\\") else text

        args = [tidied(word) for word in words[1 + len(template.subcommand(words[0])) :]]
        env, flags = dict(command.env), Flags.parse(args, template)
        # As flags they can be sized and migrated. A flag that is there outranks its variable.
        for name in [name for name in env if template.flag_variables and name.startswith(template.flag_variables)]:
            given = Flags.parse(presets.words_of(name, env[name], template), template)
            if all(flag.name in template.forms for flag in given):
                args += [word for flag in given if flag.name not in flags for word in flag.words]
                del env[name]
        env = {name: value.strip(":") if name.endswith("_LIBRARY_PATH") else value for name, value in env.items()}
        config = {"exe": tidied(words[0]), "args": args, "env": env} | (
            {"cwd": tidied(command.cwd)} if command.cwd else {}
        )
        return Found(template, config, command.label, command.notes)

    def in_container(self, container: Container, outer: Command | None = None) -> list[Found]:
        outer, found = outer or Command([]), []
        folder = self.source.parent / described(outer.cwd or "")
        env = {name: value for name, value in container.env.items() if not re.match(r"NVIDIA_|TZ$|PATH$|HOME$", name)}
        if gpus := container.gpus or container.env.get("NVIDIA_VISIBLE_DEVICES", "all").replace("all", ""):
            env.setdefault("CUDA_VISIBLE_DEVICES", gpus)
        inner = replace(outer, words=container.words, env=env, cwd=container.cwd, label=outer.label or container.label)
        for each in self.engines(inner):
            template = each.template
            flags, notes = container.as_on_the_host(Flags.parse(each.config["args"], template), template, folder)
            env = {name: container.outside(value, folder) for name, value in each.config["env"].items()}
            self._require_known(replace(outer, words=flags.words, env=env))
            config = {"exe": PureWindowsPath(each.config["exe"]).name, "args": flags.words, "env": env}
            if (cwd := each.config.get("cwd")) and container.outside(cwd, folder) != cwd:
                config["cwd"] = container.outside(cwd, folder)
            found.append(Found(template, config, each.label, (*each.notes, *notes)))
        return found
