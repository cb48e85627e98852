"""`remove` and `prune` delete only what Pinwright recorded creating, and only when nothing needs it."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import generated
from fakes import installs
from pinwright.serving import services
from support import command, editing, faked, free_port, linux, posix, profile_bytes, run

pytestmark = posix
THEIRS = (
    "models/mine.gguf.part",
    "models/acme--m-GGUF/0123456789ab/other.gguf.part",
    "cache/packages/a.txt",
    "cache/conda/b.txt",
    "templates/letter.odt",
    "clients/acme/contract.pdf",
    "clients/a/notes.txt",
    "journal/2026.md",
    "logs/a.log",
    "profiles/a/kept-notes.txt",
    "profiles/a/models.ini",
    "engines/llama.cpp/mine/llama-server",
)


@pytest.fixture
def set_up(hub):
    data = Path(generated.write_gguf("m.gguf")).read_bytes()
    hub.repos["acme/m-GGUF"] = {"m-Q8_0.gguf": data, "m-Q4_0.gguf": data}
    options = [f"--set=engine.path={installs.llama('bin')}", "--set=engine.backend=cpu"]

    def set_up(name, model="acme/m-GGUF:Q8_0", code=0):
        return run(
            "setup", "--yes", "--name", name, "--model", model, *options, f"--set=server.port={free_port()}", code=code
        )

    return set_up


@pytest.fixture
def model(set_up):
    """The file that the profile `a` downloaded."""
    return Path(set_up("a")["args"][1])


def test_the_users_files_in_the_home_outlive_every_command(set_up, cli, home):
    for name in THEIRS:
        installs.script(home / name, name)
    set_up("a")
    run("start", "a", "--detach")
    run("stop", "a")
    cli("prune", "--yes")
    assert "folder_kept" in cli("remove", "a", "--yes").causes
    cli("prune", "--yes")
    left = {path.read_bytes() for path in home.rglob("*") if path.is_file()}
    assert {name.encode() for name in THEIRS} <= left and not list(home.rglob("m-Q8_0.gguf"))


def by_a_link(model, set_up, cli, home):
    Path("link.gguf").symlink_to(model)
    set_up("b", "link.gguf")


def by_a_hand_edit(model, set_up, cli, home):
    set_up("b", "m.gguf")
    with editing(home, "b") as config:
        config["args"] += ["--lora-scaled", f"{model}:0.5"]


def by_its_history(model, set_up, cli, home):
    by_a_link(model, set_up, cli, home)
    set_up("b", "m.gguf")


def by_a_preset(model, set_up, cli, home):
    Path("presets.ini").write_text(f"[one]\nmodel = {os.path.relpath(model)} ; the small one")
    Path("router.sh").write_text("llama-server --models-preset presets.ini")
    cli("adopt", "router.sh", "--name", "b")


def by_a_folder_of_links(model, set_up, cli, home):
    Path("links").mkdir()
    Path("links/one.gguf").symlink_to(model)
    Path("router.sh").write_text("llama-server --models-dir links")
    cli("adopt", "router.sh", "--name", "b")


@pytest.mark.parametrize("use", [by_a_link, by_a_hand_edit, by_its_history, by_a_preset, by_a_folder_of_links])
def test_a_model_that_another_profile_uses_stays(model, set_up, cli, home, use):
    use(model, set_up, cli, home)
    assert cli("remove", "a", "--yes")["freed"] == cli("prune", "--yes")["freed"] == [] and model.exists()
    cli("remove", "b", "--yes")
    assert cli("prune", "--yes")["freed"] == [str(model)] and not model.exists()


def test_a_model_that_a_running_engine_has_stays_though_its_config_has_moved_on(model, set_up, cli, home):
    set_up("b", "m.gguf")
    with editing(home, "b") as config:
        config["args"][1] = str(model)
    run("start", "b", "--detach")
    with editing(home, "b") as config:
        config["args"][1] = os.path.abspath("m.gguf")
    try:
        assert cli("remove", "a", "--yes")["freed"] == []
    finally:
        cli("stop", "b")


def test_remove_leaves_another_profiles_unfinished_download(model, set_up, cli, hub):
    hub.fault = 403
    set_up("b", "acme/m-GGUF:Q4_0", code=1)
    assert cli("remove", "a", "--yes")["freed"] == [str(model)]
    assert cli("prune", "--yes")["freed"] == [str(model.with_name("m-Q4_0.gguf.part"))]


def test_remove_works_on_a_disk_that_is_full(set_up, home):
    home.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", home], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted here")
    try:
        model = Path(set_up("a")["args"][1])
        subprocess.run(f"cat /dev/zero > {home}/filler", shell=True, capture_output=True)
        assert shutil.disk_usage(home).free == 0
        assert run("remove", "a", "--yes")["freed"] == [str(model)] and not (home / "profiles/a").exists()
    finally:
        subprocess.run(["umount", home], check=True)


@pytest.mark.parametrize("step", range(1, 12, 2))
def test_a_remove_that_is_killed_leaves_the_profile_whole_or_gone(cli, home, step):
    cli("setup", "--yes", machine=linux())
    before = profile_bytes(home)
    run("remove", "default", "--yes", env=faked(FAULT=f"kill {step}"), code=None)
    cli("status")
    assert profile_bytes(home) in (before, {})


@pytest.mark.parametrize("words", [["remove", "default"], ["prune"]])
def test_with_no_terminal_it_needs_yes(cli, home, words):
    cli("setup", "--yes", machine=linux())
    assert cli(*words, code=2).causes == ["no_terminal"] and profile_bytes(home)


def test_in_a_terminal_enter_means_no_and_the_router_is_named(cli, home):
    import pexpect

    cli("setup", "--yes", "--name", "member", machine=linux())
    cli("setup", "--yes", "--name", "front", "--set", "server.profiles=member", machine=linux())
    program, *words = command("remove", "member")
    child = pexpect.spawn(program, words, timeout=60)
    child.expect("The router front serves member")
    child.expect("y/N")
    child.send("\r")
    child.expect("Nothing was deleted")
    assert child.wait() == 0 and profile_bytes(home, "member")


@pytest.mark.parametrize("system", ["linux", "macos"])
@pytest.mark.parametrize("named_as_released", [False, True])
def test_one_home_leaves_the_service_of_another_alone(cli, tmp_path, monkeypatch, system, named_as_released):
    for program in ("systemctl", "launchctl"):
        installs.script(tmp_path / "path" / program, f'#!/bin/sh\necho "$@" >> {tmp_path}/calls')
    monkeypatch.setenv("PATH", str(tmp_path / "path"), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(services, "THIS_OS", system)
    cli("setup", "--yes", machine=linux())
    service = services.of("default")
    service = type(service)("default", "pinwright-default") if named_as_released else service
    service.enable()
    Path("calls").unlink()
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("PINWRIGHT_HOME", str(tmp_path / "other"))
        cli("setup", "--yes", machine=linux())
        assert not cli("status")["service"] and not cli("stop")["changed"]
        cli("remove", "default", "--yes")
    assert service.path.exists() and not Path("calls").exists()
    assert cli("service", "disable")["changed"] and not service.path.exists()


def test_a_copy_of_a_home_does_not_stop_the_originals_engine(set_up, home, tmp_path):
    set_up("a", "m.gguf")
    run("start", "a", "--detach")
    shutil.copytree(home, tmp_path / "copy")
    assert not run("stop", "a", env={"PINWRIGHT_HOME": str(tmp_path / "copy")})["changed"]
    assert run("stop", "a")["changed"]


def test_a_commit_that_an_earlier_release_left_unfinished_is_undone(cli, home):
    cli("setup", "--yes", machine=linux())
    old = profile_bytes(home)["engine.json"]
    (home / "profiles/default/engine.json").write_bytes(b"new")
    entry = {"name": "engine.json", "old": hashlib.sha256(old).hexdigest(), "new": hashlib.sha256(b"new").hexdigest()}
    installs.script(home / "journal/index.json", json.dumps({"schema": 1, "profile": "default", "entries": [entry]}))
    (home / "journal/old-engine.json").write_bytes(old)
    cli("status")
    assert profile_bytes(home)["engine.json"] == old and not (home / "journal").exists()
