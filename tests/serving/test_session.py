"""Who starts and stops a server, when `chat` and `connect` share it with each other and with the user."""

import subprocess
import sys

import pytest

from support import command, posix, processes_of, run, wait_until

pytestmark = posix
WAITING = [sys.executable, "-c", "print('ready', flush=True); input()"]


@pytest.fixture
def begin(installed):
    """Gives a function that begins a session, which lasts until `end` is called on it."""
    installed(behaviour="agent")

    def session():
        words = command("connect", "openai", "--run", "--", *WAITING)
        child = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert child.stdout.readline() == b"ready\n"
        return child

    return session


def end(session):
    session.communicate(b"\n")
    assert session.returncode == 0


def test_a_server_runs_until_its_last_session_ends(begin):
    first, second = begin(), begin()
    pid = run("status")["pid"]
    end(first)
    assert run("status")["pid"] == pid
    end(second)
    assert not run("status")["running"]


def test_a_server_that_the_user_has_started_meanwhile_stays(begin):
    session = begin()
    run("stop")
    pid = run("start", "--detach")["pid"]
    end(session)
    assert run("status")["pid"] == pid


def test_a_server_that_was_restarted_ends_with_a_killed_session(begin, home):
    session = begin()
    pid = run("status")["pid"]
    run("setup", "--yes", "--restart", "--context", "2K")
    assert run("status")["pid"] not in (None, pid)
    session.kill()
    session.stdin.close()
    wait_until(lambda: not processes_of(home), 20)
    assert not run("status")["crashed"]


def test_a_client_that_a_signal_ends_exits_as_in_a_shell(installed):
    installed(behaviour="agent")
    run("connect", "openai", "--run", "--", "sh", "-c", "kill $$", text=True, code=143)


def test_starting_is_said_once_and_only_if_it_is_true(installed):
    installed(behaviour="chat")
    assert run("chat", "hello").err.count("Starting") == 1
    run("start", "--detach")
    assert "Starting" not in run("chat", "hello").err


def test_a_closed_standard_input_is_an_empty_one(installed):
    installed(behaviour="chat")
    done = subprocess.run(["sh", "-c", '"$@" <&-', "sh", *command("chat", "hello")], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith("hello\n")
