"""Damage in the home, and hubs and engines that misbehave."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import generated
from fakes import installs
from pinwright.system import programs
from support import command, editing, free_port, linux, posix, processes_of, profile_bytes, run, wait_until

pytestmark = posix


@pytest.fixture
def asked(hub):
    hub.repos["acme/m-GGUF"] = {"m-Q8_0.gguf": Path(generated.write_gguf("m.gguf")).read_bytes()}
    options = [f"engine.path={installs.llama('bin')}", "engine.backend=cpu", f"server.port={free_port()}"]
    return ["setup", "--yes", "--model", "acme/m-GGUF:Q8_0", *(f"--set={option}" for option in options)]


@pytest.mark.parametrize("text", ["", "{}"])
def test_files_that_can_be_rebuilt_block_nothing(asked, home, text):
    model = Path(run(*asked)["args"][1])
    before = profile_bytes(home)["engine.json"]
    receipts = list(model.parent.glob("*.json"))
    for path in (home / "run/default.json", home / ".pinwright-journal/index.json", home / "ceilings.json", *receipts):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    assert receipts and run("status", "default")["running"] is False
    assert run("setup", "--yes")["verdict"] == "passed" and profile_bytes(home)["engine.json"] == before


def test_a_moved_home_is_named_and_followed(asked, home, monkeypatch):
    run(*asked)
    monkeypatch.setenv("PINWRIGHT_HOME", str(moved := Path(shutil.move(home, home.with_name("moved")))))
    assert "pinwright setup --yes" in run("start", "--detach", code=1).said
    assert Path(run("setup", "--yes")["args"][1]).is_relative_to(moved) and run("validate")["verdict"] == "passed"


@pytest.mark.parametrize("fault", ["login", "loop", "gzip", "long"])
def test_a_hub_that_sends_something_else_spoils_no_download(asked, hub, home, fault):
    hub.fault = fault
    assert run(*asked, code=1).said.strip()
    whole = hub.repos["acme/m-GGUF"]["m-Q8_0.gguf"]
    assert all(whole.startswith(part.read_bytes()) for part in home.rglob("*.part"))
    hub.fault = None
    assert Path(run(*asked)["args"][1]).read_bytes() == whole


def test_a_file_with_no_listed_hash_is_said_to_be_unchecked(asked, hub):
    hub.hashes = False
    result = run(*asked)
    assert "hash" in result.said + result.err


def test_a_trickled_answer_meets_the_time_out(asked):
    result = run(*asked, "--set=validation.timeout_seconds=2", "--set=extra.env.FAKE_BEHAVIOUR=trickle", code=1)
    assert result.causes[0] == "engine_hung"


def test_a_speed_that_is_no_number_leaves_the_json_valid(asked):
    result = run(*asked, "--set=extra.env.FAKE_BEHAVIOUR=nan")
    assert json.loads(result.out, parse_constant=pytest.fail)["verdict"] == "passed"


def test_endless_output_is_cut():
    assert 0 < len(programs.run(["yes"], os.environ)[1]) <= programs.LONGEST_OUTPUT


def test_a_kill_leaves_no_staged_config(asked, home, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    words = command(*asked, "--set=extra.env.FAKE_BEHAVIOUR=hang")
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(scratch)}, stderr=subprocess.DEVNULL) as child:
        wait_until(
            lambda: any("time.sleep(300)" in " ".join(each.info["cmdline"] or ()) for each in processes_of(home))
        )
        child.send_signal(signal.SIGKILL)
    wait_until(lambda: not processes_of(home))
    assert not list(scratch.iterdir())


def test_an_empty_request_is_warned_about(cli):
    Path("r.toml").write_text("")
    assert "empty" in cli("plan", "--from", "r.toml", machine=linux(64)).said


def test_a_fleets_error_names_its_machine(cli):
    for name, ram in (("large", 256), ("small", 8)):
        Path(f"{name}.json").write_text(json.dumps(linux(ram)))
    Path("r.toml").write_text('model.id = "gpt-oss-120b"')
    words = ["validate", "--ci", "--from", "r.toml", "--machine", "large.json", "--machine", "small.json"]
    shown = cli(*words, code=3, text=True)
    assert "error: small.json: gpt-oss-120b does not fit" in shown.err and "large.json" not in shown.err
    assert [each["verdict"] for each in cli(*words, code=3)["results"]] == ["predicted", "failed"]


def test_a_detached_start_that_fails_says_why_and_leaves_nothing(asked, home):
    run(*asked)
    with editing(home) as config:
        config["env"]["FAKE_BEHAVIOUR"] = "crash"
    assert "fell over" in run("start", "--detach", code=1).said and "fell over" in run("logs")["log"]
    wait_until(lambda: not processes_of(home))


def test_a_stale_process_id_gets_nothing_killed(asked, home):
    run(*asked)
    pid = run("start", "--detach")["pid"]
    noted = (home / "run/default.json").read_text()
    assert run("status", "default")["pid"] == pid and run("stop")["changed"]
    wait_until(lambda: not processes_of(home))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        (home / "run/default.json").write_text(json.dumps(json.loads(noted) | {"pid": other.pid}))
        assert not run("stop")["changed"] and other.poll() is None


def test_a_program_is_stopped_at_the_line_that_was_waited_for():
    talker = "import time; print('sizing'); print('sized', flush=True); time.sleep(600)"
    code, said = programs.run([sys.executable, "-c", talker], os.environ, until=re.compile(b"sized"))
    assert code is None and said.split() == ["sizing", "sized"]


@pytest.mark.parametrize(("name", "crashed"), [("SIGSEGV", True), ("SIGKILL", True), ("SIGTERM", False)])
def test_status_shows_a_crash_and_the_next_start_keeps_its_log(asked, home, name, crashed):
    ending = signal.Signals[name]
    run(*asked, "--set=extra.env.FAKE_BEHAVIOUR=no-gpu")
    os.kill(run("start", "--detach")["pid"], ending)
    wait_until(lambda: not processes_of(home))
    status = run("status")
    assert status["crashed"] == ("crashed" in status.causes) == ("crashed" in run("status", text=True).out) == crashed
    assert (f"signal {ending}" in status.said) == crashed
    run("start", "--detach")
    run("stop")
    later = run("status")
    assert not later["crashed"] and bool(later["last_crash"]) == crashed
    if crashed:
        assert later["last_crash"]["exit_code"] == -ending and later["last_crash"]["cause"] != "unknown"
        assert "no usable GPU" in Path(later["last_crash"]["log"]).read_text()


@pytest.mark.parametrize("adopted", [False, True])
def test_a_router_whose_members_model_is_missing_does_not_start(asked, home, adopted):
    model = Path(run(*asked, "--name", "member")["args"][1])
    if adopted:
        Path("presets.ini").write_text(f"[one]\nmodel = {model}")
        Path("router.sh").write_text("bin/llama-server --models-preset presets.ini")
        run("adopt", "router.sh", "--name", "router")
    else:
        run("setup", "--yes", "--name", "router", "--set=server.profiles=member")
    model.unlink()
    refused = run("start", "router", "--detach", code=1)
    assert str(model) in refused.said and (adopted or "setup --yes --name member" in refused.said)
