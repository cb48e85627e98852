"""Whatever a user wrote is still there, or in a copy that is named, after any command."""

import json
from pathlib import Path

import pytest

from support import WSL, editing, free_port, linux, posix, profile_bytes, set_flag

BOX = linux()


def kept(home):
    return [data.decode(errors="replace") for name, data in profile_bytes(home).items() if name.startswith("kept-")]


def append(path, text):
    path.write_bytes(path.read_bytes() + text)


@pytest.fixture
def folder(cli, home):
    Path("r.toml").write_text("server.port = 9000")
    cli("setup", "--from", "r.toml", "--set", "engine.version=7880", machine=BOX)
    return home / "profiles/default"


@pytest.mark.parametrize("name", ["pinwright.toml", "from.toml"])
@pytest.mark.parametrize("edit", [b"# my note\n", b"[validation]\ntimeout_seconds = 77\n"])
def test_rollback_keeps_an_edit_that_an_update_had_taken_in(cli, home, folder, name, edit):
    append(folder / name, edit)
    cli("setup", "--update", "--set", "engine.version=9222", machine=BOX)
    assert f".{name}" in cli("rollback").said and any(edit.decode() in text for text in kept(home))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("from.toml", "--from new.toml"),
        ("from.toml", "--yes --set server.port=9100"),
        ("pinwright.toml", "--yes --engine strata"),
    ],
)
def test_a_setup_that_replaces_an_edited_file_keeps_a_copy(cli, home, folder, name, words):
    Path("new.toml").write_text("server.port = 9001")
    append(folder / name, b"[memory]\nvram_limit_gib = 7 # mine\n")
    assert "edits_kept" in cli("setup", *words.split(), machine=WSL).causes and "# mine" in kept(home)[0]


def test_rollbacks_in_one_second_keep_every_copy_byte_for_byte(cli, home, folder, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "20260101-000000")
    for port in (9001, 9002):
        cli("setup", "--yes", "--set", f"server.port={port}", machine=BOX)
    edits = [b"first \xe9", b"second \xe9"]
    for edit in edits:
        (folder / "engine.json").write_bytes(edit)
        cli("rollback")
    assert set(edits) <= set(profile_bytes(home).values())


@posix
@pytest.mark.parametrize("name", ["pinwright.toml", "engine.json", "."])
def test_a_link_is_written_through(cli, home, folder, name):
    link, target = folder / name, Path("dotfiles").resolve()
    link.rename(target)
    link.symlink_to(target)
    target.chmod(0o755)
    cli("setup", "--yes", "--context", "1234", machine=BOX)
    file = target / "engine.json" if name == "." else target
    assert link.is_symlink() and "1234" in file.read_text() and target.stat().st_mode & 0o777 == 0o755
    cli("rollback")
    assert link.is_symlink() and "1234" not in file.read_text()
    cli("remove", "default", "--yes")
    assert target.exists() and not list(Path().glob(".*.pinwright"))


@pytest.mark.parametrize(
    ("variable", "value", "during"),
    [
        ("MODEL__CONTEXT", "1K", "-c 1024"),
        ("SERVER__PORT", "9100", "--port 9100"),
        ("MEMORY__KV_TYPE", "q4_0", "-ctk q4_0"),
        ("MEMORY__CPU_LAYERS", "3", "--n-cpu-moe 3"),
        ("EXTRA__ARGS", "--top-k 1", "--top-k 1"),
        ("EXTRA__ENV__MINE", "2", "-c 4096"),
    ],
)
def test_a_variable_only_borrows_an_adopted_value(cli, monkeypatch, variable, value, during):
    Path("run.sh").write_text("MINE=1 /opt/llama-server -m /m.gguf -c 4096 -ctk q8_0 --cpu-moe --top-k 7")
    machine = linux(64, 24)
    config = Path(cli("adopt", "run.sh", "--set", "engine.version=9222", machine=machine)["config_path"])
    adopted = json.loads(config.read_bytes())  # the report would not show the variable's value
    monkeypatch.setenv(f"PINWRIGHT_{variable}", value)
    for _ in range(2):
        result = cli("setup", "--yes", machine=machine)
        assert during in result.flags and json.loads(config.read_bytes()) != adopted
    monkeypatch.delenv(f"PINWRIGHT_{variable}")
    cli("setup", "--yes", machine=machine)
    assert json.loads(config.read_bytes()) == adopted
    assert not cli("setup", "--update", machine=machine)["changed"]


def test_a_variable_only_borrows_a_hand_edit_that_stood_over_a_request(cli, home, monkeypatch):
    cli("setup", "--yes", "--context", "2K", machine=BOX)
    for later_edit, after in ((None, "3000"), ("500", "500")):
        with editing(home) as config:
            set_flag(config, "--ctx-size", "3000")
        with monkeypatch.context() as one_run:
            one_run.setenv("PINWRIGHT_MODEL__CONTEXT", "1K")
            assert "--ctx-size 1024" in cli("setup", "--yes", machine=BOX).flags
        with editing(home) as config:
            set_flag(config, "--ctx-size", later_edit or "1024")
        assert f"--ctx-size {after}" in cli("setup", "--yes", machine=BOX).flags


@posix
def test_an_edited_launcher_or_router_preset_is_not_lost(installed, cli, home):
    installed("one")
    cli("serve", "one", "--detach", f"--set=server.port={free_port()}")
    cli("stop", "serve")
    for name in ("start.sh", "models.ini"):
        append(home / "profiles/serve" / name, b"# mine\n")
    assert "start.sh as it was" in cli("setup", "--yes", "--name", "serve").said
    assert "edits_kept" in cli("start", "serve", "--detach").causes
    assert sum(b"# mine" in data for data in profile_bytes(home, "serve").values()) == 2
