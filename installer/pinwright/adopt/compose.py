"""The services of a compose file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pinwright.adopt.command import bounded, split
from pinwright.adopt.containers import Container
from pinwright.adopt.env_files import variables_in
from pinwright.adopt.unknowns import unknown, unset
from pinwright.errors import BadInput

VARIABLE = re.compile(
    r"\$\$|\$\{(?P<braced>\w+)(?:(?P<sign>:?[-?])(?P<default>(?:[^{}]|\{[^{}]*\})*+))?\}|\$(?P<bare>\w+)"
)
NULLS = ("", "~", "null")
# The keys of a compose service that we read, and those that only concern the container itself.
SERVICE_KEYS = re.compile(
    r"image|entrypoint|command|env_file|environment|volumes|ports|deploy|working_dir|x-.*|build|cap_(add|drop)"
    r"|container_name|cpu.*|depends_on|devices|dns.*|expose|extra_hosts|gpus|group_add|healthcheck|hostname|init|ipc"
    r"|labels|links|logging|mem.*|network.*|oom.*|pid.*|platform|privileged|profiles|pull_policy|read_only|restart"
    r"|runtime|security_opt|shm_size|stdin_open|stop_.*|sysctls|tmpfs|tty|ulimits|user.*"
)


def as_list(given: Any) -> list[Any]:
    """Reads a key that takes one text or a list."""
    if not given:
        return []
    return [given] if isinstance(given, str) else list(given)


def containers_of(services: dict[str, Any], source: Path) -> Iterator[Container]:
    values = {"HOME": str(Path.home()), "PWD": os.path.abspath(source.parent)}
    dotenv = source.with_name(".env")
    if dotenv.is_file():
        values |= variables_in(dotenv, {})
    for name, service in services.items():
        if "extends" in service:
            message = f"{source}: the service {name} extends another."
            raise BadInput("needs_shell", message, "Adopt what docker compose config prints.")
        found = _container(service, values, source)
        found.label = name
        yield found


def _container(service: dict[str, Any], values: dict[str, str], source: Path) -> Container:
    def expand(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        value = values.get(match["braced"] or match["bare"])
        if (match["sign"] == "-" and value is None) or (match["sign"] == ":-" and not value):
            return fill(match["default"])
        return unset(match[0]) if value is None else value

    def fill(text: str) -> str:
        return bounded(VARIABLE.sub(expand, text))

    def words(key: str) -> list[str]:
        given = service.get(key, "")
        return split(fill(given), source) if isinstance(given, str) else [fill(word) for word in given]

    found = Container(fill(service.get("image", "")), words("entrypoint"), words("command"))
    found.cwd = fill(service.get("working_dir", ""))
    for entry in as_list(service.get("env_file")):
        path = source.parent / fill(entry if isinstance(entry, str) else entry["path"])
        if isinstance(entry, str) or path.exists():
            found.env |= variables_in(path, values)
    env = service.get("environment") or {}
    pairs = env.items() if isinstance(env, dict) else (entry.partition("=")[::2] for entry in env)
    for variable, value in pairs:
        # With no value, compose passes on its own. We cannot tell `NAME:` from `NAME: ""`, so both count as that.
        is_passed_on = value in NULLS and f"{variable}=" not in env
        found.env[variable] = values.get(variable, unset(variable)) if is_passed_on else fill(value)
    found.env |= {key: unknown(f"the key {key}") for key in service if not SERVICE_KEYS.fullmatch(key)}
    for volume in as_list(service.get("volumes")):
        if isinstance(volume, dict):
            volume = f"{volume.get('source')}:{volume['target']}"
        found.volumes.append(fill(volume))
    for port in as_list(service.get("ports")):
        if isinstance(port, dict):
            port = f"{port.get('host_ip', '')}:{port.get('published', '')}:{port['target']}"
        found.ports.append(fill(port))
    devices = service.get("deploy", {}).get("resources", {}).get("reservations", {}).get("devices", ())
    found.gpus = ",".join(fill(gpu) for device in devices for gpu in device.get("device_ids", ()))
    return found
