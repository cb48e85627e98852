"""`serve --all`, and routers that follow their members. The fake server cannot reload, like an older build."""

import json
import tomllib
from pathlib import Path

import pytest

from support import editing, free_port


@pytest.fixture
def serve(installed, cli):
    installed("one")
    installed("two")
    return lambda *words: cli("serve", *words, "--detach", f"--set=server.port={free_port()}")


def served(cli):
    return cli("status", "serve")["model"].split(", ")


def test_profiles_join_and_leave_a_stopped_router(serve, installed, cli, home):
    serve("--all")
    cli("stop")
    assert "router_updated" in installed("three").causes
    exe = json.loads((home / "profiles/one/engine.json").read_bytes())["exe"]
    Path("four.json").write_text(json.dumps({"exe": exe, "args": ["--model", str(Path("m.gguf").resolve())]}))
    cli("adopt", "four.json", "--name", "four")
    cli("remove", "one", "--yes")
    assert served(cli) == ["two", "three", "four"]
    assert not cli("status", "serve").causes


def test_a_router_that_cannot_reload_is_restarted_only_with_consent(serve, installed, cli):
    pid = serve("--all")["pid"]
    assert "pinwright restart serve" in installed("three").said
    assert cli("status", "serve")["pid"] == pid
    assert "restarted" in cli("remove", "two", "--yes", "--restart").causes
    assert cli("status", "serve")["pid"] != pid and served(cli) == ["one", "three"]


def test_a_restart_takes_the_changes_that_were_declined(serve, installed, cli):
    serve("--all")
    assert "pinwright restart serve" in installed("three", "extra.env.ONLY_MINE=1").said
    assert "not_joined" in cli("status", "serve").causes
    cli("restart", "serve")
    assert served(cli) == ["one", "two", "three"]


def test_a_profile_that_cannot_join_is_named_and_stops_no_other(serve, installed, cli, home):
    for name in ("damaged", "flagged", "missing"):
        installed(name)
    (home / "profiles/damaged/engine.json").write_text("{")
    with editing(home, "flagged") as config:
        config["args"] += ["--no-mmap-at-all", "a;b"]
    with editing(home, "missing") as config:
        config["args"] += ["--model", str(Path("gone.gguf").resolve())]
    cli("setup", "--yes", "--name", "router", "--set=server.profiles=one", f"--set=server.port={free_port()}")
    result = serve("--all")
    reasons = dict(each["message"].split(" cannot join: ") for each in result["findings"] if "join" in each["cause"])
    assert list(reasons) == ["damaged", "flagged", "missing", "router"] and served(cli) == ["one", "two"]
    assert "engine.json" in reasons["damaged"] and "gone.gguf" in reasons["missing"] and "router" in reasons["router"]


def test_a_newcomer_never_displaces_a_member(serve, installed, cli):
    installed("two", "extra.env.SHARED=1")
    serve("--all")
    assert "another cannot join" in installed("another", "extra.env.SHARED=2").said
    assert served(cli) == ["one", "two"]


def test_named_members_gain_none_and_lose_one_that_is_removed(serve, installed, cli):
    serve("--all")
    serve("one", "two")
    cli("stop")
    installed("three")
    cli("remove", "one", "--yes")
    assert served(cli) == ["two"]


def test_it_takes_either_names_or_all_and_needs_a_profile(cli):
    assert cli("serve", code=2).causes == cli("serve", "one", "--all", code=2).causes == ["usage"]
    assert cli("serve", "--all", code=3).causes == ["no_members"]


def test_a_member_whose_port_the_router_holds_is_reached_through_it(installed, cli):
    port = free_port()
    installed("one", f"server.port={port}", behaviour="agent")
    installed("two", f"server.port={port}", behaviour="agent")
    cli("serve", "--all", "--detach", f"--set=server.port={port}")
    connected = cli("connect", "openai", "--name", "two")
    assert (connected["name"], connected["model"]) == ("serve", "two")


def test_an_export_names_the_members(serve, cli):
    serve("--all")
    cli("export", "serve", "out")
    assert tomllib.loads(Path("out/pinwright.toml").read_text())["server"]["profiles"] == ["one", "two"]
