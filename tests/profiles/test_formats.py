"""What each release stored and offered. The files in stored/ were written by that release, and are never edited."""

import json
import os
import shutil
from pathlib import Path

import click
import pytest

from pinwright.cli import main
from pinwright.engines import registry
from pinwright.profiles import keys
from pinwright.profiles.profile import Profile, parse_record
from support import TESTS, WSL, linux, profile_bytes

STORED = TESTS / "stored"
FORMATS = ("format-1", "format-2", "format-3")
PROFILES = [f"{each}/{name}" for each in FORMATS for name in json.loads((STORED / each / "status.json").read_bytes())]
# --machine never replaces these.
VALIDATED = ("format-1/validated", "format-2/tuned", "format-2/sized", "format-3/connected")


def text_of(path, home):
    return path.read_text(encoding="utf-8").replace("@HOME@", "/opt/pinwright" if os.name == "nt" else str(home))


def restore(home, stored):
    """Returns the profile's name, the machine that it was made for, and what `status` said of it then."""
    folder = STORED / stored
    then = json.loads(text_of(folder.with_name("status.json"), home))[folder.name]
    for name in [folder.name, *(["fresh", "small"] if folder.name == "router" else [])]:
        (home / "profiles" / name).mkdir(parents=True)
        for path in folder.with_name(name).iterdir():
            (home / "profiles" / name / path.name).write_bytes(text_of(path, home).encode())
    return folder.name, WSL if "--pack" in then["args"] else linux(64, 12), then


def as_guarded(config):
    """An engine.json as it is to be kept. A router gives up its member's key, and nothing else changes."""
    if b"member-key-1" not in config or b'"models"' not in config:
        return config
    return config.replace(b'  "LLAMA_API_KEY": "member-key-1",\n', b"").replace(
        b' "schema"', b' "requires_key": true,\n "schema"'
    )


def interface(release):
    return json.loads((STORED / release / "interface.json").read_bytes())


@pytest.mark.parametrize("stored", PROFILES)
def test_a_released_profile_opens_whole(cli, home, stored):
    name, machine, then = restore(home, stored)
    before, now = profile_bytes(home, name), json.loads(cli("status", name, machine=machine).out)
    now |= {"version": now["engine"]["version"], "history": [past["version"] for past in now["history"]]}
    if stored == "format-1/edited":  # a report withholds the value of a variable that is not known to be harmless
        then["env"]["MINE"] = then["hand_edits"][-1]["after"] = "********"
    assert {key: now[key] for key in then} == then and profile_bytes(home, name) == before


@pytest.mark.parametrize("stored", [each for each in PROFILES if each not in VALIDATED and "strata" not in each])
def test_a_released_profile_does_not_move_by_itself(cli, home, stored):
    name, machine, then = restore(home, stored)
    before, result = profile_bytes(home, name), cli("setup", "--yes", "--name", name, machine=machine)
    assert (result["args"], result["engine"]["version"]) == (then["args"], then["version"])
    before["pinwright.toml"] = before["pinwright.toml"].replace(b"systemd = true", b"autostart = true")
    before["engine.json"] = as_guarded(before["engine.json"])
    assert result.causes.count("guard_added") == 1 or name != "router"
    assert all(profile_bytes(home, name)[file] == before[file] for file in ("engine.json", "pinwright.toml"))


@pytest.mark.parametrize(
    ("stored", "version", "words"),
    [
        ("format-1/fresh", "1.0.0", "--n-cpu-moe"),
        ("format-1/edited", "1.0.0", "--ctx-size 2048"),
        ("format-1/edited", "7880", "--top-k 7"),
        ("format-1/adopted", "9222", "-c 4096 -fa on --no-mmap --port 9001"),
        ("format-1/parked", "0.1.45", "--kv-resident 49152"),
        ("format-1/history", "1.0.0", "--port 9002"),
        ("format-2/fresh", "1.0.0", "--n-cpu-moe"),
        ("format-2/router", "1.0.0", "--port 8090"),
        ("format-2/strata", "0.1.52", "--kv-resident 49152 --spec 6"),
        ("format-2/strata-parked", "0.1.46", "--kv-resident 49152"),
        ("format-3/fresh", "1.0.0", "--temp 0.5"),
        ("format-3/adopted", "1.0.0", "-c 4096"),
        ("format-3/router", "1.0.0", "--port 8090"),
        ("format-3/strata", "0.1.52", "--kv-resident 49152"),
    ],
)
def test_a_released_profile_updates_and_rolls_back(cli, home, stored, version, words):
    name, machine, _ = restore(home, stored)
    before = profile_bytes(home, name)
    update = ["setup", "--update", "--name", name, "--set", f"engine.version={version}"]
    assert words in cli(*update, machine=machine).flags
    cli("rollback", name)
    assert profile_bytes(home, name)["engine.json"] == as_guarded(before["engine.json"])


def test_a_released_strata_profile_keeps_the_value_from_its_user_args(cli, home):
    name, machine, _ = restore(home, "format-2/strata")
    for words in (["--yes"], ["--update"], ["--update"]):
        assert "--kv-resident 49152 --spec 6" in cli("setup", *words, "--name", name, machine=machine).flags


def test_a_released_history_can_be_walked(cli, home):
    restore(home, "format-1/history")
    assert cli("rollback", "history")["engine"]["version"] == "7880"


@pytest.mark.parametrize("release", FORMATS)
def test_a_released_machine_file_opens_whole(cli, release):
    path = STORED / release / "machine.json"
    then, now = json.loads(path.read_bytes()), cli("detect", "--machine", path)
    assert all(now[key] == value for key, value in then.items() if key not in ("cpu", "gpus"))
    assert then["cpu"].items() <= now["cpu"].items() and then["gpus"][0].items() <= now["gpus"][0].items()


@pytest.mark.parametrize("release", FORMATS)
def test_released_options_remain(release):
    """In the record, = marks an option that takes a value, and * one that may be repeated."""
    for name, options in interface(release)["commands"].items():
        now = {
            spelling + "=" * (is_option and not parameter.is_flag) + "*" * (parameter.multiple or parameter.nargs < 0)
            for parameter in main.get_command(click.Context(main), name).params
            for is_option in [isinstance(parameter, click.Option)]
            for spelling in (parameter.opts if is_option else ["ARGUMENT"])
        }
        assert set(options.split()) <= now, name


@pytest.mark.parametrize("release", FORMATS)
def test_released_keys_remain(cli, release):
    definitions = cli("schema")["$defs"]
    for section, key in (
        dotted.split(".") for dotted in interface(release)["keys"].replace("server.systemd", "server.autostart").split()
    ):
        assert key in definitions[f"{section.title()}Keys"]["properties"]


def key_paths(value, at=""):
    if isinstance(value, dict):
        return {at}.union(*(key_paths(item, f"{at}.{key}".lstrip(".")) for key, item in value.items()))
    return {at}.union(*(key_paths(item, at) for item in value)) if isinstance(value, list) else {at}


@pytest.mark.parametrize("release", FORMATS)
def test_released_exit_codes_and_json_keys_remain(cli, release):
    shutil.copy(STORED / release / "machine.json", ".")
    Path("run.sh").write_text("/opt/llama/llama-server -m /models/m.gguf -c 4096 -fa --no-mmap --port 9001")
    commands = interface(FORMATS[-1])["commands"]
    for then in interface(release)["runs"]:
        words = then["run"].split()
        if words[0] == "remove" and "--yes" not in words:  # the changelog gives this step
            words.append("--yes")
        machine = WSL if "--machine=" in commands[words[0]] else None
        now = json.loads(cli(*words, machine=machine, code=then["exit"]).out)
        remarks = {key for key in then["keys"].split() if "findings." in key and not now["findings"]}
        assert set(then["keys"].split()) - remarks <= key_paths(now), then["run"]


@pytest.mark.parametrize("stored", ["format-2/router", "format-3/router"])
def test_a_released_router_gives_up_its_members_key_unless_it_is_asked_for(cli, home, stored):
    restore(home, stored)
    assert Profile("router").record.state.member_keys == ["member-key-1"]
    cli("setup", "--yes", "--name", "router", "--set=server.api_key=member-key-1", machine=linux(64, 12))
    assert Profile("router").record.state.member_keys == []
    assert Profile("router").config["env"]["LLAMA_API_KEY"] == "member-key-1"


def test_a_released_router_gives_up_its_members_key_file():
    args = ["--port", "1", "--api-key-file", "/keys.txt"]
    stored = {"engine": "llama.cpp", "members": {"one": ""}, "requested": {}, "texts": {}, "generated": {"args": args}}
    state = parse_record(json.dumps({"schema": 3, "state": stored}), Path()).state
    config = keys.without_member_keys(state, {"args": args}, registry.get("llama.cpp").template)[1]
    assert config == {"args": ["--port", "1"], "env": {}, "requires_key": True}
