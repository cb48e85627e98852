"""A container's command, as it would run outside the container."""

import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath

from pinwright.adopt.command import unknown, unset, variables_in
from pinwright.config.flags import Flags
from pinwright.tables.engine_spec import Template

SERVER_IMAGE = re.compile(r"llama[._-]?cpp|llama-server", re.IGNORECASE)
# The options of `docker run` that take no value, and those with a value that only concern the container itself.
SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|publish-all|no-healthcheck|oom-kill-disable"
    r"|replace|quiet|sig-proxy)"
)
ISOLATION = re.compile(
    r"-[hlu]|--(add-host|cap-(add|drop)|cgroups|cidfile|device|dns|expose|group-add|health-.*|hostname|ipc|label|log-.*"
    r"|net(work)?|pid|platform|pull|restart|runtime|sdnotify|security-opt|shm-size|stop-.*|tmpfs|user|userns)"
)
RESOURCE_LIMITS = re.compile(r"-m|--(cpu.*|memory.*|ulimit|pids-limit)")


@dataclass
class Container:
    image: str = ""
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    volumes: list[str] = field(default_factory=list)  # HOST:CONTAINER[:MODE]
    ports: list[str] = field(default_factory=list)  # [ADDRESS:]HOST:CONTAINER
    gpus: str | None = None
    label: str | None = None
    cwd: str | None = None
    is_reachable: bool = True  # False where its port is open only inside a cluster
    notes: list[str] = field(default_factory=list)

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
                if host.startswith("/"):
                    return posixpath.normpath(PurePosixPath(host, rest))
                return os.path.abspath(Path(folder, os.path.expanduser(host), rest))
        return path

    def as_on_the_host(self, flags: Flags, template: Template, folder: Path) -> tuple[Flags, list[str]]:
        """The flags with the host's paths and address, and what the user should know about them."""
        notes = [*self.notes, "The container was left out: the engine will run on this machine itself."]
        outside = Flags.parse([self.outside(word, folder) for word in flags.words], template)
        for name in template.file_flags:
            if (path := flags.get(name)).startswith("/") and path == outside.get(name) and not os.path.exists(path):
                notes.append(f"No folder of this machine is mounted at {path}, so correct {name} in engine.json.")
        host, port = self.published(flags.get("--port", "8080")) or (None, None)
        if not self.is_reachable and "--host" in flags:
            host = "127.0.0.1"
        if not self.is_reachable or (port and not host and "--host" not in flags):
            notes.append("Only this machine will reach the server. To open it to others, set server.host.")
        address = ["--port", port] if port and (host or port != flags.get("--port")) else []
        return outside.overlaid(Flags.parse([*address, *(["--host", host] if host else [])], template)), notes

    def published(self, port: str) -> tuple[str | None, str] | None:
        for entry in self.ports:
            *address, outer, inner = ["", *entry.partition("/")[0].rsplit(":", 2)]
            if inner == port and outer:
                return "".join(address).strip("[]") or None, outer
        return None


def volume_of_mount(mount: str) -> str:
    parts = dict(part.partition("=")[::2] for part in mount.split(","))
    inside = parts.get("target") or parts.get("dst") or parts.get("destination")
    return f"{parts.get('source') or parts.get('src')}:{inside}"


def of_run(words: list[str], inherited: dict[str, str], source: Path) -> Container:
    """`words` follow `docker run`, and `inherited` are the variables that docker itself gets."""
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
            found.volumes.append(volume_of_mount(value))
        elif option in ("-p", "--publish"):
            found.ports.append(value)
        elif option in ("-e", "--env"):
            name, has_value, given = value.partition("=")
            found.env[name] = given if has_value else inherited.get(name, unset(name))
        elif option == "--env-file":
            found.env |= variables_in(source.parent / value, inherited)
        elif option == "--entrypoint":
            found.entrypoint = [value]
        elif option == "--gpus":
            found.gpus = value.strip("\"'").partition("device=")[2]
        elif option == "--name":
            found.label = value
        elif option in ("-w", "--workdir"):
            found.cwd = value
        elif RESOURCE_LIMITS.fullmatch(option):
            found.notes.append(f"The container's {option} was not taken over.")
        elif not (SWITCHES.fullmatch(option) or ISOLATION.fullmatch(option)):
            found.env[option] = unknown(f"docker's {option}")
    found.image, found.command = "".join(rest[:1]), rest[1:]
    return found
