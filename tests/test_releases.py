"""What each release stored and offered. The files in stored/ were written by that release, and are never edited."""

import json
import os
import shutil
from pathlib import Path

import click
import pytest

from pinwright.cli import main
from support import TESTS, WSL, linux, profile_bytes

FORMAT_1 = TESTS / "stored/format-1"
INTERFACE = json.loads((FORMAT_1 / "interface.json").read_bytes())
PROFILES = list(json.loads((FORMAT_1 / "status.json").read_bytes()))


def text_of(path, home):
    return path.read_text(encoding="utf-8").replace("@HOME@", "/opt/pinwright" if os.name == "nt" else str(home))


def restore(home, name):
    """Returns the machine that it was made for, and what `status` said of it then."""
    (home / "profiles" / name).mkdir(parents=True)
    for path in (FORMAT_1 / name).iterdir():
        (home / "profiles" / name / path.name).write_bytes(text_of(path, home).encode())
    return WSL if name == "parked" else linux(64, 12), json.loads(text_of(FORMAT_1 / "status.json", home))[name]


@pytest.mark.parametrize("name", PROFILES)
def test_a_released_profile_opens_whole(cli, home, name):
    machine, then = restore(home, name)
    before, now = profile_bytes(home, name), json.loads(cli("status", name, machine=machine).out)
    now |= {"version": now["engine"]["version"], "history": [past["version"] for past in now["history"]]}
    assert {key: now[key] for key in then} == then and profile_bytes(home, name) == before


@pytest.mark.parametrize("name", [name for name in PROFILES if name != "validated"])
def test_a_released_profile_does_not_move_by_itself(cli, home, name):
    machine, then = restore(home, name)
    before, result = profile_bytes(home, name), cli("setup", "--yes", "--name", name, machine=machine)
    assert (result["args"], result["engine"]["version"]) == (then["args"], then["version"])
    assert all(profile_bytes(home, name)[file] == before[file] for file in ("engine.json", "pinwright.toml"))


@pytest.mark.parametrize(
    ("name", "version", "words"),
    [
        ("fresh", "1.0.0", "--n-cpu-moe"),
        ("edited", "1.0.0", "--ctx-size 2048"),
        ("edited", "7880", "--top-k 7"),
        ("adopted", "9222", "-c 4096 -fa on --no-mmap --port 9001"),
        ("parked", "0.1.45", "--kv-resident 49152"),
        ("history", "1.0.0", "--port 9002"),
    ],
)
def test_a_released_profile_updates_and_rolls_back(cli, home, name, version, words):
    machine, _ = restore(home, name)
    before = profile_bytes(home, name)
    update = ["setup", "--update", "--name", name, "--set", f"engine.version={version}"]
    assert words in cli(*update, machine=machine).flags
    cli("rollback", name)
    assert profile_bytes(home, name)["engine.json"] == before["engine.json"]


def test_a_released_history_can_be_walked(cli, home):
    restore(home, "history")
    assert cli("rollback", "history")["engine"]["version"] == "7880"


def test_a_released_machine_file_opens_whole(cli):
    then, now = (
        json.loads((FORMAT_1 / "machine.json").read_bytes()),
        cli("detect", "--machine", FORMAT_1 / "machine.json"),
    )
    assert all(now[key] == value for key, value in then.items() if key not in ("cpu", "gpus"))
    assert then["cpu"].items() <= now["cpu"].items() and then["gpus"][0].items() <= now["gpus"][0].items()


@pytest.mark.parametrize(("name", "options"), INTERFACE["commands"].items())
def test_released_options_remain(name, options):
    """In the record, = marks an option that takes a value, and * one that may be repeated."""
    now = {
        spelling + "=" * (is_option and not parameter.is_flag) + "*" * (parameter.multiple or parameter.nargs < 0)
        for parameter in main.commands[name].params
        for is_option in [isinstance(parameter, click.Option)]
        for spelling in (parameter.opts if is_option else ["ARGUMENT"])
    }
    assert set(options.split()) <= now


def test_released_keys_remain(cli):
    definitions = cli("schema")["$defs"]
    for section, key in (dotted.split(".") for dotted in INTERFACE["keys"].split()):
        assert key in definitions[f"{section.title()}Keys"]["properties"]


def key_paths(value, at=""):
    if isinstance(value, dict):
        return {at}.union(*(key_paths(item, f"{at}.{key}".lstrip(".")) for key, item in value.items()))
    return {at}.union(*(key_paths(item, at) for item in value)) if isinstance(value, list) else {at}


def test_released_exit_codes_and_json_keys_remain(cli):
    shutil.copy(FORMAT_1 / "machine.json", ".")
    Path("run.sh").write_text("/opt/llama/llama-server -m /models/m.gguf -c 4096 -fa --no-mmap --port 9001")
    for then in INTERFACE["runs"]:
        machine = None if then["run"].startswith(("start", "remove")) else WSL
        now = json.loads(cli(*then["run"].split(), machine=machine, code=then["exit"]).out)
        remarks = {key for key in then["keys"].split() if "findings." in key and not now["findings"]}
        assert set(then["keys"].split()) - remarks <= key_paths(now), then["run"]
