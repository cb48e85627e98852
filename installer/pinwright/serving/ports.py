"""Whether a port can be listened on."""

import contextlib
import random
import socket
from collections.abc import Collection, Iterable
from typing import Any

import psutil

from pinwright.config.address import address_of, hosts_of, reachable
from pinwright.engines import registry
from pinwright.engines.datatypes import Launch
from pinwright.errors import Failed, Finding, hint
from pinwright.machine import holders
from pinwright.profiles.profile import Profile, profile_names
from pinwright.serving import liveness


def is_free(host: str, port: int) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError):
        return False
    return True


def _is_unused(port: int) -> bool:
    """Binds without SO_REUSEADDR, as llama.cpp 7880 does: to it, a connection that has just closed holds its port."""
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


def free_port(count: int) -> int:
    """Returns the first of `count` unused ports in a row, for a trial.

    They are below the ports that the OS hands to clients, which our own polling would take while the engine loads.
    """
    for port in random.sample(range(20000, 32000), 200):
        if all(_is_unused(port + n) for n in range(count)):
            return port
    raise Failed("port_in_use", "No port on 127.0.0.1 can be listened on.")


def _holder(port: int) -> str | None:
    """Names what listens on a port. Another user's process, or under WSL a Windows program, cannot be seen."""

    def listens(connections: Iterable[Any]) -> list[Any]:
        return [each for each in connections if each.status == psutil.CONN_LISTEN and each.laddr.port == port]

    try:
        pids = [each.pid for each in listens(psutil.net_connections("tcp")) if each.pid]
    except (psutil.Error, OSError):  # macOS lists them only process by process
        pids = [p.pid for p in psutil.process_iter(["net_connections"]) if listens(p.info["net_connections"] or ())]
    if not pids:
        return None
    for name in profile_names():
        found = liveness.process(name)
        if found and pids[0] in [member.pid for member in liveness.family(found)]:
            return f"the profile {name} (process {liveness.engine_pid(name)})"
    return holders.named(pids[0])


def spare(host: str, first: int, avoided: Collection[int], count: int = 1) -> int:
    """The first port from `first` on that is free, and no profile's."""

    def usable(port: int) -> bool:
        return all(port + n not in avoided and is_free(reachable(host), port + n) for n in range(count))

    return next(filter(usable, range(first, min(first + 200, 65535))), first)


def of_profiles(but: str) -> dict[int, str]:
    """Returns the ports that the profiles other than `but` are set to use, each with its profile's name."""
    found: dict[int, str] = {}
    for name in set(profile_names()) - {but}:
        with contextlib.suppress(Failed):
            record, config = Profile(name).contents()
            template = registry.get(record.state.engine).for_version(record.state.version).template
            found |= {address_of(config, template)[1] + n: name for n in range(template.ports)}
    return found


def taken(launch: Launch) -> list[Finding]:
    """Returns an error for each of the launch's ports that cannot be listened on."""
    wanted = [(host, launch.port) for host in hosts_of(launch.host)]
    wanted += [("", launch.port + n) for n in range(1, launch.ports)]
    findings = []
    for host, port in wanted:
        if not is_free(host, port):
            who = _holder(port)
            other = spare(launch.host, launch.port + 1, of_profiles(""), launch.ports)
            words = f"is held by {who}" if who else f"is in use, or {host} is not an address of this machine"
            remedy = hint("Stop what holds it, or choose another", "setup", "--yes", "--set", f"server.port={other}")
            findings.append(Finding("port_in_use", "error", f"Port {port} {words}.", remedy))
    return findings
