"""Whether a port can be listened on."""

import random
import socket

from pinwright.config.address import hosts_of
from pinwright.errors import Failed, Finding
from pinwright.profiles.record import Launch


def is_free(host: str, port: int) -> bool:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError):
        return False
    return True


def free_port(count: int) -> int:
    """Below the ports that the OS hands to clients, which our own polling would take while the engine loads."""
    for port in random.sample(range(20000, 32000), 200):
        if all(is_free("127.0.0.1", port + n) for n in range(count)):
            return port
    raise Failed("port_in_use", "No port on 127.0.0.1 can be listened on.")


def taken(launch: Launch) -> list[Finding]:
    wanted = [(host, launch.port) for host in hosts_of(launch.host)]
    wanted += [("", launch.port + n) for n in range(1, launch.ports)]
    remedy = "Stop the program that holds it, or choose another: pinwright setup --yes --set server.port=N"
    return [
        Finding("port_in_use", "error", f"Port {port} is in use, or {host} is not an address of this machine.", remedy)
        for host, port in wanted
        if not is_free(host, port)
    ]
