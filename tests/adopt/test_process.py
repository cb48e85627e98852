"""`adopt --pid`, on real processes that have a server's command line and only wait."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fakes import installs
from pinwright_bridge.processes import stop_tree
from support import linux, posix

pytestmark = posix
WAITS = "import time\nprint('ready', flush=True)\ntime.sleep(60)\n"


@pytest.fixture
def start():
    started = []

    def run(*argv, servers=1, cwd=None, **env):
        process = subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=cwd, env=os.environ | env)
        started.append(process)
        for _ in range(servers):
            assert process.stdout.readline()
        return process.pid

    yield run
    for process in started:
        stop_tree(process.pid, 0)
        process.communicate()


def program(path):
    return installs.script(Path(path).resolve(), f"#!{sys.executable} -S\n{WAITS}")


def test_the_command_the_variables_and_the_folder_are_taken(cli, start):
    exe = program("bin/llama-server")
    wanted = {"CUDA_VISIBLE_DEVICES": "0", "GGML_X": "1", "LLAMA_API_KEY": "the-servers-own-key"}
    foreign = dict.fromkeys(("DB_PASS", "HF_TOKEN", "LLAMA_CLOUD_API_KEY", "FREETOKEN_X"), "not-for-the-engine")
    pid = start("./llama-server", "-m", "a b.gguf", "-a", "", cwd="bin", LLAMA_ARG_CTX_SIZE="64", **wanted, **foreign)
    result = cli("adopt", "--pid", pid, machine=linux(64, 8))
    stored = json.loads(Path("home/profiles/default/engine.json").read_text())
    assert (stored["exe"], stored["cwd"]) == (str(exe), str(exe.parent))
    assert stored["args"][:6] == ["-m", "a b.gguf", "-a", "", "--ctx-size", "64"]
    assert wanted.items() <= stored["env"].items() and "PATH" not in stored["env"]
    assert "not-for-the-engine" not in json.dumps(stored) + result.said + result.out
    assert "the-servers-own-key" not in result.said + result.out
    assert "not taken over: LLAMA_CLOUD_API_KEY" in result.said
    assert psutil.Process(pid).status() == psutil.STATUS_SLEEPING


def test_a_wrapper_stands_for_the_server_that_it_started(cli, start):
    pid = start("sh", "-c", f"nice {program('llama-server')} -m /m.gguf -c $((32*2)); true")
    result = cli("adopt", "--pid", pid, machine=linux())
    assert result["args"][:4] == ["-m", "/m.gguf", "-c", "64"]
    assert "Its priority" in result.said


def test_a_wrapper_of_two_servers_is_refused_with_their_ids(cli, start):
    pid = start("sh", "-c", f"{program('llama-server')} & ./llama-server; true", servers=2)
    said = cli("adopt", "--pid", pid, code=2).said
    assert "several servers" in said and all(str(child.pid) in said for child in psutil.Process(pid).children())


@pytest.mark.parametrize(
    "words", [["venv/bin/ft", "serve"], ["-m", "freetoken"], ["-u", "-m", "freetoken.cli", "serve"]]
)
def test_freetoken_is_the_ft_of_its_environment(cli, start, words):
    ft = program("venv/bin/ft")
    ft.with_name("python").symlink_to(sys.executable)
    for module in ("__main__", "cli"):
        installs.script(Path(f"freetoken/{module}.py"), WAITS)
    pid = start("venv/bin/python", *words, "--model", "/m", FREETOKEN_E3_GROUP="8")
    result = cli("adopt", "--pid", pid, machine=linux(64, 24))
    assert (result["config"]["exe"], result["args"][:2]) == (str(ft), ["--model", "/m"])
    assert result["env"]["FREETOKEN_E3_GROUP"] == "8"


def test_strata_is_its_config_with_the_servers_options_also_by_its_workers_id(cli, start):
    worker = f"import subprocess\nsubprocess.Popen([{shutil.which('sleep')!r}, '60'])\n"
    installs.script(Path("s/serve/server.py"), worker + WAITS)
    Path("s/c.json").write_text(json.dumps({"exe": "engine/strata", "args": ["--pack", "/p"], "port": 1}))
    options = [
        "--engine",
        "strata",
        "--config",
        "c.json",
        "--port",
        "8123",
        "--api-key",
        "a-key-as-an-option",
        "--open",
    ]
    pid = start(sys.executable, "serve/server.py", *options, cwd="s", STRATA_X="1")
    result = cli("adopt", "--pid", psutil.Process(pid).children()[0].pid, machine=linux(64, 24))
    config = result["config"]
    assert (result["engine"]["name"], config["port"], config["cwd"]) == ("strata", 8123, os.path.abspath("s"))
    assert config["env"]["STRATA_X"] == "1" and "--open was not taken over" in result.said
    assert "a-key-as-an-option" in Path("home/profiles/default/engine.json").read_text()
    assert "a-key-as-an-option" not in result.said + result.out


def test_another_program_is_refused_without_its_arguments(cli, start):
    pid = start(program("database"), "hunter2")
    said = cli("adopt", "--pid", pid, code=2).said
    assert "no engine's server" in said and "hunter2" not in said


def test_a_process_that_has_ended_is_refused(cli):
    with subprocess.Popen(["true"]) as zombie:
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT) if hasattr(os, "waitid") else zombie.wait()
        assert "is running" in cli("adopt", "--pid", zombie.pid, code=2).said
    for pid in (zombie.pid, 10**30):
        assert f"No process with the id {pid}" in cli("adopt", "--pid", pid, code=2).said


def test_another_users_process_is_refused(cli, start, monkeypatch):
    def denied(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "environ", denied)
    assert "another user" in cli("adopt", "--pid", start(program("llama-server")), code=2).said


def test_a_server_that_pinwright_runs_is_refused(cli, installed):
    installed("mine")
    cli("start", "mine", "--detach")
    try:
        assert "the profile mine" in cli("adopt", "--pid", cli("status", "mine")["pid"], code=2).said
    finally:
        cli("stop", "mine")


@pytest.mark.parametrize("arguments", [[], ["run.sh", "--pid", "1"]])
def test_it_takes_a_file_or_a_pid(cli, arguments):
    assert "either a FILE or --pid" in cli("adopt", *arguments, code=2).said


def test_a_value_that_is_not_text_is_refused(cli, start):
    assert "not UTF-8" in cli("adopt", "--pid", start(program("llama-server"), b"\xff"), code=2).said
