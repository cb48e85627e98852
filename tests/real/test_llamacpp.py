"""Real builds of llama.cpp from conda-forge, with the real starter model or generated ones."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pexpect
import psutil
import pyte
import pytest

import generated
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from support import command, editing, free_port, http, processes_of, profile_bytes, run, started, wait_until

pytestmark = [pytest.mark.real, pytest.mark.slow]
CPU = ["--set", "engine.backend=cpu"]
QUICK = [*CPU, "--context", 256]


def version(number):
    return ["--set", f"engine.version={number}"]


@pytest.mark.parametrize("number", ["5649", "7880", "9222"])
def test_each_build_decodes_a_prompt_longer_than_a_chunk(build, number):
    build(number)
    result = run("setup", "--yes", *CPU, *version(number), "--context", "1K", env={"LLAMA_ARG_DRAFT_MAX": "8"})
    assert result["verdict"] == "passed" and result.check("engine-decode")["measured"]["prompt_tokens"] > 512


@pytest.mark.parametrize("number", ["5649", "6191", "7880", "9222"])
def test_the_flag_table_agrees_with_the_binary(build, number):
    listed = {name: bool(values) for names, values in binary.listed_flags(build(number)) for name in names}
    for spelling in TEMPLATE.forms:
        form = TEMPLATE.form(spelling, number)
        if form and TEMPLATE.reaches(number, form.later.get(spelling)):
            assert listed.get(spelling) == bool(form.values), spelling
        else:
            assert spelling not in listed


@pytest.mark.parametrize(("number", "like"), [("5649", "5649"), ("7880", "7880"), ("9222", "9222")])
def test_a_binary_with_no_record_is_asked_for_its_flags(build, number, like, tmp_path):
    wrapper = tmp_path / "llama-server"
    wrapper.write_text(f'#!/bin/sh\nexec "{build(number)}" "$@"\n')
    wrapper.chmod(0o755)
    assert run("plan", "--set", f"engine.path={wrapper}")["engine"]["version"] == like
    assert run("plan", "--set", f"engine.path={build(number).parents[1]}")["engine"]["version"] == number


@pytest.mark.parametrize("context", [2048, 8192])
def test_planned_ram_is_within_a_tenth_of_the_log(starter, context):
    result = run("setup", "--yes", *CPU, *version(9222), "--context", context)
    measured = result.check("engine-decode")["measured"]
    print(context, result["memory"], measured)
    assert result["memory"]["kv_bytes"] == measured["kv"]
    assert result["memory"]["ram_bytes"] == pytest.approx(measured["ram"], rel=0.1)


@pytest.mark.parametrize(
    ("architecture", "extra"),
    [
        ("qwen3", "-ctk q8_0 -ctv q8_0"),
        ("gemma3", ""),
        ("gemma3", "-np 2"),
        ("gemma3", "-np 4 -kvu"),
        ("deepseek2", ""),
        ("qwen35", ""),
    ],
)
def test_planned_kv_equals_the_log(build, architecture, extra):
    build("9222")
    model = generated.write_gguf("m.gguf", architecture, layers=8)
    options = ["--set", "validation.check_answer=false", "--context", 8000, "--set", "extra.args=-ub 128 " + extra]
    result = run("setup", "--yes", *CPU, *version(9222), "--model", model, *options)
    print(architecture, result["memory"]["kv_bytes"], result.check("engine-decode")["measured"])
    assert result["memory"]["kv_bytes"] == pytest.approx(
        result.check("engine-decode")["measured"]["kv"], abs=0.011 * 2**20
    )


def test_a_model_that_cannot_count_fails_and_leaves_no_profile(build, home):
    build("9222")
    result = run("setup", "--yes", *QUICK, *version(9222), "--model", generated.write_gguf("m.gguf"), code=1)
    assert result.causes[0] == "bad_answer" and not (home / "profiles/default").exists() and not processes_of(home)


def test_update_from_6191_keeps_hand_edits_and_rolls_back(build, home):
    build("6191", "9222")
    run("setup", "--yes", *QUICK, *version(6191))
    with editing(home) as config:
        config["args"] += ["-fa", "--draft-max", "8", "--top-k", "7"]
    edited = profile_bytes(home)["engine.json"]
    updated = run("setup", "--update", "--set", "engine.version=<=9222", "--set=validation.max_slowdown=1")
    assert (updated["verdict"], updated["engine"]["version"]) == ("passed", "9222")
    assert "-fa on --spec-draft-n-max 8 --top-k 7" in updated.flags
    assert not run("setup", "--update")["changed"]
    down = run("plan", *version(6191))
    assert "-fa --draft-max 8 --top-k 7" in down.flags and "--cache-ram" not in down.flags
    run("rollback", env={"https_proxy": "http://127.0.0.1:9"})
    assert profile_bytes(home)["engine.json"] == edited and run("validate")["verdict"] == "passed"
    assert run("plan", "--update", "--set", "engine.version=<=9222")["engine"]["version"] not in ("9222", "6191")


def test_the_binary_names_a_flag_that_it_refuses(build):
    build("9222")
    result = run("setup", "--yes", *QUICK, *version(9222), "--set", "extra.args=--no-such-flag", code=1)
    assert result.causes[0] == "bad_flag" and "--no-such-flag" in result.said


def test_a_version_that_the_channel_lacks_is_refused(build):
    assert "The nearest are" in run("setup", "--yes", *CPU, *version(5650), code=3).said


def test_api_key_is_required_and_private(build, home):
    build("9222")
    port, key = free_port(), "sk-very-secret"
    result = run(
        "setup", "--yes", *QUICK, *version(9222), "--set", f"server.api_key={key}", "--set", f"server.port={port}"
    )
    assert key not in result.out + result.err + run("status").out + run("plan", text=True).out
    assert all(path.stat().st_mode & 0o077 == 0 for path in (home / "profiles/default").iterdir())
    with started(home, port) as child:
        body = {"prompt": "1,", "n_predict": 1}
        assert http(port, "/completion", body, key) and not http(port, "/completion", body)
        assert key not in " ".join(psutil.Process(child.pid).cmdline())


def test_adopted_script_is_validated(build, starter, home):
    Path("run.sh").write_text(
        f"#!/bin/bash\ntouch ran\nexec '{build('9222')}' \\\n  -m '{starter}' \\\n  -c 256 -t 2 \"$@\"\n"
    )
    assert run("adopt", "run.sh")["args"] == ["-m", str(starter), "-c", "256", "-t", "2"]
    result = run("setup", "--yes")
    assert (result["verdict"], len(result["args"]), Path("ran").exists()) == ("passed", 6, False)


@pytest.mark.skipif(not shutil.which("setpriv") or os.geteuid() != 0, reason="drops root's CAP_IPC_LOCK with setpriv")
def test_refused_mlock_is_degraded(build):
    build("9222")
    words = command("setup", "--yes", "--json", *QUICK, *version(9222), "--set", "extra.args=--mlock")
    done = subprocess.run(
        ["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock", *words], capture_output=True
    )
    result = json.loads(done.stdout)
    assert result["verdict"] == "degraded" and "mlock_refused" in [finding["cause"] for finding in result["findings"]]


def test_hub_gguf_is_planned_by_range_then_fetched(starter, hub, home):
    (home / "models").unlink()
    hub.repos["acme/small-GGUF"] = {"small-Q8_0.gguf": starter.read_bytes(), "small-Q4_K_M.gguf": b"other"}
    request = ["--model", "acme/small-GGUF:q8_0", *QUICK, *version(9222)]
    assert run("plan", *request)["memory"]["ram_bytes"] > 140e6 and hub.sent < 5e6
    assert run("setup", "--yes", *request)["verdict"] == "passed"


def test_wizard_in_a_terminal_and_its_toml_unattended(build, home):
    build("9222")
    screen = pyte.HistoryScreen(80, 200)
    environment = os.environ | {
        "NO_COLOR": "1",
        "PYTHONIOENCODING": "ascii",
        "TERM": "xterm",
        "CUDA_VISIBLE_DEVICES": "",
    }
    words = command("setup", *version(9222))
    child = pexpect.spawn(words[0], words[1:], env=environment, dimensions=(200, 80), timeout=120)
    child.logfile_read = log = Path("terminal.log").open("w+b")  # noqa: SIM115
    for question, keys in (
        ("Which engine", "\r"),
        ("What is it for", "\r"),
        ("Which model", None),
        ("How much context", "\x1b[A\r"),
        ("Go ahead", "\r"),
        ("Benchmark a few", "\r"),
        ("at each login", "\r"),
    ):
        child.expect(question)
        if keys is None:  # the recommendation depends on the machine, so go up to the starter
            pyte.ByteStream(seen := pyte.Screen(80, 200)).feed(child.before + child.after + read_quietly(child))
            rows = [
                row
                for row in seen.display[[("Which model" in row) for row in seen.display].index(True) :]
                if "iB" in row or "no:" in row
            ]
            keys = "\x1b[A" * [">" in row for row in rows if "no:" not in row].index(True) + "\r"
        child.send(keys)
    child.expect(pexpect.EOF)
    log.seek(0)
    shown = log.read()
    log.close()
    pyte.ByteStream(screen).feed(shown)
    text = "\n".join(screen.display)
    assert child.wait() == 0 and shown.isascii() and b"\x1b[32m" not in shown and b"38;5" not in shown
    assert all(words in text for words in ("This machine", "  RAM    #", "Verdict: passed", "Chat with it"))
    run(
        "setup", "--from", home / "profiles/default/pinwright.toml", "--name", "again", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert profile_bytes(home, "again")["engine.json"] == profile_bytes(home)["engine.json"]

    before = profile_bytes(home)
    child = pexpect.spawn(words[0], words[1:], env=environment, timeout=60)
    for question in ("Which engine", "What is it for", "Which model"):
        child.expect(question)
        child.send("\r")
    child.expect("Recommended: 4K, your saved answer")
    child.expect("How much context")
    child.sendintr()
    assert b"Traceback" not in child.read() and child.wait() == 130 and profile_bytes(home) == before
    wait_until(lambda: not processes_of(home))


def read_quietly(child):
    child.expect("another model")
    return child.before
