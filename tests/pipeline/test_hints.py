"""Printed commands. The `screen` fixture runs each one that it shows, and checks which profile it acted on."""

import shlex
from pathlib import Path

import pytest

import generated
from fakes import installs
from support import free_port, linux, posix, run

pytestmark = posix


@pytest.fixture
def request_(installed):
    """The options for a profile named fresh, beside one named default."""
    installed()
    engine = installs.llama("bin", "11669")
    settings = [f"engine.path={engine}", "engine.backend=cpu", f"server.port={free_port()}"]
    return ["--name", "fresh", "--model", "m.gguf", *(f"--set={each}" for each in settings)]


def remedy_of(result, cause):
    remedy = next(finding["remedy"] for finding in result["findings"] if finding["cause"] == cause)
    return shlex.split(remedy.rpartition("pinwright ")[2])


def test_the_next_steps_of_a_setup_name_its_profile(screen, request_):
    shown = screen("setup", "--yes", "--verbose", *request_)
    assert "pinwright chat --name fresh" in shown and "pinwright start fresh" in shown


def test_the_recommended_model_is_offered_to_the_same_profile_and_machine(screen):
    shown = screen("plan", "--name", "fresh", machine=linux(64, 24))
    assert "pinwright setup --yes --model best --name fresh --machine machine.json" in shown


def test_an_error_of_chat_names_the_profile_that_it_chose(cli, installed):
    installed("other", behaviour="chat")
    assert remedy_of(cli("chat", "overflow", code=1), "context_too_long")[-2:] == ["--name", "other"]


def test_the_default_profile_is_named_where_a_variable_would_choose_another(cli, installed, monkeypatch):
    installed(behaviour="chat")
    assert "--name" not in remedy_of(cli("chat", "overflow", code=1), "context_too_long")
    monkeypatch.setenv("PINWRIGHT_NAME", "other")
    refused = cli("chat", "overflow", "--name", "default", code=1)
    assert remedy_of(refused, "context_too_long")[-2:] == ["--name", "default"]


def test_a_remedy_repeats_a_request_that_was_not_saved_but_not_its_secrets(cli, request_):
    more = ["--context", "1K", "--set=server.api_key=my-own-key-1", "--set=extra.env.FAKE_BEHAVIOUR=unguarded"]
    failed = cli("setup", "--yes", *request_, *more, code=1)
    words = remedy_of(failed, "open_server")
    assert "--context 1K" in " ".join(words) and str(Path("m.gguf").resolve()) in words
    assert [word for word in words if "api_key" in word] == ["server.api_key=KEY"]
    assert "my-own-key-1" not in failed.out


def test_the_advised_context_is_one_that_setup_takes_while_the_profile_runs(cli, installed):
    installed("fresh", "model.context=1K")
    generated.write_gguf("m.gguf", trained_context=8192)
    cli("start", "--detach")
    run(*remedy_of(cli("connect", "aider", code=1), "short_context"))
    assert "--ctx-size 8192" in cli("status").flags and cli("status")["running"]
    assert remedy_of(cli("connect", "claude", code=1), "short_context") == ["models", "--use", "coding"]


def test_a_failed_autostart_is_not_saved(cli, installed, home):
    installed()
    installs.script(Path("tools/systemctl"), "#!/bin/sh\nexit 1")
    env = {"PATH": str(Path("tools").resolve())}
    assert cli("setup", "--yes", "--set=server.autostart=true", env=env, code=1).causes[0] == "service_failed"
    assert "autostart =" not in (home / "profiles/default/pinwright.toml").read_text()
    assert not cli("setup", "--yes", env=env)["changed"]
