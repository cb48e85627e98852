"""Setting up, updating and starting, with fake servers for engines that fail or cannot be had."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

import generated
from fakes import installs
from support import (
    WSL,
    command,
    editing,
    faked,
    free_port,
    http,
    linux,
    posix,
    processes_of,
    profile_bytes,
    run,
    set_flag,
    started,
    wait_until,
)

pytestmark = posix


def at(path):
    return ["--set", f"engine.path={path}"]


@pytest.fixture
def port():
    port = free_port()
    options = ["--set", f"server.port={port}", "--set", "validation.timeout_seconds=3", "--set", "engine.backend=cpu"]
    run("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *at(installs.llama("old", "7880")), *options)
    return port


@pytest.mark.parametrize(
    ("behaviour", "cause"), [("crash", "engine_bug"), ("hang", "engine_hung"), ("nonsense", "bad_answer")]
)
def test_a_bad_update_leaves_the_profile_byte_for_byte(port, home, behaviour, cause):
    before = profile_bytes(home)
    result = run("setup", "--update", *at(installs.llama("new", behaviour=behaviour)), code=1)
    assert result.causes[0] == cause and profile_bytes(home) == before and not processes_of(home)
    assert behaviour != "crash" or "the fake engine fell over" in result.said


def test_degraded_where_the_old_passed_is_not_switched_to(home):
    environment = faked(linux(64, 24), {})
    run("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *at(installs.llama("old")), env=environment)
    before = profile_bytes(home)
    result = run("setup", "--update", *at(installs.llama("new", behaviour="no-gpu")), env=environment, code=1)
    assert result.causes[:2] == ["update_degraded", "no_usable_gpu"] and profile_bytes(home) == before


@pytest.mark.slow
def test_a_slower_or_stubborn_engine_is_reported(port, home):
    assert "decodes 5.0 tokens/s, where" in run("setup", "--update", *at(installs.llama("slow", behaviour="slow"))).said
    result = run("setup", "--update", *at(installs.llama("new", behaviour="stubborn")))
    assert "ignored SIGTERM" in result.check("engine-decode")["detail"] and not processes_of(home)
    assert "only the config was restored" in run("rollback").said


def test_a_flag_that_only_the_new_binary_refuses_is_parked(port, home):
    with editing(home) as config:
        config["args"] += ["--fork-flag", "1"]
    result = run("setup", "--update", *at(installs.llama("new", refuses=("--fork-flag",))))
    assert "--fork-flag" not in result["args"] and "--fork-flag 1 is parked" in result.said
    assert not run("setup", "--update")["changed"]
    assert "--fork-flag 1" in run("setup", "--update", *at(installs.llama("newer", "9300"))).flags


def test_a_running_profile_is_busy_until_restart(port, home):
    new = at(installs.llama("new"))
    with started(home, port, env={"FAKE_PORT": str(port)}) as first:
        assert run("start", code=1).causes == ["busy"] and run("remove", "default", "--yes", code=1).causes == ["busy"]
        assert run("setup", "--update", *new, code=1).causes[0] == "busy" and not run("setup", "--yes")["changed"]
        run("setup", "--update", "--restart", *at(installs.llama("bad", behaviour="crash")), code=1)
        assert first.poll() is None and http(port, "/health") and run("status")["engine"]["version"] == "7880"
        shy = at(installs.llama("shy", behaviour="only-in-trials"))
        assert (
            run("setup", "--update", "--restart", *shy, env={"FAKE_PORT": str(port)}, code=1).causes[0]
            == "start_failed"
        )
        assert http(port, "/health") and run("status")["engine"]["version"] == "7880"
        run("setup", "--update", "--restart", *new)
        status = run("status")
        assert http(port, "/health") and status["running"] and status["engine"]["version"] == "9222"


def test_restart_goes_through_the_unit_where_it_has_one(port, home):
    systemctl = f"""#!/bin/sh
        echo "$2" >> calls
        [ "$2" = stop ] && kill $(cat pid)
        [ "$2" = restart ] && (setsid {home}/profiles/default/start.sh >/dev/null 2>&1 & sleep 0.5)
        exit 0"""
    path = f"{installs.script(Path('tools/systemctl').resolve(), systemctl).parent}:{os.environ['PATH']}"
    with started(home, port) as child:
        Path("pid").write_text(str(child.pid))
        run("setup", "--update", "--restart", *at(installs.llama("new")), env={"PATH": path})
        assert Path("calls").read_text().split() == ["is-active", "stop", "restart"] and http(port, "/health")


def test_a_taken_port_and_a_changed_model(port, home):
    with socket.create_server(("127.0.0.1", port)):
        assert run("start", code=1).causes == ["port_in_use"]
    generated.write_gguf("m.gguf", layers=3)
    assert run("status")["changed_since_validation"] == ["model"]
    run("validate")
    assert run("status")["changed_since_validation"] == []
    run("validate", "--require", "pins", code=77)
    assert run("setup", "--yes", "--machine", "/dev/null", code=2).causes == ["broken_file"]
    Path("m.json").write_text(json.dumps(WSL))
    assert run("setup", "--yes", "--machine", "m.json", code=2).causes == ["validated_profile"]


@pytest.mark.parametrize(("ending", "code"), [(9, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)])
def test_no_engine_outlives_the_installer(port, home, ending, code):
    before, request = profile_bytes(home), at(installs.llama("new", behaviour="hang"))
    child = subprocess.Popen(
        command("setup", "--update", *request, "--set", "validation.timeout_seconds=60"),
        start_new_session=True,
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: len(processes_of(home)) >= 4)  # the installer, the bridge, the engine and its worker
    os.killpg(child.pid, ending)
    assert b"Traceback" not in child.communicate()[1] and child.returncode == code
    wait_until(lambda: not processes_of(home), 10)
    assert profile_bytes(home) == before


def test_freetoken_reports_its_failure_through_health_and_is_repaired():
    Path("m").mkdir()
    Path("m/config.json").write_text(json.dumps(generated.TINY_MOE))
    request, machine = ["--engine", "freetoken", "--model", "m", *at(installs.freetoken("env"))], linux(64, 24)
    environment = faked(machine, {}, FAKE_PIN_CAP="0.003", CUDA_HOME=str(Path("env").resolve()))
    assert "cudaHostRegister failed" in run("validate", *request, env=environment, code=1).said
    result = run("setup", "--yes", *request, env=environment)
    assert (
        "--moe-cpu-layers auto" in result.flags
        and "Planned again" in result.said
        and not run("setup", "--yes", env=environment)["changed"]
    )
    Path("env/bin/nvcc").write_text("#!/bin/sh\necho release 12.8\n")
    assert run("validate", env=environment, code=3).causes[0] == "toolchain_missing"


def test_status_tells_of_a_validation_that_failed(port, home):
    run("validate", env={"FAKE_BEHAVIOUR": "nonsense"}, code=1)
    assert run("status")["verdict"] == "failed"
    assert run("setup", "--yes")["verdict"] == run("status")["verdict"] == "passed"
    Path("m.gguf").unlink()
    assert run("validate", code=1).causes[0] == "not_installed" and run("status")["verdict"] == "failed"


@pytest.mark.parametrize("edited", [False, True])
def test_start_reads_no_request(port, home, edited):
    for path in (home / "config.toml", home / "profiles/default/pinwright.toml"):
        path.write_text("[server]\nprot = 1")
    if edited:
        with editing(home) as config:
            set_flag(config, "--port", str(port := free_port()))
    with started(home, port, env={"PINWRIGHT_MODEL__CONTEXT": "many"}):
        assert http(port, "/health")


def test_no_second_engine_starts_during_a_trial(port, home):
    words = command(
        "setup", "--update", *at(installs.llama("new", behaviour="hang")), "--set", "validation.timeout_seconds=60"
    )
    with subprocess.Popen(words, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as update:
        wait_until(lambda: len(processes_of(home)) >= 4)
        assert run("start", code=1).causes == ["busy"] and run("validate", code=1).causes == ["busy"]
        update.terminate()
    assert run("status")["verdict"] == "passed"
