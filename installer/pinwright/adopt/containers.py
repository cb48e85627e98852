"""A container's command, as it would run outside the container."""

import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath

from pinwright.adopt.env_files import variables_in
from pinwright.adopt.unknowns import unknown, unset
from pinwright.config.flags import Flags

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
HOST_FOLDER = re.compile(r"^((?:[~./\0]|[A-Za-z]:)[^:]*):(/[^:]*)")  # and not a named volume
RESOURCE_LIMITS = re.compile(r"-m|--(cpu.*|memory.*|ulimit|pids-limit)")


@dataclass
class Container:
    image: str = ""
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    volumes: list[str] = field(default_factory=list)  # HOST:CONTAINER[:MODE]
    ports: list[str] = field(default_factory=list)  # [ADDRESS:]HOST:CONTAINER
    gpus: str = ""
    label: str | None = None
    cwd: str = ""
    is_reachable: bool = True  # False where its port is open only inside a cluster
    notes: list[str] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        """The command that it runs. The image's own entry point is the server, and that of `full` takes --server."""
        words = self.entrypoint + self.command
        flags_only = not self.entrypoint and (not words or words[0].startswith("-"))
        serves = SERVER_IMAGE.search(self.image) or any(name.startswith("LLAMA_ARG_") for name in self.env)
        if not flags_only or not serves or ":light" in self.image:
            return words
        if words[:1] in (["--server"], ["-s"]):
            del words[0]
        return ["llama-server", *words]

    def outside(self, path: str, folder: Path) -> str:
        """Maps a path in the container to the host's, through the innermost volume that holds it."""
        mounts = {inside: host for volume in self.volumes for host, inside in HOST_FOLDER.findall(volume)}
        for inside, host in sorted(mounts.items(), reverse=True):
            if PurePosixPath(path).is_relative_to(inside):
                rest = PurePosixPath(path).relative_to(inside)
                if PureWindowsPath(host).drive:
                    return str(PureWindowsPath(host, rest))
                if host.startswith("/"):
                    return posixpath.normpath(PurePosixPath(host, rest))
                return os.path.abspath(Path(folder, os.path.expanduser(host), rest))
        return path

    def as_on_the_host(self, flags: Flags, folder: Path) -> tuple[Flags, list[str]]:
        """Returns the flags with the host's paths and address, and what the user should know about them."""
        template = flags.template
        notes = [*self.notes, "The container was left out: the engine will run on this machine itself."]
        outside = Flags.parse([self.outside(word, folder) for word in flags.words], template)
        for name in template.file_flags:
            path = flags.get(name)
            if path.startswith("/") and path == outside.get(name) and not os.path.exists(path):
                notes.append(f"No folder of this machine is mounted at {path}, so correct {name} in engine.json.")
        host, port = self._published(flags.get("--port", "8080"))
        if not self.is_reachable and "--host" in flags:
            host = "127.0.0.1"
        if not self.is_reachable or (port and not host and "--host" not in flags):
            notes.append("Only this machine will reach the server. To open it to others, set server.host.")
        address = []
        if port and (host or port != flags.get("--port")):
            address += ["--port", port]
        if host:
            address += ["--host", host]
        return outside.overlaid(Flags.parse(address, template)), notes

    def _published(self, port: str) -> tuple[str, str]:
        """Returns the host's address and port for one of the container's ports. Each is empty if it is not given."""
        for entry in self.ports:
            *address, outer, inner = ["", *entry.partition("/")[0].rsplit(":", 2)]
            if inner == port and outer:
                return "".join(address).strip("[]"), outer
        return "", ""


def volume_of_mount(mount: str) -> str:
    parts = dict(part.partition("=")[::2] for part in mount.split(","))
    inside = parts.get("target") or parts.get("dst") or parts.get("destination")
    return f"{parts.get('source') or parts.get('src')}:{inside}"


def of_run(words: list[str], inherited: dict[str, str], source: Path) -> Container:
    """Reads the words that follow `docker run`. `inherited` are the variables that docker itself gets."""
    found = Container()
    rest = list(words)
    while rest and rest[0].startswith("-"):
        word = re.sub(r"^(-[epv])(?=[^=])", r"\1=", rest.pop(0))  # -p80:80 is -p=80:80
        option, joined, value = word.partition("=")
        if rest and not joined and not SWITCHES.fullmatch(option):
            value = rest.pop(0)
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
    if rest:
        found.image, *found.command = rest
    return found
