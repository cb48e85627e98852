"""systemd units, with their drop-ins, and Podman's quadlets."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pinwright.adopt import containers
from pinwright.adopt.command import Command, split
from pinwright.adopt.containers import Container
from pinwright.adopt.env_files import variables_in
from pinwright.adopt.unknowns import unknown, unset
from pinwright.errors import BadInput
from pinwright.system import files

# Keys that give the engine variables or files in ways that we do not follow.
CHANGES_THE_COMMAND = re.compile(
    r"Secret|EnvironmentHost|Rootfs|Root(Directory|Image)|Bind(ReadOnly)?Paths|(Load|Set|Import)Credential\w*"
    r"|(Pass|Unset)Environment"
)
NOT_TAKEN_OVER = re.compile(r"ExecStart(Pre|Post)|Limit|Memory|CPU|NUMA|Nice")


def _entries(text: str, source: Path) -> list[tuple[str, str]]:
    """Reads the keys of [Service] and [Container] in their order, since a key may be repeated."""
    lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith(("#", ";"))]
    entries = []
    section = ""
    for line in filter(None, "\n".join(lines).replace("\\\n", " ").splitlines()):
        key, sign, value = line.partition("=")
        if line.startswith("["):
            section = line
        elif not sign:
            raise BadInput("broken_file", f"{source} is not a valid unit: the line `{line.split()[0]} ...` has no =.")
        elif section in ("[Service]", "[Container]"):
            entries.append((key.strip(), value.strip()))
    return entries


def read(text: str, source: Path) -> Iterator[Command | Container]:
    """Yields a quadlet's container, and the command of each ExecStart."""
    given = _settings(text, source)
    env = _variables(given, source)
    if given["Image"]:
        found = containers.of_run([*split(" ".join(given["PodmanArgs"]), source), given["Image"][-1]], {}, source)
        found.entrypoint += given["Entrypoint"][-1:]
        found.command += split(" ".join(given["Exec"]), source)
        found.env |= env
        found.volumes += given["Volume"] + [containers.volume_of_mount(mount) for mount in given["Mount"]]
        found.ports += given["PublishPort"]
        found.cwd = "".join(given["WorkingDir"][-1:]) or found.cwd
        yield found
    notes = tuple(f"The unit's {key} was not taken over." for key in given if NOT_TAKEN_OVER.match(key))
    cwd = "".join(given["WorkingDirectory"][-1:]).lstrip("-")
    for value in given["ExecStart"]:
        words = [part for word in split(value.lstrip("-@:+!"), source) for part in _expanded(word, env)]
        yield Command(words, env, cwd, notes=notes)


def _settings(text: str, source: Path) -> dict[str, list[str]]:
    """Collects the values of each key, from the unit and its drop-ins. An empty value drops the earlier ones."""
    entries = _entries(text, source)
    for path in sorted(source.parent.glob(f"{glob.escape(source.name)}.d/*.conf")):
        entries += _entries(files.read_text(path), path)
    user = dict(entries).get("User", "")
    specifiers = {"%%": "%", "%h": os.path.expanduser(f"~{user}")}
    given = defaultdict[str, list[str]](list)
    for key, value in entries:
        value = re.sub("%[%a-zA-Z]", lambda match: specifiers.get(match[0], unknown(match[0])), value)
        given[key] = [*given[key], value] if value else []
    return given


def _variables(given: dict[str, list[str]], source: Path) -> dict[str, str]:
    env = {}
    for word in split(" ".join(given["Environment"]), source):
        name, sign, value = word.partition("=")
        env[name] = value if sign else unset(name)
    for value in given["EnvironmentFile"]:
        if not value.startswith("-") or os.path.exists(value[1:]):
            env |= variables_in(source.parent / value.removeprefix("-"), {})
    for key, values in given.items():
        if values and CHANGES_THE_COMMAND.fullmatch(key):
            env[key] = unknown(f"{key}={values[0].partition('=')[0]}")
    return env


def _expanded(word: str, env: dict[str, str]) -> list[str]:
    """Fills in the variables. $NAME as a whole word is split, and ${NAME} never is."""
    if re.fullmatch(r"\$\w+", word):
        return split(env.get(word[1:], unset(word)), word)
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda match: env.get(match[1], unset(match[0])) if match[1] else "$", word)]
