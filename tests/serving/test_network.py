"""The address that another device is given. tests/real/test_a_day.py uses it from another network namespace."""

import json
import socket
from types import SimpleNamespace

import psutil
import pytest

from pinwright.machine import detect, wsl
from pinwright.machine.facts import Machine
from pinwright.serving import network
from support import linux

INTERFACES = {
    "lo": "127.0.0.1",
    "docker0": "172.17.0.1",
    "br-0123456789ab": "172.18.0.1",
    "vEthernet (WSL (Hyper-V firewall))": "172.30.96.1",
    "tailscale0": "100.64.0.7",
    "unplugged": "192.168.9.9",
    "eth1": "169.254.3.3",
    "Local Area Connection": "192.168.1.20",
}


@pytest.fixture
def reach(cli, monkeypatch):
    """Gives a function that returns what is said about a profile, on a machine with these facts and interfaces."""

    def said(host="0.0.0.0", interfaces=INTERFACES, mirrored=False, **facts):
        cli("setup", "--yes", f"--set=server.host={host}", "--set=server.port=8090", machine=linux())
        listed = {name: [SimpleNamespace(family=socket.AF_INET, address=ip)] for name, ip in interfaces.items()}
        states = {name: SimpleNamespace(isup=name != "unplugged") for name in interfaces}
        monkeypatch.setattr(psutil, "net_if_addrs", lambda: listed)
        monkeypatch.setattr(psutil, "net_if_stats", lambda: states)
        monkeypatch.setattr(wsl, "shares_network", lambda: mirrored)
        monkeypatch.setattr(detect, "detect", lambda: Machine(**{"os": "linux", "ram_gib": 8} | facts))
        remote = network.of("default")
        return remote.url, " ".join(finding.message for finding in remote.findings)

    return said


def test_the_local_network_comes_first_and_internal_addresses_never(reach):
    url, said = reach()
    assert url == "http://192.168.1.20:8090"
    assert f"at {url} or http://100.64.0.7:8090\n" in said and "not encrypted" in said and "Firewall" not in said


@pytest.mark.parametrize(("host", "url"), [("127.0.0.1", None), ("127.0.0.1,10.0.0.5", "http://10.0.0.5:8090")])
def test_a_named_address_is_given_as_it_is(reach, host, url):
    assert reach(host)[0] == url


@pytest.mark.parametrize(
    ("facts", "address", "step"),
    [
        ({"os": "windows"}, "172.20.0.2", "New-NetFirewallRule"),
        ({"wsl": 1}, "172.20.0.2", "New-NetFirewallRule"),
        ({"wsl": 2, "mirrored": True}, "172.20.0.2", "-LocalPorts 8090"),
        ({"wsl": 2}, "HOST-ADDRESS", "networkingMode=mirrored"),
        ({"container": True}, "HOST-ADDRESS", "8090 must be published"),
    ],
)
def test_each_system_gets_its_step(reach, facts, address, step):
    url, said = reach(interfaces={"eth0": "172.20.0.2"}, **facts)
    assert url == f"http://{address}:8090" and step in said


@pytest.mark.parametrize("client", ["claude", "pi", "aider"])
def test_the_settings_for_another_device_hold_nothing_of_this_one(installed, cli, home, client):
    installed("default", "server.host=0.0.0.0", behaviour="agent")
    result = cli("connect", client, code=None)
    settings = json.dumps(result["network_client"])
    assert result["network_url"] in settings and "YOUR-API-KEY" in settings
    for local in (home.parent.name, "127.0.0.1", "*****", cli("status", "--key")["key"]):
        assert local not in settings


@pytest.mark.parametrize("host", ["0.0.0.0.0", "192.168.1.300", "0.0.0.0:8080", "localhost:8080", "::1, 1.2.3.4.5"])
def test_a_mistyped_address_is_refused(cli, host):
    assert "is not an address" in cli("plan", f"--set=server.host={host}", machine=linux(), code=2).said
    cli("plan", "--set=server.host=127.1, fe80::1%eth0,::,my-pc.local", machine=linux())
