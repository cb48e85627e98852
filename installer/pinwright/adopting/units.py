"""systemd units, with their drop-ins, and Podman's quadlets."""

import configparser
import glob
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pinwright import files
from pinwright.adopting.command import Command, split, unknown, variables_in
from pinwright.adopting.containers import Container
from pinwright.errors import BadInput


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
    env = dict(word.partition("=")[::2] for value in given["Environment"] for word in split(value, source))
    for value in given["EnvironmentFile"]:
        if not value.startswith("-") or os.path.exists(value[1:]):
            env |= variables_in(source.parent / value.removeprefix("-"))
    if given["Image"]:
        command = split(" ".join(given["Exec"]), source)
        yield Container(given["Image"][-1], given["Entrypoint"], command, env, given["Volume"], given["PublishPort"])
    lost = sorted(key for key in given if re.match("ExecStart(Pre|Post)|Limit|Memory|CPU|NUMA|Nice", key))
    notes = (f"The unit's {', '.join(lost)} was not taken over.",) if lost else ()
    for value in given["ExecStart"]:
        words = [part for word in split(value.lstrip("-@:+!"), source) for part in _expanded(word, env)]
        yield Command(words, env, "".join(given["WorkingDirectory"][-1:]).lstrip("-") or None, notes=notes)


def _expanded(word: str, env: dict[str, str]) -> list[str]:
    """$NAME as a whole word is split, and ${NAME} never is."""
    if re.fullmatch(r"\$\w+", word):
        return split(env.get(word[1:], unknown(word)), word)
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda match: env.get(match[1], unknown(match[0])) if match[1] else "$", word)]
