"""Finds the engine in a command, behind any wrappers, shells and containers, and makes its config."""

import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pinwright.adopt import containers, environments
from pinwright.adopt.bash import ASSIGNMENT, Bash
from pinwright.adopt.command import Command, Found, program_of
from pinwright.adopt.containers import Container
from pinwright.adopt.unknowns import Doubt, described, first_unknown
from pinwright.config import presets
from pinwright.config.flags import Flags
from pinwright.tables import shipped
from pinwright.tables.engine_spec import Template

SILENT_WRAPPER = re.compile(r"exec|env|nohup|command|time|setsid|\w+=.*", re.DOTALL)
WRAPPER = re.compile(
    r"numactl|taskset|nice|ionice|chrt|sudo|stdbuf|prlimit|timeout|caffeinate|systemd-run|prime-run|gamemoderun"
    r"|screen|tmux|uv|conda|mamba|micromamba|wsl|distrobox|toolbox|-.*"
)
# An option of env or exec, or one with which a wrapper changes the variables or the folder.
CHANGES_THE_COMMAND = re.compile(
    r"^-\S*|(?<= )(--(setenv|property|cd|chdir|working-directory|directory|env-file)|-E\S)"
)
# A session, a unit or an environment is often named after the engine.
BEFORE_A_NAME = re.compile(r"(?<!sudo) (-\w*S|-[snu]|--unit|--name|enter)$|^sudo -u$")
SHELLS = ("sh", "bash", "zsh", "dash")
ONLY_ASK = {"--version", "--help", "-h", "--list-devices"}


def templates() -> list[Template]:
    return [shipped.load(folder) for folder in shipped.folders()]


def engine_of(words: list[str]) -> Template | None:
    """Returns the engine that these words start, if they start one."""
    # People keep several builds side by side, under names such as llama-server-cuda.
    program = re.sub(r"(?<=-server)[-_.]?(?!.*\.(sh|bat|cmd|ps1|log|service)$).*", "", program_of(words[0]))
    for template in templates():
        if program in template.programs or " ".join([program, *words[1:2]]) in template.programs:
            return template
    return None


def engines_in(command: Command, source: Path) -> list[Found]:
    """Returns a config for each engine that a command starts, directly or through a wrapper, shell or container."""
    words = list(command.words)
    env = dict(command.env)
    while words and SILENT_WRAPPER.fullmatch(words[0]):
        if match := ASSIGNMENT.fullmatch(words.pop(0)):
            env[match["name"]] = match["value"]
    if not words:
        return []
    command = replace(command, words=words, env=env)
    head = program_of(words[0])
    if head in ("docker", "podman") and "run" in words[1:3]:
        return engines_in_container(containers.of_run(words[words.index("run") + 1 :], env, source), command, source)
    if head in SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        return _in_shell(command, source)
    if template := engine_of(words):
        if ONLY_ASK & set(words):
            return []
        command = environments.with_program_located(command, source.parent)
        command.require_known(source)
        return [config_of(command, template)]
    if first_unknown(words[0]) and {"-m", "--model"} & set(words):
        command.require_known(source)
    return _behind_wrapper(command, source) if WRAPPER.fullmatch(head) else []


def _in_shell(command: Command, source: Path) -> list[Found]:
    text = command.words[2]
    script = Bash(source)
    script.state.values = {name: [value] for name, value in command.env.items()} | {"@": command.words[4:]}
    script.state.exported = set(command.env)
    script.state.cwd = command.cwd
    script.state.environment = command.environment
    script.state.doubt = command.doubt or first_unknown(text)
    found = []
    for inner in script.read(described(text)):
        notes = command.notes + inner.notes
        found += engines_in(replace(inner, label=command.label, line=command.line, notes=notes), source)
    return found


def _behind_wrapper(command: Command, source: Path) -> list[Found]:
    """Finds the engine among a wrapper's arguments, and notes that the wrapper was left out."""
    words = command.words
    for at in range(1, len(words) - 1):
        starts_another = program_of(words[at]) in ("docker", "podman", "env", *SHELLS)
        is_name = BEFORE_A_NAME.search(" ".join(words[:at]))
        if is_name or not (starts_another or engine_of(words[at:])):
            continue
        settings = [word for word in words[:at] if ASSIGNMENT.fullmatch(word)]
        wrapper = [word for word in words[:at] if word not in settings]
        text = described(" ".join(wrapper))
        option = CHANGES_THE_COMMAND.search(text)
        inner = replace(
            command,
            words=settings + words[at:],
            notes=(*command.notes, f"The wrapper `{text}` was left out. To keep it, put it before: pinwright start"),
            doubt=Doubt(f"the option {option[0]}") if option else command.doubt,
            environment=environments.entered_by(wrapper, command.cwd) or command.environment,
        )
        return engines_in(inner, source)
    return []


def config_of(command: Command, template: Template) -> Found:
    """Makes the config of a command that starts this engine."""
    exe, *args = command.words
    args = args[len(template.subcommand(exe)) :]
    flags = Flags.parse(args, template)
    env = {}
    for name, value in command.env.items():
        # As flags they can be sized and migrated. A flag that is there outranks its variable.
        if template.flag_variables and name.startswith(template.flag_variables):
            given = Flags.parse(presets.words_of(name, value, template), template)
            if all(flag.name in template.forms for flag in given):
                args += given.without({flag.name for flag in flags}).words
                continue
        env[name] = value.strip(":") if name.endswith("_LIBRARY_PATH") else value
    config = {"exe": exe, "args": args, "env": env}
    if command.cwd:
        config["cwd"] = command.cwd
    return Found(template, config, command.label, command.notes, command.system_prompt)


def engines_in_container(container: Container, outer: Command, source: Path) -> list[Found]:
    """Finds the engine in a container, as it would run on the host. `outer` is the command that starts it."""
    folder = source.parent / described(outer.cwd)
    env = {name: value for name, value in container.env.items() if not re.match(r"NVIDIA_|TZ$|PATH$|HOME$", name)}
    if gpus := container.gpus or container.env.get("NVIDIA_VISIBLE_DEVICES", "").replace("all", ""):
        env.setdefault("CUDA_VISIBLE_DEVICES", gpus)
    label = outer.label or container.label
    inner = replace(outer, words=container.words, env=env, cwd=container.cwd, label=label, environment="")
    found = []
    for template, inside, label, notes, _ in engines_in(inner, source):
        flags, more_notes = container.as_on_the_host(Flags.parse(inside["args"], template), folder)
        env = {name: container.outside(value, folder) for name, value in inside["env"].items()}
        replace(outer, words=flags.words, env=env).require_known(source)
        config = {"exe": PureWindowsPath(inside["exe"]).name, "args": flags.words, "env": env}
        cwd = container.outside(inside.get("cwd", ""), folder)
        if cwd != inside.get("cwd", ""):
            config["cwd"] = cwd
        found.append(Found(template, config, label, (*notes, *more_notes)))
    return found
