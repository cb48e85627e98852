"""A file is Pinwright's only while it has the content that was recorded."""

import json
import os
import platform
import shutil
import sys
from pathlib import Path

import pytest

import generated
from fakes import installs
from fakes.releases import releases
from pinwright.serving import logs, services
from pinwright.store import builds, owned
from pinwright.store.completeness import is_complete
from support import TESTS, free_port, linux, posix, run

MODEL = "models/acme--m-GGUF/0123456789ab/m-Q8_0.gguf"


def edit_in_secret(path, data):
    """Changes a file's content, and neither its size nor its date."""
    before = path.stat()
    path.write_bytes(path.read_bytes()[: -len(data)] + data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture
def released(home):
    """The home that format 3 wrote."""
    return Path(shutil.copytree(TESTS / "stored/format-3/home", home, dirs_exist_ok=True))


def test_a_file_is_rewritten_until_the_user_changes_it(home):
    path = home / "clients/a/claude.json"
    assert owned.write(path, "first") and owned.write(path, "second")
    edit_in_secret(path, b"!")
    assert not owned.write(path, "third")
    owned.delete([path])
    assert path.read_text() == "secon!" and owned.files_in(path.parent) == []
    path.unlink()
    assert owned.write(path, "third") and path.read_text() == "third"


def test_a_clients_file_with_no_recorded_content_is_kept_unless_it_is_what_we_would_write(released):
    path = released / "clients/connected/claude.json"
    text = path.read_bytes().decode()
    assert not owned.write(path, "new") and path.read_bytes().decode() == text
    assert owned.write(path, text) and owned.write(path, "new")


def test_prune_frees_what_format_3_recorded_and_names_what_it_did_not(released, cli):
    shutil.copy(generated.write_gguf("m.gguf"), released / MODEL)
    pruned = cli("prune", "--yes")
    assert pruned["freed"] == [str(released / MODEL)] and not (released / "models/acme--m-GGUF").exists()
    assert (released / "clients/connected/claude.json").exists()
    assert str(released / "clients/connected") in pruned.said


def test_a_log_that_format_3_listed_is_ours_whatever_it_holds(released):
    logs.path_of("connected").write_text("lines")
    logs.begin("connected")
    assert owned.walk(released / "logs") == set()


def test_prune_keeps_an_edited_template_and_an_edited_clients_file(home, cli):
    edited = [home / "templates/edited.jinja", home / "clients/gone/claude.json"]
    untouched = [home / "templates/plain.jinja", home / "clients/gone/other.json"]
    for path in edited + untouched:
        owned.write(path, "ours")
    for path in edited:
        edit_in_secret(path, b"!")
    said = cli("prune", "--yes").said
    assert all(path.exists() and str(path) in said for path in edited)
    assert not any(path.exists() for path in untouched)


def test_remove_keeps_an_edited_clients_file(home, cli):
    cli("setup", "--yes", machine=linux())
    path = home / "clients/default/claude.json"
    owned.write(path, "{}")
    path.write_text('{"permissions": {"deny": ["Bash"]}}')
    assert str(path.parent) in cli("remove", "default", "--yes").said and "deny" in path.read_text()


@posix
def test_remove_keeps_an_edited_service_definition(cli, tmp_path, monkeypatch):
    installs.script(tmp_path / "path/systemctl", "#!/bin/sh\n")
    monkeypatch.setenv("PATH", str(tmp_path / "path"), prepend=os.pathsep)
    monkeypatch.setattr(services, "THIS_OS", "linux")
    cli("setup", "--yes", machine=linux())
    service = services.of("default")
    service.enable()
    service.path.write_bytes(service.definition + b"Nice=5\n")
    said = cli("remove", "default", "--yes").said
    [kept] = service.path.parent.iterdir()
    assert kept != service.path and "Nice=5" in kept.read_text() and str(kept) in said


@pytest.fixture
def setup(hub):
    hub.repos["acme/m-GGUF"] = {"m-Q8_0.gguf": generated.write_gguf("m.gguf").read_bytes()}
    settings = [f"engine.path={installs.llama('bin')}", "engine.backend=cpu", f"server.port={free_port()}"]
    return lambda: run("setup", "--yes", "--model", "acme/m-GGUF:Q8_0", *(f"--set={each}" for each in settings))


@posix
@pytest.mark.parametrize("layers", [2, 3], ids=["same size", "another size"])
def test_a_changed_model_keeps_working_and_is_never_deleted(setup, home, layers):
    setup()
    model = home / MODEL
    theirs = generated.write_gguf("theirs.gguf", layers=layers, trained_context=65536).read_bytes()
    model.write_bytes(theirs)
    run("start", "--detach")
    run("stop")
    assert "model_changed" in setup().causes and "model_changed" in run("validate").causes
    assert str(model) in run("remove", "default", "--yes").said and str(model) in run("prune", "--yes").said
    assert model.read_bytes() == theirs


@posix
def test_a_date_neither_makes_a_model_the_users_nor_keeps_it_ours(setup, home):
    setup()
    os.utime(home / MODEL, (1, 1))
    assert "model_changed" not in setup().causes
    edit_in_secret(home / MODEL, b"edited")
    assert run("remove", "default", "--yes")["freed"] == [] and (home / MODEL).exists()


@posix
@pytest.mark.parametrize("damage", ["cut", "silent"])
def test_a_damaged_model_is_downloaded_again_and_the_old_file_is_kept(setup, home, damage):
    setup()
    model = home / MODEL
    if damage == "cut":
        model.write_bytes(model.read_bytes()[:-100])
    else:
        edit_in_secret(model, b"rotten")
    damaged = model.read_bytes()
    assert run("validate", code=1).causes[0] == "damaged_model"
    assert f"{model}.kept-1" in setup().said
    assert model.read_bytes() == Path("m.gguf").read_bytes() and Path(f"{model}.kept-1").read_bytes() == damaged


@posix
def test_a_download_does_not_overwrite_the_users_files_of_the_same_names(setup, home):
    for name in (MODEL, f"{MODEL}.part"):
        installs.script(home / name, name)
    assert f"{MODEL}.kept-1" in setup().said
    run("remove", "default", "--yes")
    assert {path.read_text() for path in (home / MODEL).parent.iterdir()} == {MODEL, f"{MODEL}.part"}


@posix
def test_the_users_own_copy_of_a_model_is_used_and_stays_theirs(setup, home):
    (home / MODEL).parent.mkdir(parents=True)
    shutil.copy("m.gguf", home / MODEL)
    assert setup()["args"][1] == str(home / MODEL)
    assert run("remove", "default", "--yes")["freed"] == [] and (home / MODEL).exists()


def test_a_safetensors_file_is_complete_only_with_all_its_tensors():
    header = json.dumps({"__metadata__": {}, "w": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}}).encode()
    path = Path("model.safetensors")
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"1234")
    assert is_complete(path)
    path.write_bytes(path.read_bytes()[:-1])
    assert not is_complete(path)


def install_build(home):
    root = home / "engines/llama.cpp/b1"
    with builds.installing(root, "1", ["server"]):
        for name in ("server", "run.sh", "lib/module.py"):
            installs.script(root / name, name)
    return root


def test_prune_deletes_only_the_unchanged_files_of_a_build(home, cli):
    root = install_build(home)
    installs.script(root / "lib/__pycache__/module.cpython-311.pyc", "compiled later")
    installs.script(root / "mine.gguf", "mine")
    edit_in_secret(root / "run.sh", b"!")
    assert str(root / "run.sh") in cli("prune", "--yes").said
    assert {path.name for path in root.iterdir()} == {"run.sh", "mine.gguf"}


@pytest.mark.parametrize("listing", ["", '{"schema": 1, "files": ["server", "pinwright-install.json"]}'])
def test_prune_keeps_a_build_whose_content_an_earlier_release_did_not_record(home, cli, listing):
    root = home / "engines/llama.cpp/b1"
    os.utime(installs.script(root / "older.gguf", "mine"), (1, 1))
    installs.script(root / "server", "server")
    installs.script(root / owned.LIST, listing)
    installs.script(root / builds.COMPLETE, '{"schema": 1, "version": "1", "sizes": {"server": 6}}')
    pruned = cli("prune", "--yes")
    assert pruned["freed"] == [] and str(root) in pruned.said
    assert owned.walk(root) == {"older.gguf", "server", builds.COMPLETE}


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="Linux archives")
def test_repairing_a_build_keeps_the_program_that_the_user_changed(home):
    with releases("host") as api:
        api.publish(12000, installs.llama("tree", "12000").parent)
        request = [api.option, "--set=engine.source=upstream", "--set=engine.backend=cpu"]
        run("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *request)
        [program] = home.glob("engines/**/llama-server")
        program.write_text(program.read_text() + "# my patch\n")
        said = run("setup", "--yes").said
    [kept] = [path for path in home.glob("engines/**/llama-server") if "my patch" in path.read_text()]
    assert ".kept-1" in str(kept) and ".kept-1" in said and program.exists()
    assert ".kept-1" in run("remove", "default", "--yes").said and kept.exists() and not program.exists()
