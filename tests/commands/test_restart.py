"""`restart`, and the offer of one by the commands that change a running profile."""

import socket

import psutil
import pytest

from support import editing, free_port, http, set_flag, started, wait_until


def pid_of(cli, name="default"):
    return cli("status", name)["pid"]


def test_a_background_server_restarts_with_its_edited_config(installed, cli, home):
    installed()
    before = cli("start", "--detach")["pid"]
    port = free_port()
    with editing(home) as config:
        set_flag(config, "--port", str(port))
    after = cli("restart")
    assert after["url"].endswith(f":{port}") and http(port, "/health")
    assert after["pid"] == pid_of(cli) != before


def test_a_stopped_profile_is_started_and_an_unknown_one_is_named(installed, cli):
    installed()
    assert cli("restart")["pid"] == pid_of(cli) is not None
    assert cli("restart", "defualt", code=2).causes == ["no_such_profile"]


@pytest.mark.parametrize("fault", ["flag", "model", "port", "host", "json"])
def test_a_config_that_could_not_start_leaves_the_server_running(installed, cli, home, fault):
    installed(behaviour="no-device")
    pid = cli("start", "--detach")["pid"]
    with socket.create_server(("127.0.0.1", 0)) as other, editing(home) as config:
        edits = {
            "flag": ("--device", "CUDA7"),
            "model": ("--model", "gone.gguf"),
            "port": ("--port", str(other.getsockname()[1])),
            "host": ("--host", "192.0.2.1"),
        }
        holder = other.dup()
        if fault in edits:
            set_flag(config, *edits[fault])
    if fault == "json":
        (home / "profiles/default/engine.json").write_text("{")
    with holder:
        assert cli("restart", code=None).code != 0
    assert psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_a_foreground_server_stays_in_its_terminal(installed, cli, home):
    port = free_port()
    installed("default", f"server.port={port}")
    with started(home, port) as command:
        pids = {pid_of(cli), cli("restart")["pid"]}
        assert "restarted" in cli("setup", "--yes", "--restart", "--set=sampling.temperature=0.3").causes
        engine = psutil.Process(pid_of(cli))
        assert len(pids | {engine.pid}) == 3 and "0.3" in engine.cmdline()
        assert command.pid in [parent.pid for parent in engine.parents()]
        cli("stop")
        wait_until(lambda: command.poll() is not None, 20)


@pytest.mark.parametrize("words", [["setup", "--set=sampling.temperature=0.3"], ["tune", "--budget=1"], ["rollback"]])
def test_only_restart_lets_an_unattended_command_interrupt_a_server(installed, cli, words):
    installed()
    cli("setup", "--yes", "--set=sampling.temperature=0.1")
    cli("setup", "--yes", "--set=sampling.temperature=0.2")
    pid = cli("start", "--detach")["pid"]
    assert "restart" in cli(*words, "--yes", code=None).said
    assert pid_of(cli) == pid
    assert "restarted" in cli(*words, "--yes", "--restart").causes
    assert pid_of(cli) not in (pid, None)
