"""`service`: a real systemd user manager, and fakes for launchd and the Task Scheduler."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from inline_snapshot import snapshot

import generated
from fakes import installs
from pinwright.errors import Unmet
from pinwright.serving import services
from support import TESTS, editing, free_port, http, kill_processes_of, posix, processes_of, run, wait_until

pytestmark = posix
ODD = "a b%h $x'"
# The manager gets a control group of its own, and a /run that says that systemd has booted.
MANAGER = """echo $$ > "$0/cgroup.procs" && exec unshare --cgroup --mount sh -c '
mount -t cgroup2 none /sys/fs/cgroup && mount -t tmpfs none /run && mkdir -p /run/systemd/system &&
exec /lib/systemd/systemd --user'"""


@pytest.fixture
def home(home, monkeypatch):
    monkeypatch.setenv("PINWRIGHT_HOME", str(home / ODD))
    monkeypatch.setenv("HOME", str(home.parent))
    return home / ODD


@pytest.fixture
def port(cli, home):
    port = free_port()
    options = [f"engine.path={installs.llama('bin', '11669', 'agent')}", "engine.backend=cpu", f"server.port={port}"]
    options.append("server.keep_cache=on")
    cli("setup", "--yes", "--name", ODD, "--model", generated.write_gguf("m.gguf"), *(f"--set={o}" for o in options))
    yield port
    kill_processes_of(home)


@pytest.fixture
def systemd(monkeypatch):
    mounts = [mount.mountpoint for mount in psutil.disk_partitions(all=True) if mount.fstype == "cgroup2"]
    if not (mounts and os.access(mounts[0], os.W_OK)) or subprocess.run(["unshare", "-Cm", "true"]).returncode:
        pytest.skip("a user manager needs a control group and namespaces of its own")
    group = Path(tempfile.mkdtemp(prefix="pinwright-", dir=mounts[0]))
    with tempfile.TemporaryDirectory() as runtime:  # short, for the socket's sake
        monkeypatch.setenv("XDG_RUNTIME_DIR", runtime)
        env = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR")}
        with subprocess.Popen(["sh", "-c", MANAGER, group], env=env) as manager:
            try:
                wait_until(lambda: systemctl("is-active", "default.target") == "active", 20)
                yield
            finally:
                manager.terminate()
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


def systemctl(*words):
    return subprocess.run(["systemctl", "--user", *words], capture_output=True, text=True).stdout.strip()


def reused_tokens(cli, port):
    reply = http(port, "/v1/completions", {"prompt": "A rule. " * 100}, cli("status", ODD, "--key")["key"])
    return reply["timings"]["cache_n"]


def enable_stop_and_disable(cli, home, port):
    enabled = cli("service", "enable", ODD)
    assert enabled["changed"] and http(port, "/health") and not cli("service", "enable", ODD)["changed"]
    assert not reused_tokens(cli, port)
    assert cli("stop", ODD)["changed"] and not http(port, "/health") and Path(enabled["definition"]).exists()
    assert cli("service", "enable", ODD)["changed"] and http(port, "/health")
    assert reused_tokens(cli, port)
    assert "restarted" in cli("setup", "--yes", "--name", ODD, "--context", 256, "--restart").causes
    assert "256" in psutil.Process(cli("status", ODD)["pid"]).cmdline()
    assert cli("service", "disable", ODD)["changed"] and not cli("service", "disable", ODD)["changed"]
    wait_until(lambda: not processes_of(home) and not http(port, "/health"))
    assert not Path(enabled["definition"]).exists()


@pytest.mark.parametrize(("system", "program"), [("macos", "launchctl"), ("windows", "schtasks")])
def test_the_other_managers_run_it(cli, home, port, monkeypatch, tmp_path, system, program):
    (state := tmp_path / "manager").mkdir()
    play = f"sys.path.insert(0, {str(TESTS)!r})\nfrom fakes.managers import play\nplay({program!r}, {str(state)!r})"
    installs.script(tmp_path / "path" / program, f"#!{sys.executable} -S\nimport sys\n{play}\n")
    monkeypatch.setenv("PATH", str(tmp_path / "path"), prepend=os.pathsep)
    monkeypatch.setattr(services, "THIS_OS", system)
    enable_stop_and_disable(cli, home, port)
    assert not list(state.iterdir())


@pytest.mark.tools
def test_systemd_runs_it(cli, home, port, systemd):
    enable_stop_and_disable(cli, home, port)
    assert "pinwright" not in systemctl("list-unit-files")


@pytest.mark.tools
def test_systemd_starts_it_again_after_a_crash_and_remove_ends_it(home, port, systemd):
    unit = Path(run("service", "enable", ODD)["definition"])
    assert systemctl("is-enabled", unit.name) == "enabled"
    first = run("status", ODD)["pid"]
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: run("status", ODD)["pid"] not in (None, first) and http(port, "/health"))
    run("stop", ODD)
    run("remove", ODD, "--yes")
    assert not unit.exists() and not processes_of(home)


@pytest.mark.tools
def test_a_service_that_cannot_start_says_why_and_is_not_left_enabled(home, port, systemd):
    with editing(home, ODD) as config:
        config["env"]["FAKE_BEHAVIOUR"] = "crash"
    assert "fell over" in run("service", "enable", ODD, code=1).said
    assert "pinwright" not in systemctl("list-unit-files") and not processes_of(home)


@pytest.mark.skipif(sys.platform != "linux", reason="systemd")
def test_with_no_user_manager_it_names_the_other_way(cli, port, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
    assert "pinwright start --detach" in cli("service", "enable", ODD, code=1).said
    assert not list(tmp_path.glob("config/systemd/user/*"))


def test_the_screen_for_disabling(screen, installed):
    installed()
    assert screen("service", "disable") + screen("service", "enable", "other", code=2) == snapshot("""\
default does not start at login.
error: There is no profile named other.
  There are: default.
""")


def test_autostart_in_a_request_enables_and_disables_the_service(cli, port, systemd):
    setup = ("setup", "--yes", "--name", ODD)
    assert cli(*setup, "--set=server.autostart=true")["changed"] and http(port, "/health")
    assert cli("status")["service"] and not cli(*setup)["changed"]
    cli(*setup, "--set=server.autostart=false")
    assert not cli("status")["service"] and not http(port, "/health")


def test_launchd_is_not_given_a_home_that_it_may_not_read(monkeypatch, tmp_path):
    monkeypatch.setenv("PINWRIGHT_HOME", str(tmp_path / "Documents/llm"))
    service = services.Launchd("default", "pinwright-default")
    with pytest.raises(Unmet, match="Documents"):
        service.enable()
    assert not service.enabled
