"""How another device reaches a profile. The address comes from the list of interfaces, so no packet is sent."""

import ipaddress
import re
import socket
from dataclasses import replace
from typing import NamedTuple

import psutil

from pinwright.config.address import LOOPBACKS, has_key, hosts_of
from pinwright.engines import registry
from pinwright.errors import Finding, Hint, hint
from pinwright.machine import detect, wsl
from pinwright.machine.facts import Machine
from pinwright.planning.exposure import is_loopback
from pinwright.profiles.profile import Profile
from pinwright.serving import liveness
from pinwright.serving.endpoint import launch_of

# Interfaces that lead only to this computer, and to its containers and virtual machines.
INTERNAL = re.compile(
    r"lo\d*$|loopback|docker|br-[0-9a-f]{12}|virbr|lx[cd]br|incusbr|podman|cni|flannel|vboxnet|vmnet|bridge1\d\d"
    r"|vEthernet \((WSL|Default Switch|nat)|VirtualBox|VMware",
    re.IGNORECASE,
)
VPN = re.compile(r"u?tun|tap|wg|tailscale|zt|ppp", re.IGNORECASE)
CONTAINER_NETWORKS = [ipaddress.ip_network("172.16.0.0/12"), ipaddress.ip_network("10.88.0.0/16")]  # Docker, Podman
UNKNOWN_ADDRESS = "HOST-ADDRESS"

AS_ADMINISTRATOR = "If Windows blocks it, run this in PowerShell as an administrator:\n  "
WINDOWS_RULE = "New-NetFirewallRule -DisplayName Pinwright -Protocol TCP -LocalPort {} -Profile Private -Action Allow"
WSL_RULE = (
    "New-NetFirewallHyperVRule -DisplayName Pinwright -Direction Inbound -Protocol TCP -LocalPorts {} "
    "-VMCreatorId '{{40E0AC32-46A5-438A-A0B2-2B479E8F2E90}}'"
)
MIRROR = "First put networkingMode=mirrored under [wsl2] in .wslconfig, and run wsl --shutdown (Windows 11 22H2 on)."


class Remote(NamedTuple):
    url: str | None = None  # None where only this machine can reach the server
    findings: tuple[Finding, ...] = ()


def of(name: str) -> Remote:
    """Returns a profile's address for other devices, and what their user must know."""
    record, config = Profile(name).contents()
    engine = registry.get(record.state.engine).for_version(record.state.version)
    launch = launch_of(engine, config)
    started = liveness.as_started(name, launch)
    hosts = [host for host in hosts_of(started.host) if not is_loopback(host)]
    if not hosts:
        return Remote()
    machine = detect.detect()
    is_behind_nat = machine.under_wsl and not machine.container and not wsl.shares_network()
    if is_behind_nat:
        hosts = []
    elif LOOPBACKS.keys() & hosts:
        hosts = _own_addresses(machine)
    urls = [replace(started, host=host).url for host in hosts or [UNKNOWN_ADDRESS]]
    lines = [f"Other devices reach {name} at {' or '.join(urls)}"]
    if not hosts:
        lines.append(f"{UNKNOWN_ADDRESS} is this computer's address on your network, which cannot be seen from here.")
    if machine.container:
        lines.append(f"This is a container, so its port {started.port} must be published.")
    elif machine.under_wsl:
        if is_behind_nat:
            lines.append(MIRROR)
        lines.append(AS_ADMINISTRATOR + WSL_RULE.format(started.port))
    elif machine.os == "windows" or machine.wsl:
        lines.append(AS_ADMINISTRATOR + WINDOWS_RULE.format(started.port))
    if not launch.tls:
        lines.append("The traffic is not encrypted, so use it only on a network that you trust.")
    needs_key = has_key(config, engine.template) or not record.state.keyless
    remedy = hint("They must send the API key that this prints", "status", name, "--key") if needs_key else Hint()
    return Remote(urls[0], (Finding("on_network", "info", "\n".join(lines), remedy),))


def _own_addresses(machine: Machine) -> list[str]:
    """Returns the IPv4 addresses that another device can use, those of a VPN last."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    interfaces = psutil.net_if_addrs()
    found = []
    for name in sorted(interfaces, key=lambda name: bool(VPN.match(name))):
        if name in up and not INTERNAL.match(name):
            found += [ipaddress.ip_address(each.address) for each in interfaces[name] if each.family == socket.AF_INET]
    if machine.container:
        found = [address for address in found if not any(address in network for network in CONTAINER_NETWORKS)]
    return [str(address) for address in found if not address.is_link_local]
