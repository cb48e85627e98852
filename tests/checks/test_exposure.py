"""No web page and no other machine gets an answer unless the user says so. tests/real tries a real browser."""

import json
import os
import subprocess
from pathlib import Path

import psutil
import pytest

import generated
from fakes import installs
from fakes.strata import upstream as strata
from pinwright.config.address import with_secrets_in_env
from pinwright.engines import registry
from pinwright.serving import liveness
from support import (
    WSL,
    editing,
    faked,
    free_port,
    http,
    kill_processes_of,
    linux,
    posix,
    processes_of,
    profile_bytes,
    run,
    started,
)

pytestmark = posix
QUESTION = {"prompt": "1,", "model": "x"}


@pytest.fixture(autouse=True)
def no_engine_is_left(home):
    yield
    kill_processes_of(home)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def set_up(cli, port):
    def set_up(version, *settings, behaviour="", name="default", code=0):
        settings = [f"engine.path={installs.llama(version, version, behaviour)}", "engine.backend=cpu", *settings]
        options = [f"--set={setting}" for setting in (f"server.port={port}", *settings)]
        return cli("setup", "--yes", "--name", name, "--model", generated.write_gguf("m.gguf"), *options, code=code)

    return set_up


def as_released(home):
    """Takes the guard out of a profile, as a release from before it left one."""
    path = home / "profiles/default/record.json"
    record = json.loads(path.read_bytes())
    with editing(home) as config:
        for args in (config["args"], record["state"]["generated"]["args"]):
            if "--cors-origins" in args:
                at = args.index("--cors-origins")
                del args[at : at + 2]
    del record["api_key"], record["kept"], record["state"]["keyless"], record["state"]["planned_for"]
    path.write_text(json.dumps(record | {"schema": 2}))


def test_a_build_that_checks_origins_gets_the_flag_and_no_key(set_up, cli):
    made = set_up("12359")
    assert "--cors-origins localhost" in made.flags and made.check("exposure")["status"] == "passed"
    assert cli("status", "--key", text=True).out == "" and cli("status", "--key")["key"] is None


def test_any_other_build_gets_a_key_that_only_one_command_shows(set_up, cli, home, port):
    made = set_up("11669")
    key = cli("status", "default", "--key", text=True).out.removesuffix("\n")
    started = cli("start", "--detach")
    assert made.check("exposure")["status"] == "passed" and cli("status", "--key")["key"] == key
    assert http(port, "/completion", QUESTION, key) and not http(port, "/completion", QUESTION)
    shown = [made, started, cli("status"), cli("plan"), cli("logs"), cli("connect", "openai", code=None)]
    assert not any(key in each.out + each.err for each in shown)
    assert not any(key in " ".join(process.cmdline()) for process in processes_of(home))
    cli("setup", "--yes", "--context", 128, "--restart")
    cli("rollback")
    assert cli("status", "--key")["key"] == key


def test_the_printed_curl_line_works_as_it_is_pasted(set_up, cli):
    set_up("11669")
    (line,) = (line for line in cli("setup", "--yes", "--verbose", text=True).out.splitlines() if "curl " in line)
    cli("start", "--detach")
    assert "8, 9, 10" in subprocess.run(line, shell=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("version", ["11669", "12359"])
@pytest.mark.parametrize(("behaviour", "cause"), [("unguarded", "open_server"), ("second-port", "extra_open_port")])
def test_an_engine_that_lets_others_in_fails_the_check(set_up, home, version, behaviour, cause):
    result = set_up(version, behaviour=behaviour, code=1)
    assert (result.check("exposure")["status"], result.causes[0]) == ("failed", cause) and not profile_bytes(home)


@pytest.mark.parametrize(
    ("version", "setting", "origins", "has_key", "status"),
    [
        ("11669", "allow_unauthenticated=true", None, False, "skipped"),
        ("12359", "allow_unauthenticated=true", "localhost", False, "passed"),
        ("12359", "allowed_origins=HTTP://LocalHost:3000/", "http://localhost:3000", False, "passed"),
        ("11669", "allowed_origins=https://chat.example:443", "https://chat.example", True, "passed"),
        ("12359", "allowed_origins=*", "*", False, "skipped"),
        ("12359", "api_key=one-key-1,other-key-2", None, True, "passed"),
        ("11669", 'api_key=["one-key-1", "other-key-2"]', None, True, "passed"),
    ],
)
def test_the_ways_to_say_otherwise(set_up, cli, version, setting, origins, has_key, status):
    made = set_up(version, f"server.{setting}")
    assert (made.flags.partition("--cors-origins ")[2] or None) == origins
    assert (bool(cli("status", "--key")["key"]), made.check("exposure")["status"]) == (has_key, status)


def test_what_is_no_origin_is_refused(cli):
    assert "like http://localhost:3000" in cli("plan", "--set=server.allowed_origins=localhost:3000", code=2).said


@pytest.mark.parametrize("edit", [["--cors-origins", "*"], ["--host", "0.0.0.0"]])
def test_a_hand_edit_that_would_open_the_server_brings_the_key(set_up, cli, home, edit):
    set_up("12359")
    with editing(home) as config:
        config["args"][config["args"].index(edit[0]) + 1] = edit[1]
    assert cli("status", "--key")["key"] and cli("validate").check("exposure")["status"] == "passed"


@pytest.mark.parametrize("version", ["11669", "12359"])
@pytest.mark.parametrize("first", [["start", "--detach"], ["setup", "--yes"], ["status", "--key"]])
def test_an_earlier_profile_gets_the_guard_and_is_told_once(set_up, cli, home, port, version, first):
    set_up(version)
    as_released(home)
    assert cli(*first).causes.count("guard_added") == 1
    cli("stop")
    assert "guard_added" not in cli("start", "--detach").causes
    assert not http(port, "/completion", QUESTION, Origin="https://elsewhere.example")
    assert http(port, "/completion", QUESTION, cli("status", "--key")["key"])
    cli("stop")
    assert "guard_added" not in cli("setup", "--yes").causes


def test_a_freetoken_from_before_keys_runs_only_with_consent():
    installs.script(Path("m/config.json"), json.dumps(generated.TINY_MOE))
    request = ["setup", "--yes", "--engine", "freetoken", "--model", "m"]
    request.append(f"--set=engine.path={installs.freetoken('env', '0.1.3')}")
    environment = faked(linux(64, 24), {}, CUDA_HOME=str(Path("env").resolve()))
    assert "needs freetoken 0.2.0" in run(*request, env=environment, code=1).said
    assert run(*request, "--set=server.allow_unauthenticated=true", env=environment)["verdict"] == "passed"


@pytest.mark.parametrize(
    ("keys", "given"),
    [
        ({"api_key": " None "}, None),
        ({"env": {"STRATA_API_KEY": "none"}, "api_key": "outranked-1"}, None),
        ({"api_key": "first-key-1, second-key-2"}, "first-key-1"),
        ({"api_key": ["first-key-1", "second-key-2"]}, "first-key-1"),
        ({"api_keys": [{"key": "first-key-1", "name": "guest"}]}, "first-key-1"),
    ],
)
def test_stratas_forms_of_key(keys, given):
    path = strata.checkout("s/Strata") / "strata-iq3_s.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | keys))
    results = [run(*words, env=faked(WSL, {})) for words in (["adopt", path], ["validate"], ["status", "--key"])]
    assert results[1].check("exposure")["status"] == "passed" and "-key-" not in results[0].out + results[1].out
    assert results[2]["key"] == given or (not given and results[2]["key"].startswith("pw-"))


def test_for_strata_none_is_no_key_for_an_open_host(cli):
    request = ["plan", "--engine", "strata", "--set=server.host=0.0.0.0", "--set=server.api_key=NONE"]
    assert cli(*request, machine=WSL, code=2).causes == ["open_server"]


def keys_that_open(port, *keys):
    return [key for key in keys if http(port, "/completion", QUESTION, key)]


@pytest.mark.parametrize("version", ["11669", "12359"])
def test_a_router_has_a_key_of_its_own(set_up, cli, port, version):
    set_up(version, "server.api_key=key-of-one", name="one")
    set_up(version, "extra.args=--api-key key-of-two", name="two")
    assert cli("serve", "one", "two", "--detach", f"--set=server.port={port}")["verdict"] == "passed"
    own = cli("status", "serve", "--key")["key"]
    assert keys_that_open(port, None, "key-of-one", "key-of-two", own) == [own]


@pytest.mark.parametrize(
    "first", [["start", "--detach"], ["setup", "--yes", "--set=server.idle_minutes=3"], ["status", "--key"]]
)
def test_an_earlier_router_gives_up_its_members_keys_and_is_told_once(set_up, cli, home, port, first):
    set_up("12359", "server.api_key=key-of-one", name="one")
    cli("setup", "--yes", "--set=server.profiles=one", f"--set=server.port={port}")
    path = home / "profiles/default/record.json"
    record = json.loads(path.read_bytes())
    with editing(home) as config:
        for each, keys in ((record["state"]["generated"], "key-of-one"), (config, "key-of-one,added-by-hand")):
            each.pop("requires_key", None)
            each["env"]["LLAMA_API_KEY"] = keys
        if first[0] == "setup":
            config["env"]["LLAMA_API_KEY"] = "key-of-one"
    path.write_text(json.dumps(record | {"schema": 3}))
    assert cli(*first).causes.count("guard_added") == 1
    cli("stop", "default")
    if first[0] == "setup":
        cli("rollback")
    assert "guard_added" not in cli("start", "--detach").causes
    own = cli("status", "--key")["key"]
    assert keys_that_open(port, None, "key-of-one", own) == [own]
    assert own.startswith("pw-") if first[0] == "setup" else own == "added-by-hand"


@pytest.mark.parametrize(("args", "inherited"), [([], set()), (["--hf-repo-draft", "a/b"], {"HF_TOKEN"})])
def test_an_engine_inherits_a_token_only_to_download(set_up, cli, home, monkeypatch, args, inherited):
    set_up("11669")
    with editing(home) as config:
        config["args"] += args
    for name in ("HF_TOKEN", "GITHUB_TOKEN", "GH_TOKEN"):
        monkeypatch.setitem(os.environ, name, "a-token-12345")
    environment = psutil.Process(cli("start", "--detach")["pid"]).environ()
    assert {name for name, value in environment.items() if value == "a-token-12345"} == inherited


@pytest.mark.parametrize("host", ["127.0.0.1,0.0.0.0", "0.0.0.0, ::1", "llama.sock,192.168.1.2"])
def test_a_list_of_hosts_is_loopback_only_if_each_is(cli, host):
    keyless = ["plan", "--set=server.allowed_origins=*"]
    assert cli(*keyless, f"--set=server.host={host}", machine=linux(), code=2).causes == ["open_server"]
    assert "open_server" not in cli(*keyless, "--set=server.host=127.0.0.1,::1", machine=linux()).causes


@pytest.mark.parametrize("version", ["11669", "12359"])
@pytest.mark.parametrize("setting", ["server.host=0.0.0.0", "extra.args=--host 0.0.0.0"])
def test_a_new_profile_that_is_open_to_the_network_gets_a_key(set_up, cli, port, version, setting):
    made = set_up(version, setting)
    started = cli("start", "--detach")
    key = cli("status", "--key")["key"]
    assert keys_that_open(port, None, key) == [key]
    for result in (made, started):
        assert result["network_url"].endswith(f":{port}") and "not encrypted" in result.said
        assert key not in result.out and "open_server" not in result.causes


def test_start_refuses_the_open_host_that_setup_refuses(set_up, cli, home):
    set_up("12359", "server.allowed_origins=*")
    with editing(home) as config:
        config["args"][config["args"].index("--host") + 1] = "0.0.0.0"
    assert cli("setup", "--yes", code=2).causes == cli("start", "--detach", code=2).causes == ["open_server"]
    cli("setup", "--yes", "--set=server.allow_unauthenticated=true")
    assert cli("start", "--detach")["pid"]


def test_no_key_or_token_is_on_a_command_line(set_up, cli, home, port):
    set_up("11669", "server.api_key=from-setting-1", "extra.args=--api-key from-extra-2")
    with editing(home) as config:
        config["args"] += ["--api-key", "by-hand-3", "-hft", "hf_token-4"]
    keys = ["from-setting-1", "from-extra-2", "by-hand-3"]
    engine = psutil.Process(cli("start", "--detach")["pid"])
    assert keys_that_open(port, None, *keys) == keys and engine.environ()["HF_TOKEN"] == "hf_token-4"
    assert not [word for each in processes_of(home) for word in each.cmdline() if word in (*keys, "hf_token-4")]


def test_no_key_is_on_the_command_line_of_a_trial(cli):
    exe = installs.llama("bin", "11669", refuses=["--api-key"])
    Path("run.sh").write_text(f"{exe} -m {generated.write_gguf('m.gguf')} -c 256 --api-key adopted-key-1")
    cli("adopt", "run.sh")
    assert cli("validate").check("exposure")["status"] == "passed"


@pytest.mark.parametrize(
    ("engine", "version", "left", "variable"),
    [("freetoken", "0.2.1", 0, "two"), ("llama.cpp", "9222", 0, "one,two"), ("llama.cpp", "6191", 4, None)],
)
def test_several_keys_move_only_where_they_keep_their_meaning(engine, version, left, variable):
    template = registry.get(engine).for_version(version).template
    config = with_secrets_in_env({"args": ["--api-key", "one", "--api-key", "two"]}, template)
    assert (len(config["args"]), config["env"].get(template.key_variable)) == (left, variable)


@pytest.mark.parametrize("version", ["11669", "12359"])
def test_status_says_that_a_server_of_an_earlier_release_is_open(set_up, cli, home, port, version):
    set_up(version)
    cli("start", "--detach")
    assert "open_server" not in cli("status", "default").causes
    cli("stop")
    as_released(home)
    config = json.loads(profile_bytes(home)["engine.json"])
    with started(home, port, [config["exe"], *config["args"]]) as engine:
        mark = {"pid": engine.pid, "identity": liveness._identity(psutil.Process(engine.pid))}
        (home / "run/default.json").write_text(json.dumps(mark))
        result = cli("status", "default")
        assert result["running"] and "open_server" in result.causes
