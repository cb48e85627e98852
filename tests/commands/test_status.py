"""`status`, as a user sees it."""

import socket
import subprocess

import psutil
import pytest
from inline_snapshot import snapshot

from pinwright.serving import inspection
from support import command, editing, free_port, linux, posix, wait_until


def test_the_screen_for_one_profile(screen, cli):
    cli("setup", "--yes", machine=linux())
    assert screen("status", machine=linux()) == snapshot("""\
  Profile  Model         State    Process  Address         Memory  Disk
  default  smollm2-135m  stopped           127.0.0.1:8080          0 bytes

default
  home/profiles/default/engine.json
  Engine       llama.cpp 12774
  Model        smollm2-135m
  State        stopped; 127.0.0.1, port 8080
  Validated    never
""")


def test_the_screen_for_no_profile(screen):
    assert screen("status") + screen("status", "other", code=2) == snapshot("""\
There are no profiles yet. Make one with:
  pinwright setup
error: There is no profile named other.
  Make it with:
    pinwright setup --name other
""")


@posix
@pytest.mark.parametrize(
    ("edit", "said"),
    [("[sampling]\ntop_k = 7", "sampling.top_k"), ("[sampling", "cannot be read"), ("# only a note", None)],
)
def test_start_and_status_say_that_an_edit_is_not_applied(installed, cli, home, edit, said):
    installed()
    path = home / "profiles/default/pinwright.toml"
    path.write_text(f"{path.read_text()}\n{edit}\n")
    for result in (cli("status", "default"), cli("start", "--detach")):
        assert result.causes == (["request_not_applied"] if said else []) and (said or "") in result.said
    if said == "sampling.top_k":
        cli("setup", "--yes", "--restart")
        assert cli("status", "default").causes == []


@posix
def test_a_frozen_server_is_not_running(installed, cli):
    installed()
    engine = psutil.Process(cli("start", "--detach")["pid"])
    assert cli("status", "default")["state"] == "running"
    engine.suspend()
    result = cli("status", "default")
    assert (result["running"], result["state"], result["pid"], result.causes) == (False, "hung", engine.pid, ["hung"])
    assert "running" not in cli("status", text=True).out


@posix
def test_a_server_that_loads_is_not_hung_and_one_that_listens_in_silence_is(installed, cli, home, monkeypatch):
    monkeypatch.setattr(inspection, "PATIENCE", 0.2)
    port = free_port()
    installed("default", f"server.port={port}")
    with editing(home) as config:
        config["env"]["FAKE_BEHAVIOUR"] = "hang"  # it does not get as far as listening
    with subprocess.Popen(command("start"), stderr=subprocess.DEVNULL) as start:
        try:
            wait_until(lambda: cli("status", "default")["pid"] not in (None, start.pid))
            result = cli("status", "default")
            assert (result["running"], result["state"], result.causes[1:]) == (True, "loading", [])
            with socket.create_server(("127.0.0.1", port)):
                assert cli("status", "default")["state"] == "hung"
        finally:
            start.terminate()
