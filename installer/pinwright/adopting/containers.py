"""A container's command, as it would run outside the container."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath

from pinwright.adopting.command import variables_in

SERVER_IMAGE = re.compile(r"llama[._-]?cpp|llama-server", re.IGNORECASE)
# The options of `docker run` that take no value.
SWITCHES = re.compile(
    r"-[ditP]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|no-healthcheck|oom-kill-disable|replace|quiet)"
)


@dataclass
class Container:
    image: str = ""
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    volumes: list[str] = field(default_factory=list)  # HOST:CONTAINER[:MODE]
    ports: list[str] = field(default_factory=list)  # [ADDRESS:]HOST:CONTAINER
    cards: str | None = None
    label: str | None = None

    @property
    def words(self) -> list[str]:
        """The image's own entry point is the server, and that of `full` takes --server."""
        words = self.entrypoint + self.command
        flags_only = not self.entrypoint and (not words or words[0].startswith("-"))
        serves = SERVER_IMAGE.search(self.image) or any(name.startswith("LLAMA_ARG_") for name in self.env)
        if flags_only and serves and not re.search(r":light", self.image):
            return ["llama-server", *words[words[:1] in (["--server"], ["-s"]) :]]
        return words

    def outside(self, path: str, folder: Path) -> str:
        mounts = [
            match
            for volume in self.volumes
            if (match := re.fullmatch(r"((?:[A-Za-z]:)?[^:]+):(/[^:]*)(?::.*)?", volume))
        ]
        for host, inside in sorted((match.groups() for match in mounts), key=lambda pair: -len(pair[1])):
            if re.match(r"[~./\0]|[A-Za-z]:", host) and PurePosixPath(path).is_relative_to(inside):
                rest = PurePosixPath(path).relative_to(inside)
                if PureWindowsPath(host).drive:
                    return str(PureWindowsPath(host, rest))
                return os.path.abspath(Path(folder, os.path.expanduser(host), rest))
        return path

    def published(self, port: str) -> tuple[str | None, str] | None:
        for entry in self.ports:
            *address, outer, inner = ["", *entry.partition("/")[0].rsplit(":", 2)]
            if inner == port and outer:
                return "".join(address).strip("[]") or None, outer
        return None


def of_run(words: list[str], source: Path) -> Container:
    """`words` follow `docker run`."""
    found, rest = Container(), list(words)
    while rest and rest[0].startswith("-"):
        option, joined, value = rest.pop(0).partition("=")
        if short := re.fullmatch(r"(-[epv])(.+)", option):
            option, joined, value = short[1], "=", short[2] + joined + value
        if not joined and not SWITCHES.fullmatch(option):
            value = rest.pop(0) if rest else ""
        if option in ("-v", "--volume"):
            found.volumes.append(value)
        elif option == "--mount":
            parts = dict(part.partition("=")[::2] for part in value.split(","))
            inside = parts.get("target") or parts.get("dst") or parts.get("destination")
            found.volumes.append(f"{parts.get('source') or parts.get('src')}:{inside}")
        elif option in ("-p", "--publish"):
            found.ports.append(value)
        elif option in ("-e", "--env") and "=" in value:
            found.env.update([value.partition("=")[::2]])
        elif option == "--env-file":
            found.env |= variables_in(source.parent / value)
        elif option == "--entrypoint":
            found.entrypoint = [value]
        elif option == "--gpus" and "device=" in value:
            found.cards = value.strip("\"'").partition("device=")[2]
        elif option == "--name":
            found.label = value
    found.image, found.command = "".join(rest[:1]), rest[1:]
    return found
