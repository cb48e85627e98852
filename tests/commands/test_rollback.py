"""`rollback`, as a user sees it."""

from pathlib import Path

import pytest
from inline_snapshot import snapshot

from support import WSL, editing, free_port, http, linux, posix, profile_bytes


def test_the_screen_for_a_rollback(screen, cli):
    for context in ("2K", "4K"):
        cli("setup", "--yes", "--context", context, machine=linux())
    assert screen("rollback", machine=linux()) + screen("rollback", code=1) == snapshot("""\
Rolled back. API keys stay as they are.

Changes to engine.json
  - --ctx-size 4096
  + --ctx-size 2048

Changes to the request
  - model.context: 4096
  + model.context: 2048

default
  home/profiles/default/engine.json
  Engine       llama.cpp 12774
  Model        smollm2-135m
  State        stopped; 127.0.0.1, port 8080
  Validated    never

info: engine.json as it was is kept as
  home/profiles/default/kept-TIME.engine.json.

info: pinwright.toml as it was is kept as
  home/profiles/default/kept-TIME.pinwright.toml.
error: The profile default has nothing earlier to roll back to.
""")


def live_files(home):
    return b"".join(profile_bytes(home).get(name, b"") for name in ("engine.json", "pinwright.toml", "from.toml"))


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    "line", ['server.api_key = "{}"', 'extra.args = ["--api-key", "{}"]', 'extra.env.LLAMA_API_KEY = "{}"']
)
def test_a_replaced_key_does_not_come_back(cli, home, line, in_file):
    for key, context in (("leaked-key-1", 2048), ("present-key-2", 4096)):
        text = f"model.context = {context}\n{line.format(key)}\n"
        path = Path("r.toml") if in_file else home / "profiles/default/pinwright.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        cli("setup", *(["--from", path] if in_file else ["--yes"]), machine=linux())
    changes = cli("rollback", machine=linux())["changes"]
    assert [(each["before"], each["after"]) for each in changes] == [("--ctx-size 4096", "--ctx-size 2048")]
    assert not cli("setup", "--yes", machine=linux())["changed"]
    assert b"leaked-key-1" not in live_files(home) and live_files(home).count(b"present-key-2") == 2


@pytest.mark.parametrize(
    ("words", "key"),
    [
        ("--unset server.api_key", None),
        ("--engine strata --set server.api_key=present-key-2", b"present-key-2"),
    ],
)
def test_a_key_that_was_removed_or_is_another_engines_does_not_come_back(cli, home, words, key):
    cli("setup", "--yes", "--set=server.api_key=leaked-key-1", machine=WSL)
    cli("setup", "--yes", *words.split(), machine=WSL)
    cli("rollback", machine=WSL)
    cli("setup", "--yes", machine=WSL)
    assert b"leaked-key-1" not in live_files(home) and (not key or key in profile_bytes(home)["engine.json"])


def test_a_key_that_was_edited_by_hand_stays_and_the_edit_is_named(cli, home):
    for context in ("2K", "4K"):
        cli("setup", "--yes", "--context", context, "--set=server.api_key=leaked-key-1", machine=linux())
    with editing(home) as config:
        config["env"]["LLAMA_API_KEY"] = "present-key-2"
    assert cli("rollback", machine=linux()).said.count("with your edits") == 1
    cli("setup", "--yes", machine=linux())
    assert b"present-key-2" in profile_bytes(home)["engine.json"]


@posix
def test_restart_runs_what_was_rolled_back_to(installed, cli):
    port = free_port()
    installed("default", f"server.port={port}")
    cli("setup", "--yes", f"--set=server.port={free_port()}", "--set=server.api_key=present-key-2")
    cli("start", "--detach")
    result = cli("rollback", "--restart")
    assert result.causes.count("restarted") == 1 and result["changed_since_validation"] == []
    assert http(port, "/completion", {"prompt": "1,"}, "present-key-2")


def test_a_private_variable_is_not_shown(cli):
    for value in ("first-pass-1", "second-pass-2"):
        cli("setup", "--yes", f"--set=extra.env.DB_PASS={value}", machine=linux())
    result = cli("rollback", machine=linux())
    assert [each["item"] for each in result["changes"]] == ["env.DB_PASS"] and "-pass-" not in result.out
