"""The clients' checks, and real agents, on a real engine whose model follows a script."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import chat_templates
import generated
from support import command, free_port, only_loopback, run

pytestmark = pytest.mark.real


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


FOREIGN_CALL = "<function=read_file><parameter=path>net.cfg</parameter></function>"  # not in the template's format
CHECK = {
    "Which port": "<think>I need a file.</think>" + call("read_file", path="README.md"),
    "is set in the file": call("read_file", path="net.cfg"),
    "port = 4817": "It is 4817.",
}


@pytest.fixture
def scripted(current):
    def setup(script, template, *settings):
        given = [f"engine.path={current}", "engine.backend=cpu", "validation.check_answer=false", "model.use=coding"]
        given += ["model.context=64K", f"server.port={free_port()}", *settings]
        model = generated.write_scripted_gguf("m.gguf", script, template)
        run("setup", "--yes", "--model", model, *(f"--set={each}" for each in given))
        run("start", "--detach")

    yield setup
    run("stop", "--all")


@pytest.mark.parametrize(
    ("second_reply", "cause"),
    [
        (call("read_file", path="net.cfg"), None),
        (FOREIGN_CALL, "tool_call_as_text"),
        (f"<think>{FOREIGN_CALL}</think>", "tool_call_in_reasoning"),
    ],
)
@pytest.mark.slow
def test_the_tool_conversation_is_followed_on_each_route(scripted, second_reply, cause):
    scripted(CHECK | {"is set in the file": second_reply}, chat_templates.PLAIN)
    for client in ("claude", "codex", "pi"):
        result = run("connect", client)
        assert (result["verdict"], result.causes) == (("degraded", [cause]) if cause else ("passed", []))


@pytest.mark.parametrize("client", ["claude", "codex"])
@pytest.mark.slow
def test_a_template_that_drops_a_late_system_message_is_repaired(scripted, client):
    scripted(CHECK, chat_templates.DROPS_LATE_SYSTEM)
    assert "late_system_dropped" in run("connect", client, code=1).causes
    assert run("connect", client, "--yes")["verdict"] == "passed"


ROUND_TRIPS = {
    "claude": (["--allowedTools", "Bash", "-p"], call("Bash", command="cat note.txt")),
    "codex": (
        ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"],  # its sandbox cannot nest in ours
        call("exec_command", cmd="cat note.txt"),
    ),
    "opencode": (["run"], call("bash", command="cat note.txt")),
    "pi": (["-p"], call("read", path="note.txt")),
}


@pytest.mark.isolated
@only_loopback
@pytest.mark.parametrize("agent", ROUND_TRIPS)
def test_a_real_agent_completes_a_tool_round_trip(scripted, agent, tmp_path, monkeypatch):
    """The model gives its answer only once the note's text is in its prompt. The template refuses the effort `high`."""
    if not shutil.which(agent):
        pytest.skip(f"{agent} is not on PATH")
    monkeypatch.setenv("HOME", str(tmp_path))
    arguments, first_reply = ROUND_TRIPS[agent]
    Path("note.txt").write_text("XYZZY-71")
    script = CHECK | {"Quote the note": first_reply, "XYZZY-71": "The note was read."}
    scripted(script, chat_templates.STRICT, "model.reasoning=high")
    argv = command("connect", agent, "--yes", "--run", "--", *arguments, "Quote the note")
    done = subprocess.run(
        argv, env=os.environ | {"PWD": os.getcwd()}, input="", capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0 and "The note was read." in done.stdout, done.stdout + done.stderr
    assert not (tmp_path / ".pi").exists()
