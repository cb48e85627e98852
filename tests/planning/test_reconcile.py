"""Adoption, the merge, parking and rollback, as stories: old output, a user's edit, new output."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pinwright.engines.llamacpp.catalogue import SEARCH
from support import TESTS, WINDOWS, WSL, editing, linux, profile_bytes, set_flag

LOSSLESS = {"STRATA_ROUTE_TAIL_SKIP": "0"}
TUNED = {
    "exe": "/s/Strata/engine/strata",
    "args": [
        "--pack",
        "/s/Strata-data/packs/iq3_s",
        "--prefill",
        "2048",
        "--fork-only",
        "-1",
        "x",
        "--max-context",
        "131072",
        "--kv",
        "int8",
        "--spec",
        "6",
    ],
    "cwd": "/s/Strata",
    "port": 8181,
    "host": "0.0.0.0",
    "sampling": {"top_k": 20},
    "nothing": None,
}


@pytest.fixture
def strata(cli):
    def step(version, *args, **options):
        return cli(
            *(args or ["setup", "--update"]), "--set", f"engine.version={version}", **{"machine": WSL, **options}
        )

    return step


@pytest.fixture
def streaming(strata):
    return strata("0.1.45", "setup", "--yes", "--engine", "strata")


def adopt(step, config, version, *more, **options):
    Path("strata-x.json").write_text(json.dumps(config))
    return step(version, "adopt", "strata-x.json", *more, **options)


def test_an_edit_survives_is_parked_and_returns(streaming, strata, cli, home):
    with editing(home) as config:
        set_flag(config, "--kv-resident", "49152")
    assert all("--kv-resident 49152" in strata(version).flags for version in ("0.1.45", "0.1.46", "0.1.45"))
    for _ in range(2):
        assert "--kv-resident" not in strata("0.1.44").flags
        assert cli("status")["parked"][0]["args"] == ["--kv-resident", "49152"]
    back = strata("0.1.45")
    assert "--kv-resident 49152" in back.flags and "put back" in back["changes"][0]["why"]
    before = profile_bytes(home)
    assert not strata("0.1.45")["changed"] and profile_bytes(home) == before


def test_a_deletion_stays(streaming, strata, home):
    with editing(home) as config:
        set_flag(config, "--kv-resident", None)
    assert all("--kv-resident" not in strata(version).flags for version in ("0.1.45", "0.1.44", "0.1.45"))
    assert "--kv-resident 32768" in strata("0.1.45", "setup", "--yes", "--set", "memory.kv_streaming=on").flags


def test_an_update_turns_streaming_on_and_shows_why(strata):
    strata("0.1.44", "setup", "--yes", "--engine", "strata")
    assert re.search(r"\+ --kv-resident 32768\s+1.68 GiB of KV cache fits", strata("0.1.45", text=True).out)


def test_a_changed_request_beats_an_edit_and_a_changed_recommendation_does_not(streaming, strata, home):
    with editing(home) as config:
        set_flag(config, "--max-context", "200000")
        set_flag(config, "--kv-resident", "49152")
    assert "--max-context 200000" in strata("0.1.45", machine=WSL | {"gpus": linux(0, 16)["gpus"]}).flags
    result = strata("0.1.45", "setup", "--yes", "--context", "256K", "--set", "memory.kv_streaming=on")
    assert (
        result.flags.endswith("--max-context 262144 --kv int8 --kv-resident 49152") and "request_wins" in result.causes
    )


def test_a_tuned_config_gets_streaming_and_yarn(strata):
    adopted = adopt(strata, TUNED, "0.1.41")
    assert adopted["config"] == TUNED and "open_server" in adopted.causes
    assert not strata("0.1.41")["changed"]
    result = strata("0.1.45", "setup", "--update", "--context", "1M")
    wanted = (
        "--prefill 2048 --fork-only -1 x --max-context 1048576 --rope-scaling yarn --rope-scale 4 --kv int8 "
        "--kv-resident 32768 --spec 6"
    )
    assert result.flags.endswith(wanted) and result["config"] == TUNED | {"args": result["args"], "env": LOSSLESS}


def test_an_adopted_flag_that_is_deleted_stays_deleted(strata, home):
    adopt(strata, TUNED | {"args": [*TUNED["args"], "--kv-resident", "49152"]}, "0.1.45")
    with editing(home) as config:
        set_flag(config, "--kv-resident", None)
    assert strata("0.1.45")["args"] == TUNED["args"]


def test_flags_from_user_args_are_parked_too(strata):
    overlay = ["--kv-resident", "49152", "--pool-workers", "4", "--prefill-pipe", "1"]
    adopt(strata, TUNED | {"user_args": overlay}, "0.1.46")
    assert strata("0.1.44")["args"] == ["--pool-workers", "4", *TUNED["args"]]
    assert strata("0.1.46")["args"] == [*overlay, *TUNED["args"]]


@pytest.mark.parametrize(
    ("args", "written", "machine", "resident"),
    [
        (None, "no list", WSL, "49152"),
        ("32768", "no list", WSL, "49152"),
        ("32768", "32768", WSL, "49152"),
        ("40000", "49152", WSL, "40000"),  # changed in args after upstream's setup wrote it
        ("40000", None, WSL, "40000"),
        (None, "49152", WSL, "49152"),  # upstream's update stripped it
        (None, "49152", linux(128, 32), None),  # there only the user can have deleted it
    ],
)
def test_the_three_lists_are_resolved_as_upstream_does_and_then_stay(strata, args, written, machine, resident):
    def with_flag(value):
        return [*TUNED["args"], "--kv-resident", value] if value else TUNED["args"]

    config = TUNED | {"args": with_flag(args), "user_args": ["--kv-resident", "49152"]}
    if written != "no list":
        config["args_written"] = with_flag(written)
    results = [adopt(strata, config, "0.1.46", machine=machine), *(strata("0.1.46", machine=machine) for _ in range(3))]
    for result in results:
        assert re.findall(r"--kv-resident (\d+)", result.flags) == ([resident] if resident else [])
        assert not {"user_args", "args_written"} & set(result["config"])
    assert not results[-1]["changed"] and not results[-2]["changed"]


def test_a_config_file_is_sized_with_the_flags_that_the_engine_would_get(strata):
    lists = {"user_args": ["--kv-resident", "49152"], "args_written": [*TUNED["args"], "--kv-resident", "49152"]}
    Path("s.json").write_text(json.dumps(TUNED | lists))
    assert not strata("0.1.46", "validate", "s.json").pin("kv")


def test_flags_wait_for_an_update_whatever_the_recommendations_do(cli, home, monkeypatch):
    machine = linux(64, 24)
    before = cli("setup", "--yes", "--model", "qwen3-4b", machine=machine)
    monkeypatch.setitem(SEARCH.uses, "chat", SEARCH.uses["chat"].model_copy(update={"contexts": {12288: 1, 8192: 0.9}}))
    held = cli("setup", "--yes", machine=machine)
    assert not held["changed"] and held["args"] == before["args"]
    assert held["settings"]["model.context"]["value"] == 32768
    for change, words in ((linux(64, 16), []), (machine, ["--update"]), (machine, ["--set", "server.port=9000"])):
        assert "--ctx-size 12288" in cli("plan", *words, machine=change).flags
    with editing(home) as config:
        config["args"] += ["--swa-full"]
    assert "--ctx-size 12288" in cli("plan", machine=machine).flags


def test_a_new_model_brings_what_it_needs_to_an_adopted_config(strata):
    small, vision = linux(64, 24), {"model": "/s/old.gguf", "gpu": False, "max_tokens": 77}
    adopt(strata, TUNED | {"vision": vision}, "0.1.45", machine=small)
    result = strata("0.1.45", "setup", "--yes", "--model", "unsloth", machine=small)
    assert "--resident-budget-gib" in result["args"] and "--prefill 2048" in result.flags
    assert result["config"]["vision"] == vision | {"model": result["args"][result["args"].index("--native") + 1]}


def test_secrets_anywhere_in_a_config_are_masked(strata, cli):
    tools = {"x": {"args": ["--token", "tok999888"], "env": {"OPENAI_KEY": "sk-1111"}}}
    shown = (
        adopt(strata, TUNED | {"mcp_servers": tools, "api_key": "packs"}, "0.1.45").out + cli("status", text=True).out
    )
    assert "tok999888" not in shown and "sk-1111" not in shown and '"packs"' not in shown and "/packs/" in shown


def test_off_wsl_an_absent_flag_stays_absent(strata):
    adopt(strata, TUNED, "0.1.41", machine=linux(128, 24))
    assert strata("0.1.45", machine=linux(128, 24))["args"] == TUNED["args"]


def test_an_unknown_version_neither_gives_nor_takes(cli):
    for name, extra in (("with", ["--kv-resident", "40000"]), ("without", [])):
        Path("s.json").write_text(json.dumps(TUNED | {"args": TUNED["args"] + extra}))
        cli("adopt", "s.json", "--name", name, machine=WSL)
        result = cli("setup", "--update", "--name", name, machine=WSL)
        assert (result["engine"]["version"], result["args"]) == (None, TUNED["args"] + extra)
    cli("plan", "--name", "with", "--set", "memory.kv_resident=50000", machine=WSL, code=3)


def test_a_request_also_beats_user_args(strata):
    adopt(strata, TUNED | {"user_args": ["--max-context", "8192", "--pool-workers", "4"]}, "0.1.46")
    assert strata("0.1.46", "setup", "--yes", "--context", "64K").flags.count("--max-context 65536") == 1
    assert "--pool-workers 4" in strata("0.1.46").flags and "8192" not in strata("0.1.46")["args"]


@pytest.mark.parametrize(
    "saved", [lambda data: data, lambda data: b"\xef\xbb\xbf" + data.replace(b"\r", b"").replace(b"\n", b"\r\n")]
)
def test_published_configs_lose_nothing(strata, corpus, saved):
    for number, path in enumerate(sorted((corpus / "strata-configs").glob("*.json"))):
        original, name = json.loads(path.read_bytes()), ["--name", f"p{number}"]
        Path("s.json").write_bytes(saved(path.read_bytes()))
        if "user_args" in original:  # every flag in it is outranked by a later edit of args, or is in args already
            del original["user_args"], original["args_written"]
        machine = WINDOWS if "windows" in path.name else WSL if "wsl" in path.name else linux(128, 24, 24)
        assert list(strata("0.1.45", "adopt", "s.json", *name, machine=machine)["config"]) == list(original)
        strata("0.1.46", "setup", "--update", *name, machine=machine)
        stored = json.loads(Path(f"home/profiles/p{number}/engine.json").read_bytes())
        if "wsl" in path.name:
            set_flag(stored, "--kv-resident", None)
        if "STRATA_ROUTE_TAIL_SKIP" not in original.get("env", {}) and original.get("backend") != "hip":
            original["env"] = original.get("env", {}) | LOSSLESS
        assert stored == original | {"schema": 1}, path.name
        assert strata("0.1.46", "validate", "s.json", machine=None).check("config")["status"] == "passed"


def test_update_with_no_profile_points_at_configs(cli):
    Path("config/strata").mkdir(parents=True)
    Path("config/strata/settings.json").write_text(json.dumps({"installs": [str(Path("elsewhere").resolve())]}))
    Path("elsewhere").mkdir()
    Path("elsewhere/strata-iq3_s.json").write_text(json.dumps(TUNED))
    Path("elsewhere/strata-iq3_s.shared-settings.json").write_text("{}")
    said = cli("setup", "--update", code=2).said
    assert "strata-iq3_s.json" in said and "shared-settings" not in said


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("-fa", "-fa on"),
        ("--draft-max 8", "--spec-draft-n-max 8"),
        ("--no-mmap", "--load-mode none"),
        ("--mlock", "--load-mode mmap+mlock"),
        ("--no-mmap --mlock", "--load-mode mlock"),
        ("--log-colors", "--log-colors on"),
        ("--verbose-prompt", ""),
        ("--lora-scaled C:/a.gguf 0.5 --lora-scaled b 1", "--lora-scaled C:/a.gguf:0.5 --lora-scaled b:1"),
    ],
)
def test_llama_migrations_go_both_ways(cli, old, new):
    Path("run.txt").write_text(f"/opt/llama-server -m /m.gguf {old} --top_k 5 --port 1")
    cli("adopt", "run.txt", "--set", "engine.version=6191", machine=linux())
    for version, wanted in (("1.0.0", new), ("6191", old)):
        result = cli("setup", "--update", "--set", f"engine.version={version}", machine=linux())
        guard = "--cors-origins localhost" if version == "1.0.0" else ""
        assert result["args"] == f"-m /m.gguf {wanted} --top_k 5 --port 1 {guard}".split()


def test_freetoken_is_adopted_and_migrated(cli):
    Path("ft.sh").write_text(
        "FREETOKEN_X=1 /v/bin/ft serve --model=openai/gpt-oss-20b \\\n --moe-backend hybrid --nvfp4-backend flashinfer"
    )
    assert cli("adopt", "ft.sh", "--set", "engine.version=0.1.2", machine=WSL)["env"] == {"FREETOKEN_X": "1"}
    flags = cli("setup", "--update", "--set", "engine.version=0.2.1", machine=WSL).flags
    assert flags == "--model=openai/gpt-oss-20b --moe-strategy hybrid --quant-backend moe.nvfp4=b12x"


def test_short_and_long_spellings_are_one_flag(cli, home):
    cli("setup", "--yes", machine=linux())
    with editing(home) as config:
        config["args"] += ["-c", "1024"]
    flags = cli("setup", "--yes", "--context", "2K", machine=linux()).flags
    assert flags.endswith("-c 2048") and "--ctx-size" not in flags


def test_rollback_keeps_edits_and_skips_the_version(cli, home):
    cli("setup", "--yes", "--set", "engine.version=7880", machine=linux())
    (home / "profiles/default/pinwright.toml").write_text("# any version\n")
    cli("setup", "--yes", machine=linux())
    before = profile_bytes(home)["engine.json"]
    assert cli("setup", "--update", machine=linux())["engine"]["version"] == "12774"
    with editing(home) as config:
        config["args"] += ["--top-k", "3"]
    assert cli("status")["hand_edits"][0]["after"] == "--top-k 3"
    kept = re.search(r"kept as (.*?\.json)", cli("rollback").said)[1]
    assert profile_bytes(home)["engine.json"] == before and "--top-k" in Path(kept).read_text()
    assert cli("plan", "--update", machine=linux())["engine"]["version"] == "12359"
    assert cli("plan", "--set", "engine.version=12774", machine=linux())["engine"]["version"] == "12774"
    assert cli("rollback", code=1).causes == ["no_history"]


def test_history_is_bounded_and_another_engine_can_be_undone(cli):
    for port in range(2000, 2008):
        cli("setup", "--yes", "--set", f"server.port={port}", "--model", "qwen3-4b", machine=WSL)
    assert cli("setup", "--yes", "--engine", "strata", machine=WSL)["config"]["port"] == 2007
    assert len(cli("status")["history"]) == 5 and cli("rollback")["model"] == "qwen3-4b"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("engine.json", '{\n"exe": "x",\n"args": [,]}', "line 3"),
        ("engine.json", '{"exe": "x",\n"args": "-c 1"}', "line 2"),
        ("record.json", "{\n\n!", "line 3"),
        ("record.json", '{"schema": 5}', "schema 5"),
        ("engine.json", '{"schema": 2}', "schema 2"),
        ("pinwright.toml", "schema = 2", "schema 2"),
    ],
)
def test_a_damaged_or_newer_file_is_reported_and_the_other_profiles_go_on(cli, home, name, text, words):
    for profile in ("default", "other"):
        cli("setup", "--yes", "--name", profile, "--set", "engine.version=7880", machine=linux())
    (home / "profiles/default" / name).write_text(text)
    before = profile_bytes(home)
    result = cli("setup", "--update", "--set", "engine.version=9222", machine=linux(), code=2)
    assert words in result.said and name in result.said and profile_bytes(home) == before
    assert [profile["changed"] for profile in result["profiles"]] == [False, True]


def test_a_profile_stored_in_schema_1_still_opens(cli, strata, home):
    shutil.copytree(TESTS / "stored/format-1/snapshot", home / "profiles/default")
    status = cli("status")
    assert (status["parked"][0]["args"], len(status["history"])) == (["--kv-resident", "49152"], 1)
    assert "--max-context 262144 --kv int8 --kv-resident 49152" in strata("0.1.45").flags
    assert cli("rollback")["engine"]["version"] == "0.1.44"


def test_a_profile_that_never_ran_is_refused_where_it_cannot_fit(cli):
    cli("setup", "--yes", "--model", "qwen3-32b", "--context", "4K", machine=linux())
    assert cli("setup", "--yes", machine=linux(8), code=3).causes[0] == "host_ram_exhausted"


def test_an_open_host_is_refused_only_where_it_would_have_no_key(cli):
    request = ["plan", "--set", "server.host=0.0.0.0"]
    assert "open_server" not in cli(*request, machine=linux()).causes
    assert cli(*request, "--set=server.allowed_origins=*", machine=linux(), code=2).causes == ["open_server"]
    cli(*request, "--set", "server.allow_unauthenticated=true", machine=linux())
    assert "hunter22" not in cli(*request, "--set", "server.api_key=hunter22", machine=linux()).out


def test_of_flags_that_exclude_each_other_a_request_beats_an_edit_and_an_edit_a_recommendation(cli, home):
    machine = linux(64, 12)
    assert "--n-cpu-moe" in cli("setup", "--yes", "--model", "qwen3-30b-a3b", machine=machine)["args"]
    with editing(home) as config:
        config["args"] += ["--cpu-moe"]
    assert {"--cpu-moe", "--n-cpu-moe"} & set(cli("setup", "--update", machine=machine)["args"]) == {"--cpu-moe"}
    result = cli("setup", "--yes", "--set", "memory.cpu_layers=40", machine=machine)
    assert "--n-cpu-moe 40" in result.flags and "--cpu-moe" not in result["args"] and "request_wins" in result.causes


def test_adopt_heeds_the_engine_that_is_named(cli):
    Path("run.sh").write_text("llama-server -m /m.gguf")
    assert cli("adopt", "run.sh", "--engine", "freetoken", machine=WSL, code=2).causes == ["unknown_engine"]


def test_an_adopted_build_that_cannot_be_fetched_gives_way_to_the_newest(cli):
    Path("run.sh").write_text("/opt/llama-server -m /m.gguf")
    cli("adopt", "run.sh", "--set", "engine.version=7001", machine=linux())
    moved = cli("setup", "--yes", "--set", "engine.path=auto", "--set", "engine.version=auto", machine=linux())
    assert int(moved["engine"]["version"]) > 9000 and moved["engine"]["source"] != "local"


def test_an_adopted_binary_stays_through_a_change_of_version_and_the_update_after_it(cli):
    Path("run.sh").write_text("/opt/llama-server -m /m.gguf")
    adopted = cli("adopt", "run.sh", "--set", "engine.version=9222", machine=linux())["config"]["exe"]
    cli("setup", "--update", "--set", "engine.version=11669", machine=linux())
    assert cli("setup", "--update", machine=linux())["config"]["exe"] == adopted
