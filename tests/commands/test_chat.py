"""`chat`, as a user sees it."""

import signal
import subprocess

import pytest
from inline_snapshot import snapshot

from pinwright.serving import liveness
from support import command, posix, processes_of, wait_until
from terminal import Session

pytestmark = posix


@pytest.fixture
def chatting(installed):
    installed(behaviour="chat")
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
    chatting.wait_for("no longer fits")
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
