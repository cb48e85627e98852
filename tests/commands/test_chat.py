"""`chat`, as a user sees it."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from pinwright.serving import liveness
from support import command, posix, processes_of, wait_until
from terminal import Session

pytestmark = posix


@pytest.fixture
def sent(tmp_path, monkeypatch):
    """Gives a function that returns the last request that the server got."""
    monkeypatch.setenv("FAKE_CHATS", str(tmp_path / "chats"))
    return lambda: json.loads((tmp_path / "chats").read_text().splitlines()[-1])


@pytest.fixture
def chatting(installed, sent):
    installed("default", "model.context=1024", behaviour="chat")
    session = Session(command("chat"))
    session.wait_for("Ctrl-D leaves")
    yield session
    session.child.close(force=True)


def test_the_screen_for_two_turns_and_a_full_context(chatting, home):
    for turn, prompt in enumerate(["hellp\x7fo", "again"], 1):
        chatting.child.send(f"{prompt}\r")
        chatting.wait_for("80.0 tokens/s", turn)
    assert chatting.text.partition("Ctrl-D leaves.")[2] == snapshot("""\

> hello
| Let me think.

Turn **1**:

- hello
80.0 tokens/s

> again
| Let me think.

Turn **2**:

- again
80.0 tokens/s

>
""")
    chatting.child.send("overflow\r")
    chatting.wait_for("does not fit")
    chatting.child.send("/clear\rfresh\r")
    chatting.wait_for("- fresh")
    assert "Turn **1**:" in chatting.text.rpartition("> fresh")[2]
    chatting.child.sendeof()
    assert chatting.end() == 0
    wait_until(lambda: not processes_of(home), 10)


def test_ctrl_c_stops_an_answer_and_the_models_text_cannot_steer_the_terminal(chatting, home):
    chatting.child.send("endless\r")
    chatting.wait_for("more more", until_quiet=False)
    chatting.child.sendintr()
    chatting.answer("stopped", "escapes\r")
    chatting.wait_for("[bold]kept")
    assert not any(sequence in chatting.received for sequence in (b"\x1b]", b"\x1b[2J", b"\x07"))
    chatting.child.close()  # as when the window is closed
    wait_until(lambda: not processes_of(home), 10)


def test_a_killed_chat_leaves_no_engine_and_no_crash_on_record(chatting, home, cli):
    chatting.child.kill(signal.SIGKILL)
    wait_until(lambda: not processes_of(home), 10)
    assert liveness.unexpected_end("default") is None
    assert cli("chat", "hello")["reply"].endswith("hello")


def test_a_prompt_or_a_pipe_gets_one_answer_and_a_running_profile_keeps_running(installed, cli):
    installed("other", behaviour="chat")
    assert cli("chat", "hello")["reply"] == "Turn **1**:\n\n- hello" and not cli("status")["running"]
    cli("start", "other", "--detach")
    piped = subprocess.run(command("chat", "Sum up:"), input=b"\xef\xbb\xbfa\r\nb\r\n", capture_output=True)
    assert piped.stdout == b"Turn **1**:\n\n- Sum up:\n\na\nb\n" and cli("status")["running"]
    assert cli("chat", "overflow", code=1).causes[0] == "context_too_long"
    assert cli("chat", code=2).causes == ["no_terminal"]


def test_options_outrank_the_saved_system_prompt_which_changes_while_the_profile_runs(installed, cli, sent):
    installed(behaviour="chat")
    cli("start", "--detach")
    before = cli("status")
    changed = cli("setup", "--yes", "--set", "chat.system=Be brief.\n  Use /usr/bin/env.")
    assert changed["changed"] and not changed["changes"] and "unsupported_setting" not in changed.causes
    assert not cli("setup", "--yes")["changed"] and cli("status")["pid"] == before["pid"]
    cli("chat", "hello")
    assert sent()["messages"][0] == {"role": "system", "content": "Be brief.\n  Use /usr/bin/env."}
    assert "temperature" not in sent()
    cli("chat", "hello", "--system", "", "--temperature", "0")
    assert (sent()["temperature"], len(sent()["messages"])) == (0, 1)
    for wrong in ("nan", "9", "warm"):
        assert cli("chat", "hello", "--temperature", wrong, code=2).causes == ["bad_value"]
    assert "Saved. Nothing that runs" in cli("setup", "--yes", "--set=chat.system=Use /usr/bin/env.", text=True).out
    assert not cli("export", "default", "out").causes.count("not_validated")
    assert "Use /usr/bin/env." in Path("out/pinwright.toml").read_text()


def test_a_changed_system_prompt_leaves_the_frozen_flags_and_the_record_alone(installed, cli, home):
    installed()
    record = home / "profiles/default/record.json"
    before = json.loads(record.read_text())["state"] | {"texts": None}
    for change in ("--set=chat.system=Be brief.", "--unset=chat.system"):
        assert cli("setup", "--yes", change)["changed"]
        assert json.loads(record.read_text())["state"] | {"texts": None} == before


def test_a_bad_file_is_refused_before_the_engine_starts(installed, cli, monkeypatch):
    installed(behaviour="chat")
    monkeypatch.setattr("pinwright.serving.session.using", lambda *_: pytest.fail("the engine was started"))
    assert cli("chat", "--file", "missing", "Why?", code=2).causes == ["unreadable_file"]


def test_files_go_with_the_question_or_are_refused_with_the_reason(installed, cli, sent):
    installed(behaviour="chat")
    cli("start", "default", "--detach")
    Path("a.txt").write_bytes(b"\xef\xbb\xbf  one\r\ntwo")
    cli("chat", "--file", "a.txt", "Why?")
    assert sent()["messages"][0]["content"] == '<file name="a.txt">\n  one\ntwo\n</file>\n\nWhy?'
    refused = {
        "wide.txt": ("text".encode("utf-16"), "bad_encoding"),
        "a.pdf": (b"%PDF\xff\x00", "bad_encoding"),
        "huge.txt": (b"a" * (2 << 20), "file_too_large"),
        "a.PNG": (b"\x89PNG", "no_vision"),
    }
    for name, (data, cause) in refused.items():
        Path(name).write_bytes(data)
        assert cli("chat", "--file", name, "Why?", code=2).causes == [cause]
    assert cli("chat", "--file", "missing", "Why?", code=2).causes == ["unreadable_file"]
    installed("eyes", behaviour="chat-vision")
    cli("chat", "--name", "eyes", "--file", "a.PNG", "Why?")
    assert sent()["messages"][0]["content"][0]["image_url"] == {"url": "data:image/png;base64,iVBORw=="}


@pytest.mark.parametrize("typed", ["it's a.txt", '"it\'s a.txt"', r"it\'s\ a.txt", r"'it'\''s a.txt'", "it\t"])
def test_a_path_may_be_typed_dropped_or_completed(chatting, sent, typed):
    Path("it's a.txt").write_text("inside")
    chatting.child.send(f"/file {typed}")
    chatting.answer("a.txt")
    chatting.answer("goes with your next message", "Why?\r")
    chatting.wait_for("tokens/s")
    assert "\ninside\n" in sent()["messages"][0]["content"]


def test_several_lines_are_one_message_and_a_mistyped_command_is_none(chatting, sent):
    typings = {
        '"""\rone\r  two\r"""\r': "one\n  two",
        "one\x1b\rtwo\r": "one\ntwo",
        '\x1b[200~  """Doc."""\r\n/clear\x1b[201~\r': '  """Doc."""\n/clear',
        "/etc/hosts is what?\r": "/etc/hosts is what?",
        "/rety now\r\x1b[A\x01\x04\r": "rety now",
        "half typed\x03\x1b[A\r": "half typed",
    }
    for turn, (keys, message) in enumerate(typings.items(), 1):
        for burst in re.split(r"(?=\x1b\[A)", keys):  # Up works once the next prompt is there
            chatting.child.send(burst)
            chatting.wait_for(">")
        chatting.wait_for(f"Turn **{turn}**")
        assert sent()["messages"][-1]["content"] == message
    assert "Did you mean /retry?" in chatting.received.decode()


def test_a_retry_replaces_the_answer_and_a_full_context_drops_the_oldest_turns(chatting, sent):
    def say(keys, awaited):
        chatting.screen.reset()
        chatting.child.send(f"{keys}\r")
        chatting.wait_for(awaited)
        return [message["content"][:3] for message in sent()["messages"] if message["role"] != "assistant"]

    Path("big").write_text("word " * 900)
    say("/SYSTEM Be brief.\rone", "tokens/s")
    say("/file big\rtwo", "tokens/s")
    assert b"Prefill" in chatting.received and "Prefill" not in chatting.text
    say("three", "tokens/s")
    assert say("/retry", "tokens/s") == ["Be ", "one", "<fi", "thr"]
    say("overflow", "does not fit")
    assert say("four", "tokens/s") == ["Be ", "one", "<fi", "thr", "fou"]
    assert say("/file big\rfive", "the oldest 2 turns were dropped.") == ["Be ", "thr", "fou", "<fi"]
    say("long", "cut short")
    assert say("/retry", "were dropped") == ["Be ", "<fi", "lon"]
    say("/help", "Up, Tab")
    assert all(word in chatting.text for word in ("/file", "/retry", "/system", "/clear", '"""'))
