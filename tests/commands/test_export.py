"""`export`, and `setup --from` with what it wrote."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
from inline_snapshot import snapshot

import generated
from fakes import installs
from fakes.releases import releases
from support import TESTS, WINDOWS, editing, faked, free_port, linux, posix, run, set_flag

pytestmark = posix
REPO, NO_HUB = "acme/m-GGUF", {"HF_ENDPOINT": "http://127.0.0.1:9"}
TARGET = {"PINWRIGHT_HOME": "target"}
INSTALL = ["setup", "--from", "out/pinwright.toml"]


def weights(layers=2):
    return {"m-Q8_0.gguf": generated.write_gguf("scratch.gguf", layers=layers).read_bytes()}


@pytest.fixture
def api(hub, home, tmp_path):
    """A release server and a hub, and the profile `work`, which was installed from them and has a LoRA."""
    hub.repos[REPO] = weights()
    with releases("api") as server:
        server.publish(12359, installs.llama("old", "12359").parent)
        (tmp_path / "system.toml").write_text(f'engine.releases_url = "{server.base}/releases"')
        given = [
            "engine.backend=cpu",
            f"model.lora={generated.write_lora('my style.gguf')}",
            f"server.port={free_port()}",
        ]
        run("setup", "--yes", "--name", "work", "--model", REPO, *(f"--set={each}" for each in given))
        yield server


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and "locks" not in path.parts}


def test_the_screen_for_an_export(screen, installed):
    installed("work", "server.api_key=sk-1234567890")
    assert screen("export", "work", "out") == snapshot("""\
Exported work to out:
  pinwright.toml, 387 bytes

warning: work: server.api_key is left out, because it holds a secret.
  On the other machine, add --set server.api_key=VALUE

warning: work: the install of llama.cpp 11669 is left out, because it is your
  own; name it there with --set engine.path=FOLDER.

warning: work: setup will need your present files/m.gguf, which the folder
  lacks.
  Put it there, or export --with-files.

On the other machine:
  pinwright setup --from out/pinwright.toml --name work
""")
    # The printed command is run next, so do as the last warning says.
    Path("out/files").mkdir()
    shutil.copy("m.gguf", "out/files")


def test_an_export_holds_no_private_value_and_names_what_to_supply(installed, home):
    key = "Zq8v7Lm2Xp4Rt9Kw3Ny6"
    given = {
        "server.api_key": key,
        "engine.releases_url": "http://hidden1@127.0.0.1:9/releases?private_token=hidden2",
        "extra.env.DB_PASS": "hidden3",
        "extra.env.HEADERS": "Authorization=Basic hidden4",
        "extra.env.CUDA_VISIBLE_DEVICES": "0",
        "extra.env.GGML_NOTE": f"a copy of {key}",
    }
    installed("work", *(f"{name}={value}" for name, value in given.items()))
    with editing(home, "work") as config:
        config["env"] |= {"PGPASSWD": "hidden5", "STRATA_LOGIN": "hidden6", "STRATA_NV_CHUNK": "0"}
        config["args"] += ["--alias", key, "--api-prefix", "/llm/v1", "--rpc", "tcp://me:hidden7@127.0.0.1:9"]
    exported = run("export", "work", "out")
    text = Path("out/pinwright.toml").read_text()
    assert "hidden" not in text + exported.out and key not in text
    request = tomllib.loads(text)
    assert request["engine"]["releases_url"] == "http://127.0.0.1:9/releases"
    assert request["extra"]["env"] == {"CUDA_VISIBLE_DEVICES": "0", "STRATA_NV_CHUNK": "0"}
    assert request["extra"]["args"] == ["--api-prefix", "/llm/v1", "--rpc", "tcp://127.0.0.1:9"]
    for name in ("extra.env.DB_PASS=", "extra.env.HEADERS=", "extra.env.PGPASSWD=", "engine.releases_url", "--alias"):
        assert name in exported.said


def test_a_token_in_a_mirrors_path_stays_behind(installed):
    installed("work", "engine.releases_url=http://127.0.0.1:9/t/hidden/releases")
    exported = run("export", "work", "out")
    assert "hidden" not in Path("out/pinwright.toml").read_text() + exported.out + run("plan", "--name", "work").out
    assert "--set engine.releases_url=VALUE" in exported.said


def test_a_downloaded_model_that_the_user_has_changed_is_not_passed_off_as_the_hubs(api, home):
    (model,) = home.glob("models/*/*/m-Q8_0.gguf")
    model.write_bytes(model.read_bytes() + bytes(32))
    assert run("export", "work", "out", code=1).causes == ["model_changed"] and not contents("out")


def test_a_build_goes_without_the_path_of_its_home(api, home):
    (program,) = home.glob("engines/*/*/**/llama-server")
    with program.open("a") as file:  # as Debian's programs name their loader
        file.write(f"\n# {program.parent}/ld-linux.so\n")
    (mark,) = home.glob("engines/*/*/pinwright-install.json")
    mark.write_text(json.dumps(json.loads(mark.read_text()) | {"sizes": {}}))
    run("export", "work", "out", "--with-files")
    assert not any(bytes(home) in data for data in contents("out").values())
    with tarfile.open(next(Path("out/engines").iterdir())) as archive:
        assert program.stat().st_size in [member.size for member in archive if member.name.endswith("llama-server")]
    assert run(*INSTALL, env=TARGET | NO_HUB)["verdict"] == "passed"


@pytest.mark.parametrize("options", [[], ["--with-files"]])
def test_a_full_disk_leaves_no_part_file_and_the_remedy_names_the_folder(installed, monkeypatch, tmp_path, options):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    installed("work")
    monkeypatch.setattr(os, "fsync", full)
    failed = run("export", "work", "out", *options, code=1)
    assert failed.causes == ["disk_full"] and not contents("out")
    assert str(tmp_path / "out") in failed.said and "PINWRIGHT_HOME" not in failed.said


def test_a_plain_export_installs_the_old_files_after_both_servers_have_moved_on(api, hub, home, tmp_path):
    with editing(home, "work") as config:
        config["args"] += ["--seed", "7", "--api-key", "sk-1234567890", "--log-file", str(tmp_path / "log")]
        config["env"] |= {"GGML_NOTE": "a", "TMPDIR": "/tmp", "HF_TOKEN": "hf_0123456789abcdefgh"}
        set_flag(config, "--ctx-size", "2048")
        set_flag(config, "--cache-ram", None)
    exported = run("export", "work", "out")
    text = Path("out/pinwright.toml").read_text()
    assert not any(private in text for private in ("sk-123", "hf_0123", str(tmp_path)))
    assert all(
        name in exported.said for name in ("--api-key", "--log-file", "TMPDIR", "HF_TOKEN", "files/my_style.gguf")
    )
    assert tomllib.loads(text)["model"]["quant"] == "Q8_0" and os.listdir("out") == ["pinwright.toml"]
    old = hub.repos[REPO]["m-Q8_0.gguf"]
    hub.upload(REPO, weights(3))
    api.publish(12774, installs.llama("new", "12774").parent)

    assert "my_style.gguf" in run(*INSTALL, env=TARGET, code=1).said and not contents("target")
    Path("out/files").mkdir()
    shutil.copy("my style.gguf", "out/files/my_style.gguf")
    made = run(*INSTALL, env=TARGET)
    assert (made["verdict"], made["engine"]["version"], made["env"]["GGML_NOTE"]) == ("passed", "12359", "a")
    assert Path(made["args"][1]).read_bytes() == old
    assert "--ctx-size 2048" in made.flags and "--seed 7" in made.flags and "--cache-ram" not in made.flags
    assert not run(*INSTALL, env=TARGET)["changed"] and not run("plan", *INSTALL[1:], env=TARGET)["changed"]
    moved = run("setup", "--update", "--set=engine.version=latest", "--set=validation.max_slowdown=1", env=TARGET)
    assert moved["engine"]["version"] == "12774" and "newer_upload" in moved.causes


def test_a_file_that_differs_on_its_server_is_named(api, hub):
    run("setup", "--yes", "--name", "work", "--unset", "model.lora")
    run("export", "work", "out")
    api.listed.clear()
    api.publish(12359, installs.llama("rebuilt", "12359", "slow").parent)
    assert "llama-server is not the file" in run(*INSTALL, env=TARGET, code=1).said and not contents("target/engines")
    data = hub.repos[REPO]["m-Q8_0.gguf"]
    hub.repos[REPO] = {"m-Q8_0.gguf": data[:-1] + bytes([data[-1] ^ 1])}
    refused = run(*INSTALL, "--set=engine.platform=auto", env=TARGET, code=1)
    assert "m-Q8_0.gguf" in refused.said and not contents("target/profiles")


def test_with_its_files_it_needs_no_network_and_the_folder_can_go(api, home):
    assert len(run("export", "work", "out", "--with-files")["files"]) == 4
    before = contents("out")
    run("export", "work", "out", "--with-files")
    assert contents("out") == before
    shutil.rmtree(home)
    api.downloaded.clear()
    assert run("validate", "--ci", *INSTALL[1:], env=TARGET | NO_HUB).check("config")["status"] == "passed"
    assert run(*INSTALL, env=TARGET | NO_HUB)["verdict"] == "passed" and not api.downloaded
    shutil.rmtree("out")
    assert not run("setup", "--yes", "--name", "work", env=TARGET | NO_HUB)["changed"]
    assert (
        run("validate", env=TARGET | NO_HUB)["verdict"] == "passed" and not run("prune", "--yes", env=TARGET)["freed"]
    )
    run("export", "work", "again", "--with-files", env=TARGET)
    assert sorted(contents("again").values()) == sorted(before.values())
    run("remove", "work", "--yes", env=TARGET)
    assert not contents("target/models") and not contents("target/engines")


def test_a_changed_cut_or_missing_file_installs_nothing(api):
    for name in run("export", "work", "out", "--with-files")["files"][1:]:
        path, whole = Path(name), Path(name).read_bytes()
        for damaged in (bytes([whole[0] ^ 1]) + whole[1:], whole[:-1] + bytes([whole[-1] ^ 1]), whole[:-1], None):
            path.write_bytes(damaged) if damaged else path.unlink()
            assert path.name in run(*INSTALL, env=TARGET | NO_HUB, code=1).said and not contents("target")
        path.write_bytes(whole)


@pytest.mark.parametrize("left", ["the start", "rubbish"])
def test_a_kill_during_the_copy_installs_nothing_and_the_copy_resumes(api, left):
    model = Path(next(name for name in run("export", "work", "out", "--with-files")["files"] if "m-Q8_0" in name))
    Path("killer").mkdir()
    Path("killer/sitecustomize.py").write_text(
        "import os\nfrom pinwright.ui.bars import Bars\n"
        "Bars.update = lambda self, label, *_: label == 'Copying m-Q8_0.gguf' and os.kill(os.getpid(), 9)"
    )
    run(*INSTALL, env=TARGET | NO_HUB | {"PYTHONPATH": "killer"}, code=-9)
    assert (
        not contents("target/profiles") and not contents("target/engines") and not list(Path("target").rglob("*.gguf"))
    )
    (part,) = Path("target").rglob("m-Q8_0.gguf.part")
    whole = model.read_bytes()
    part.write_bytes(whole[:-4096] if left == "the start" else bytes(4096))
    if left == "the start":  # only a copy that resumes can succeed now
        model.write_bytes(whole[:-8192] + bytes(4096) + whole[-4096:])
    assert Path(run(*INSTALL, env=TARGET | NO_HUB)["args"][1]).read_bytes() == whole


def test_the_folder_can_name_no_path_outside_itself(api):
    run("export", "work", "out", "--with-files")
    request = Path("out/pinwright.toml")
    text = request.read_text()
    for old, new in [
        ('path = "files/', 'path = "../files/'),
        ('path = "files/', 'path = "/files/'),
        ('path = "m-Q8_0', 'path = "..\\\\m-Q8_0'),
        ('"./files/my_style.gguf"', '"../my style.gguf"'),
        ('"./files/my_style.gguf"', '"./files"'),
        ('repository = "acme', 'repository = "../acme'),
        ("[extra]", '[extra]\nargs = ["--log-file", "/tmp/x"]'),
    ]:
        assert old in text
        request.write_text(text.replace(old, new))
        run(*INSTALL, env=TARGET, code=2)
    request.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    Path("out/files/my_style.gguf").unlink()
    Path("out/files/my_style.gguf").symlink_to(Path("my style.gguf").resolve())
    assert run(*INSTALL, env=TARGET, code=2).causes == ["outside_export"] and not contents("target")


def test_a_fleet_is_checked_and_a_build_for_another_system_gets_the_nearest_request(api):
    run("export", "work", "out", "--with-files")
    for name, machine in (("linux", linux(32)), ("windows", WINDOWS)):
        Path(f"{name}.json").write_text(json.dumps(machine))
    fleet = run("validate", "--ci", *INSTALL[1:], "--machine=linux.json", "--machine=windows.json", env=TARGET, code=3)
    assert [each["verdict"] for each in fleet["results"]] == ["predicted", "failed"]
    refused = run(*INSTALL, env=TARGET | faked(linux(32, arch="aarch64")), code=3)
    assert refused["nearest"] == {"engine.platform": "auto"} and not contents("target")


def test_an_export_replaces_only_what_it_wrote(api):
    run("export", "work", "out")
    run("setup", "--yes", "--name", "work", "--set=sampling.top_k=3")
    run("export", "work", "out")
    edited = Path("out/pinwright.toml").read_text().replace("top_k = 3", "top_k = 4")
    Path("out/pinwright.toml").write_text(edited)
    assert run("export", "work", "out", code=2).causes == ["file_exists"]
    Path("mine/files").mkdir(parents=True)
    Path("mine/files/my_style.gguf").write_text("mine")
    run("export", "work", "mine", "--with-files", code=2)
    assert (Path("out/pinwright.toml").read_text(), Path("mine/files/my_style.gguf").read_text()) == (edited, "mine")


def test_an_adapter_that_has_changed_since_it_was_copied_is_named(api):
    run("export", "work", "out", "--with-files")
    assert "my_style.gguf" not in run("export", "work", "out").said
    Path("my style.gguf").write_bytes(Path("my style.gguf").read_bytes()[:-1] + b"x")
    assert "my_style.gguf" in run("export", "work", "out").said


@pytest.mark.slow
def test_a_router_takes_its_members_along(api):
    generated.write_gguf("own.gguf", split_tensors=10)
    shards = next(Path().glob("own-00001-*"))
    run("setup", "--yes", "--name", "own", "--model", shards, "--set=engine.backend=cpu")
    run("setup", "--yes", "--name", "both", '--set=server.profiles=["work", "own"]', f"--set=server.port={free_port()}")
    run("export", "both", "out", "--with-files")
    assert len(run("validate", "--ci", *INSTALL[1:], env=TARGET | NO_HUB)["results"]) == 2
    assert run(*INSTALL, env=TARGET | NO_HUB)["verdict"] == "passed" and not run(*INSTALL, env=TARGET)["changed"]
    assert [each["name"] for each in run("status", env=TARGET)["profiles"]] == ["both", "own", "work"]


@pytest.mark.slow
def test_a_new_upload_is_announced_and_taken_only_when_asked(api, hub):
    before = run("setup", "--update", "--name", "work")
    assert "newer_upload" not in before.causes
    hub.upload(REPO, weights(3))
    hub.sent, update = 0, run("setup", "--update", "--name", "work")
    assert not update["changed"] and hub.sent < 10_000
    take = next(each for each in update["findings"] if each["cause"] == "newer_upload")["remedy"].split("pinwright ")[1]
    slower = run(*take.split(), env={"FAKE_SLOW_MODEL": hub.commit[:12]})
    assert "update_slower" in slower.causes and slower["args"] == before["args"]
    assert hub.commit[:12] in run(*take.split()).flags
    assert (
        run("rollback", "work")["args"] == before["args"] and run("validate", "--name", "work")["verdict"] == "passed"
    )


@pytest.mark.tools
def test_ansible_sends_an_exports_files_once(api, home, tmp_path):
    run("export", "work", "out", "--with-files")
    shutil.rmtree(home)
    variables = {
        "pinwright_source": str(TESTS.parent),
        "pinwright_export": str(tmp_path / "out"),
        "pinwright_folder": str(tmp_path / "role"),
        "pinwright_python": sys.executable,
        "ansible_python_interpreter": sys.executable,
    }

    def play(*options):
        argv = ["ansible-playbook", "-i", "localhost,", "-c", "local", "-e", json.dumps(variables), *options]
        env = os.environ | NO_HUB | {"LC_ALL": "C.UTF-8"}
        done = subprocess.run(
            [*argv, TESTS.parent / "docs/ansible/site.yml"], input="", capture_output=True, text=True, env=env
        )
        assert done.returncode == 0, done.stdout
        was_sent = not done.stdout.partition("Send its files]")[2].splitlines()[1].startswith("skipping")
        return "changed=0" not in done.stdout, was_sent

    assert (play(), play(), play("--check")) == ((True, True), (False, False), (False, False))
    assert run("status", "work")["verdict"] == "passed" and sorted(os.listdir("role")) == ["source", "venv"]
