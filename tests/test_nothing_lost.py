"""Whatever a user wrote is still there, or in a copy that is named, after any command."""

from pathlib import Path

import pytest

from support import WSL, linux, posix, profile_bytes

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
    cli("remove", "default")
    assert target.exists() and not list(Path().glob(".*.pinwright"))
