"""systemd units, with their drop-ins, and Podman's quadlets."""

import configparser
import glob
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pinwright.adopt import containers
from pinwright.adopt.command import Command, split, unknown, unset, variables_in
from pinwright.adopt.containers import Container
from pinwright.errors import BadInput
from pinwright.system import files

# Keys that give the engine variables or files in ways that we do not follow.
CHANGES_THE_COMMAND = re.compile(
    r"Secret|EnvironmentHost|Rootfs|Root(Directory|Image)|Bind(ReadOnly)?Paths|(Load|Set|Import)Credential\w*"
)


def _entries(text: str, source: Path) -> list[tuple[str, str]]:
    """In their order, since a key may be repeated."""
    lines = [line.strip() for line in text.splitlines() if not line.lstrip().startswith(("#", ";"))]
    parser, numbers = configparser.RawConfigParser(strict=False, delimiters=("=",)), itertools.count()
    parser.optionxform = lambda optionstr: f"{next(numbers)} {optionstr}"  # type: ignore[method-assign]
    try:
        parser.read_string("\n".join(lines).replace("\\\n", " "))
    except configparser.Error as error:
        raise BadInput("broken_file", f"{source} is not a valid unit: {' '.join(str(error).split())[:200]}") from None
    sections = [name for name in ("Service", "Container") if name in parser]
    return [(key.partition(" ")[2], value) for name in sections for key, value in parser.items(name)]


def read(text: str, source: Path) -> Iterator[Command | Container]:
    entries, given = _entries(text, source), defaultdict[str, list[str]](list)
    for path in sorted(source.parent.glob(f"{glob.escape(source.name)}.d/*.conf")):
        entries += _entries(files.read_text(path), path)
    user = dict(entries).get("User", "")
    known = {"%%": "%", "%h": os.path.expanduser(f"~{user}")}
    for key, value in entries:
        value = re.sub("%[%a-zA-Z]", lambda match: known.get(match[0], unknown(match[0])), value)
        given[key] = [*given[key], value] if value else []
    words = [word for value in given["Environment"] for word in split(value, source)]
    env = {name: value if sign else unset(name) for name, sign, value in (word.partition("=") for word in words)}
    for value in given["EnvironmentFile"]:
        if not value.startswith("-") or os.path.exists(value[1:]):
            env |= variables_in(source.parent / value.removeprefix("-"))
    env |= {name: unset(name) for value in given["PassEnvironment"] for name in value.split() if name not in env}
    for word in (word for value in given["UnsetEnvironment"] for word in split(value, source)):
        env = {name: value for name, value in env.items() if word not in (name, f"{name}={value}")}
    env |= {key: unknown(f"{key}=") for key in given if given[key] and CHANGES_THE_COMMAND.fullmatch(key)}
    if given["Image"]:
        found = containers.of_run([*split(" ".join(given["PodmanArgs"]), source), given["Image"][-1]], {}, source)
        found.entrypoint += given["Entrypoint"][-1:]
        found.command += split(" ".join(given["Exec"]), source)
        found.env |= env
        found.volumes += given["Volume"] + [containers.volume_of_mount(mount) for mount in given["Mount"]]
        found.ports += given["PublishPort"]
        found.cwd = "".join(given["WorkingDir"][-1:]) or found.cwd
        yield found
    lost = sorted(key for key in given if re.match("ExecStart(Pre|Post)|Limit|Memory|CPU|NUMA|Nice", key))
    notes = (f"The unit's {', '.join(lost)} was not taken over.",) if lost else ()
    for value in given["ExecStart"]:
        words = [part for word in split(value.lstrip("-@:+!"), source) for part in _expanded(word, env)]
        yield Command(words, env, "".join(given["WorkingDirectory"][-1:]).lstrip("-") or None, notes=notes)


def _expanded(word: str, env: dict[str, str]) -> list[str]:
    """$NAME as a whole word is split, and ${NAME} never is."""
    if re.fullmatch(r"\$\w+", word):
        return split(env.get(word[1:], unset(word)), word)
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda match: env.get(match[1], unset(match[0])) if match[1] else "$", word)]
