"""server.keep_cache on a fake llama-server. tests/real/test_kept_cache.py asks a real one."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import generated
from fakes import installs
from pinwright.serving import liveness
from pinwright_bridge import slots
from support import command, editing, free_port, http, linux, posix, processes_of, run, set_flag, started, wait_until

pytestmark = posix
RULES = "Keep to the house rules. " * 200
SIDE_REQUEST = "Give this a title. " * 40


class Coder:
    def __init__(self, home):
        self.folder = home / "prompt-cache/default"
        self.key = run("status", "--key")["key"]

    @property
    def port(self):
        return int(run("status", "default")["port"])

    def ask(self, prompt):
        """Returns the number of tokens that were reused."""
        return http(self.port, "/v1/completions", {"prompt": prompt}, self.key)["timings"]["cache_n"]

    def fake(self, **attributes):
        http(self.port, "/fake", attributes, self.key)

    def session(self, prompt, **attributes):
        run("start", "--detach")
        reused = self.ask(prompt)
        if attributes:
            self.fake(**attributes)
        run("stop")
        return reused

    def starts_warm(self):
        return self.session(f"{RULES} A new question.") > len(RULES)

    @property
    def files(self):
        return sorted(path.name for path in self.folder.glob("*.slot*"))


@pytest.fixture
def coder(installed, home):
    installed("default", "model.use=coding", "model.context=32K", behaviour="agent")
    return Coder(home)


@pytest.fixture
def saved(coder):
    assert coder.session(RULES) == 0
    return coder


@pytest.mark.parametrize(
    ("version", "settings", "is_kept"),
    [
        ("11669", ["model.use=coding"], True),
        ("11669", [], False),
        ("11669", ["server.keep_cache=on"], True),
        ("11669", ["model.use=coding", "server.keep_cache=off"], False),
        ("11669", ["model.use=coding", "extra.args=--no-slots"], False),
        ("9222", ["model.use=coding"], False),
    ],
)
def test_it_is_on_for_coding_where_the_build_can(version, settings, is_kept):
    given = [f"--set={each}" for each in (f"engine.path={installs.llama('bin', version)}", *settings)]
    assert ("keep_cache" in run("plan", "--model", generated.write_gguf("m.gguf"), *given)["config"]) == is_kept


@pytest.mark.parametrize(
    ("version", "flags", "cause"), [("9222", "", "engine_too_old"), ("11669", "--no-slots", "unsupported_setting")]
)
def test_it_is_refused_where_it_cannot_work(cli, version, flags, cause):
    settings = (f"engine.version={version}", f"extra.args={flags}", "server.keep_cache=on")
    given = [f"--set={each}" for each in settings]
    assert cause in cli("plan", *given, machine=linux(), code=3).causes


def test_an_existing_profile_gains_it_only_by_an_update(coder, home):
    path = home / "profiles/default/record.json"
    record = json.loads(path.read_text())
    del record["state"]["generated"]["keep_cache"]
    path.write_text(json.dumps(record))
    with editing(home) as config:
        del config["keep_cache"]
    held = run("setup", "--yes")
    assert "keep_cache" not in held["config"] and "server.keep_cache" not in held["settings"]
    assert run("setup", "--update")["config"]["keep_cache"] == "on"


def test_the_cache_is_private_counted_and_deleted_by_remove(coder):
    before = run("status", "default")["disk_bytes"]
    coder.session(RULES)
    assert not any(path.stat().st_mode & 0o077 for path in (coder.folder, *coder.folder.glob("*.slot*")))
    status = run("status", "default")
    assert status["disk_bytes"] - before == status["cache_bytes"] > len(RULES)
    (coder.folder / "notes.txt").write_text("mine")
    run("remove", "default", "--yes")
    assert os.listdir(coder.folder) == ["notes.txt"]


def test_turning_it_off_deletes_the_cache(saved):
    run("setup", "--yes", "--set=server.keep_cache=off")
    assert not saved.folder.exists()
    saved.session(RULES)
    assert not saved.starts_warm()


def test_a_start_answers_only_after_the_restore(saved):
    port = saved.port
    (saved.folder / "1.slot").touch()
    os.mkfifo(slow_receipt := saved.folder / "1.slot.json")
    with subprocess.Popen(command("start", "--detach"), stdout=subprocess.DEVNULL) as start:
        wait_until(lambda: http(port, "/health"))
        time.sleep(1)
        has_returned_early = start.poll() is not None
        slow_receipt.write_text("{}")
    assert start.returncode == 0 and not has_returned_early
    assert saved.ask(RULES) > len(RULES)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_to_a_foreground_start_saves(coder, home, name):
    with started(home, coder.port) as child:
        coder.ask(RULES)
        child.send_signal(getattr(signal, name))
        assert child.wait(30) == 0
    assert coder.starts_warm()


def test_a_killed_session_saves(coder, home):
    agent = [sys.executable, "-c", "print('ready', flush=True); input()"]
    argv = command("connect", "openai", "--run", "--", *agent)
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as session:
        assert session.stdout.readline() == b"ready\n"
        coder.ask(RULES)
        session.kill()
    wait_until(lambda: not processes_of(home))
    assert coder.starts_warm()


def test_a_restart_for_a_change_of_sampling_or_port_keeps_it(coder):
    run("start", "--detach")
    coder.ask(RULES)
    run("setup", "--yes", "--restart", "--set=sampling.temperature=0.3", f"--set=server.port={free_port()}")
    assert coder.ask(RULES) > len(RULES)


@pytest.mark.parametrize("change", ["weights", "adapter", "build", "rope", "variable"])
def test_it_is_used_only_with_what_made_it(coder, home, change):
    Path("a.gguf").write_text("an adapter")
    with editing(home) as config:
        config["args"] += ["--lora-scaled", f"{Path('a.gguf').resolve()}:0.5", "--rope-freq-base", "10000"]
    coder.session(RULES)
    assert coder.files
    if replaced := {"weights": "m.gguf", "adapter": "a.gguf", "build": "bin/llama-server"}.get(change):
        os.utime(replaced, (1, 1))
    with editing(home) as config:
        if change == "rope":
            set_flag(config, "--rope-freq-base", "20000")
        if change == "variable":
            config["env"]["LLAMA_ATTN_ROT_DISABLE"] = "1"
    assert not coder.starts_warm()


def test_adapters_that_a_client_rescaled_count_too(coder):
    coder.session(RULES, adapters=[{"id": 0, "scale": 2}])
    assert coder.files and not coder.starts_warm()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("0.slot", lambda data: data[:-5]),
        ("0.slot", lambda data: data[:-20] + b"?" + data[-19:]),
        ("0.slot.json", lambda data: data[:10]),
        ("0.slot.json", lambda data: b"[]"),
    ],
)
def test_a_damaged_file_costs_one_cold_start(saved, name, damage):
    path = saved.folder / name
    path.write_bytes(damage(path.read_bytes()))
    assert saved.session(RULES) == 0
    assert saved.starts_warm()


def test_a_kill_leaves_the_earlier_save(saved, home):
    run("start", "--detach")
    (saved.folder / "0.slot.123").write_text("half of a save")
    for process in processes_of(home):
        process.kill()
    wait_until(lambda: not processes_of(home))
    assert saved.starts_warm() and saved.files == ["0.slot", "0.slot.json"]


@pytest.mark.parametrize("state", ["disk_is_full", "is_busy", "is_sleeping"])
def test_a_slot_that_cannot_be_saved_leaves_the_earlier_save(saved, state):
    began = time.monotonic()
    saved.session("Another agent. " * 1000, **{state: True})
    assert time.monotonic() - began < slots.SAVE_SECONDS
    assert "woken" not in run("logs")["log"] and saved.files == ["0.slot", "0.slot.json"]
    assert saved.starts_warm()


def test_only_another_long_prompt_replaces_a_saved_one(saved):
    saved.session(SIDE_REQUEST)
    run("start", "--detach")
    run("stop")
    assert saved.starts_warm()
    other = "Another agent. " * 300
    saved.session(other)
    assert saved.session(other) > len(other)


@pytest.mark.parametrize("bound", ["LARGEST_CACHE", "LEAST_FREE"])
def test_a_save_beyond_the_bounds_is_dropped(coder, monkeypatch, bound):
    run("start", "--detach")
    coder.ask(RULES)
    server = {"port": coder.port, "headers": {"Authorization": f"Bearer {coder.key}"}}
    files = slots.SlotFiles(server, liveness.caches("default")[0])
    with monkeypatch.context() as patch:
        patch.setattr(slots, bound, {"LARGEST_CACHE": len(RULES), "LEAST_FREE": 2**60}[bound])
        files.save(time.monotonic())
    assert not coder.files
    slots.SlotFiles(server, liveness.caches("default")[0]).save(time.monotonic())
    assert coder.files


def test_connects_checks_are_not_saved_and_do_not_displace_a_prompt(coder):
    run("connect", "codex")
    assert not coder.files
    coder.session(RULES)
    run("start", "--detach")
    run("connect", "codex")
    coder.fake(in_ram=[])
    assert coder.ask(RULES) > len(RULES)


def test_the_check_proves_it_by_reused_tokens_and_leaves_the_saved_prompt(saved):
    check = run("validate").check("prompt-cache")
    assert check["status"] == "passed" and "restore from disk" in check["detail"]
    broken = run("validate", env={"FAKE_RESTORES_NOTHING": "1"}, code=None)
    assert broken.check("prompt-cache")["status"] == "degraded" and "server.keep_cache=off" in broken.said
    assert saved.starts_warm()


def test_an_export_holds_none_of_it(saved):
    run("export", "default", "out")
    exported = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    assert exported and not any(RULES.encode() in data for data in exported)
