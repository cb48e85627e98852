"""From any of those files to engine configs. It takes all of a command, or refuses it by name."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from pinwright.adopting import batch, containers, posix, powershell, units
from pinwright.adopting.command import MARK, MOST_COMMANDS, Command, Found, program_of
from pinwright.adopting.containers import Container
from pinwright.config import presets
from pinwright.config.flags import Flags, flags_of
from pinwright.errors import BadInput
from pinwright.templates import Template

SILENT_WRAPPERS = ("exec", "env", "nohup", "command", "call", "time", "$", "setsid")
WRAPPERS = ("numactl", "taskset", "nice", "ionice", "chrt", "sudo", "stdbuf", "prlimit", "timeout", "caffeinate",
            "systemd-run", "prime-run", "gamemoderun", "screen", "tmux", "uv", "conda", "wsl")  # fmt: skip
SHELLS = ("sh", "bash", "zsh", "dash")


def read(text: str, source: Path, templates: Sequence[Template]) -> list[Found]:
    reader, found = Reader(source, templates), list[Found]()
    for command in reader.commands(text.replace("\r\n", "\n")):
        found += reader.in_container(command) if isinstance(command, Container) else reader.engines(command)
        if len(found) > MOST_COMMANDS:
            raise BadInput("file_too_large", f"{source} holds more than the limit of {MOST_COMMANDS} engine commands.")
    labels = [each.label or _model_name(each) for each in found]
    if not found or (len(found) > 1 and (None in labels or len(set(labels)) < len(labels))):
        starts = " or ".join(start for template in templates for start in template.programs)
        words = f"{len(found)} engine commands that no name or model tells apart" if found else "no engine command"
        remedy = "Which is meant? Copy that one into a file of its own." if found else f"It must start with {starts}."
        raise BadInput("no_command", f"{source} holds {words}.", remedy)
    return [each._replace(label=label) for each, label in zip(found, labels, strict=True)]


def _model_name(found: Found) -> str | None:
    flags = flags_of(found.config, found.template)
    named = [flags.get(item) for item, key in found.template.reads.items() if key == "model.id"]
    return flags.get(found.template.alias_flag or "-") or PureWindowsPath("".join(named[:1])).stem or None


@dataclass
class Reader:
    source: Path
    templates: Sequence[Template]

    def commands(self, text: str) -> Iterator[Command | Container]:
        source, suffix = self.source, self.source.suffix.lower()
        with_variables = next(template for template in self.templates if template.flag_variables)
        if suffix in (".yml", ".yaml") or re.search(r"(?m)^(services|models|apiVersion):", text):
            from pinwright.adopting import yaml_files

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
            yield from powershell.Script(source).commands(text)
        elif suffix in (".bat", ".cmd") or (
            not text.startswith("#!") and re.search(r"(?im)^@echo|\.exe\b|\^[ \t]*$|\s\"?[a-z]:\\", text)
        ):
            yield from batch.commands(text, source)
        else:
            script = posix.Script(source)
            yield from (commands := list(script.commands(text)))
            variables = {
                name: value for name, value in script.values.items() if name.startswith(with_variables.scrub_env)
            }
            if variables and not commands:
                yield Command([with_variables.programs[0]], variables | script.env)

    def engines(self, command: Command) -> list[Found]:
        words, env = list(command.words), dict(command.env)
        while words and (words[0].lower() in SILENT_WRAPPERS or posix.ASSIGNMENT.fullmatch(words[0])):
            if match := posix.ASSIGNMENT.fullmatch(words.pop(0)):
                env[match[1]] = match[3]
        command = replace(command, words=words, env=env)
        head = program_of(words[0]) if words else ""
        if head in ("docker", "podman") and "run" in words[1:3]:
            return self.in_container(containers.of_run(words[words.index("run") + 1 :], self.source), command)
        if head in SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
            inner = posix.Script(
                self.source, dict(env), set(env), command.cwd, doubt=command.doubt, notes=command.notes
            )
            return [
                each._replace(label=command.label) for one in inner.commands(words[2]) for each in self.engines(one)
            ]
        if template := self._engine_at(words):
            return [self._config(command, template)]
        for at in range(1, len(words)) if head in WRAPPERS or command.doubt else ():
            if self._engine_at(words[at:]) or program_of(words[at]) in ("docker", "podman"):
                if (
                    head in ("echo", "pkill", "pgrep", "killall", "which", "taskkill", "[", "[[", "test")
                    or len(words) == at + 1
                ):
                    break
                settings = dict(word.partition("=")[::2] for word in words[1:at] if posix.ASSIGNMENT.fullmatch(word))
                note = f"The wrapper `{' '.join(words[:at])}` was left out. To keep it, put it before: pinwright start"
                return self.engines(
                    replace(command, words=words[at:], env=env | settings, notes=(*command.notes, note))
                )
        if words and MARK in words[0] and {"-m", "--model"} & set(words):
            self._require_known(command)
        return []

    def _engine_at(self, words: list[str]) -> Template | None:
        said = [program_of(words[0]), *words[1:2]] if words else []
        return next(
            (t for t in self.templates for start in t.programs if said[: len(start.split())] == start.split()), None
        )

    def _require_known(self, command: Command) -> None:
        texts = [*command.words, *command.env.values(), command.cwd or ""]
        if doubt := command.doubt or next((text.split(MARK)[1] for text in texts if MARK in text), None):
            where = f"{self.source}, line {command.line}" if command.line else f"{self.source}"
            message = f"{where}: {doubt} needs a shell to evaluate, and Pinwright never runs the file."
            raise BadInput(
                "needs_shell", message, "Write the plain command, with its values, in a text file and adopt that."
            )

    def _config(self, command: Command, template: Template) -> Found:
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
        env = {name: value for name, value in container.env.items() if not re.match(r"NVIDIA_|TZ$|PATH$|HOME$", name)}
        if cards := container.cards or container.env.get("NVIDIA_VISIBLE_DEVICES", "all").replace("all", ""):
            env.setdefault("CUDA_VISIBLE_DEVICES", cards)
        for each in self.engines(replace(outer, words=container.words, env=env, label=outer.label or container.label)):
            template, folder = each.template, self.source.parent / (outer.cwd or "")
            args = [container.outside(word, folder) if word.startswith("/") else word for word in each.config["args"]]
            flags, notes = (
                Flags.parse(args, template),
                [*each.notes, "The container was left out: the engine will run on this machine itself."],
            )
            inside = [
                name
                for name in template.file_flags
                if flags.get(name).startswith("/") and flags.get(name) in each.config["args"]
            ]
            notes += [
                f"No folder of this machine is mounted at {flags.get(name)}, so correct {name} in engine.json."
                for name in inside
                if not os.path.exists(flags.get(name))
            ]
            if published := container.published(flags.get("--port", "8080")):
                address = ["--port", published[1], *(["--host", published[0]] if published[0] else [])]
                flags = (
                    flags.overlaid(Flags.parse(address, template))
                    if address != ["--port", flags.get("--port")]
                    else flags
                )
            env = {name: container.outside(value, folder) for name, value in each.config["env"].items()}
            self._require_known(replace(outer, words=flags.words, env=env))
            config = {"exe": PureWindowsPath(each.config["exe"]).name, "args": flags.words, "env": env}
            found.append(Found(template, config, each.label, tuple(notes)))
        return found
