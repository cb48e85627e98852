"""The keys for everyday changes, and the ways to add to a request and to take from it."""

from pathlib import Path

import pytest

import generated
from pinwright.request.parser import read_request
from support import WSL, linux

MACHINE = linux(64, 24)


def sets(*pairs):
    return [f"--set={pair}" for pair in pairs]


@pytest.mark.parametrize(
    ("setting", "flag"),
    [
        ("sampling.temperature=0", "--temp 0.0"),
        ("sampling.top_p=0.5", "--top-p 0.5"),
        ("sampling.top_k=7", "--top-k 7"),
        ("Sampling.Min-P=0.1", "--min-p 0.1"),
        ("model.reasoning=false", "--reasoning off"),
        ("server.idle_minutes=10", "--sleep-idle-seconds 600"),
    ],
)
def test_a_setting_becomes_its_flag_and_unset_takes_it_back(cli, setting, flag):
    before = cli("setup", "--yes", "--model", "qwen3.5-9b", machine=MACHINE).flags
    changed = cli("setup", "--yes", *sets(setting), machine=MACHINE)
    assert flag in changed.flags and changed["args"].count(flag.split()[0]) == 1
    assert flag in cli("setup", "--update", machine=MACHINE).flags
    after = cli("setup", "--yes", "--unset", setting.partition("=")[0], machine=MACHINE)
    assert sorted(after["args"]) == sorted(before.split())


def test_another_engine_takes_a_setting_in_its_own_way_or_refuses_it_by_name(cli):
    given = sets("sampling.temperature=0.3", "server.idle_minutes=2")
    config = cli("plan", "--engine", "strata", *given, machine=WSL)["config"]
    assert (config["sampling"], config["idle_unload_s"]) == ({"temperature": 0.3}, 120)
    refused = cli("plan", "--engine", "freetoken", *given, machine=MACHINE, code=3)
    assert "sampling.temperature is not a setting of freetoken" in refused.said
    too_old = sets("engine.version=7880", "model.reasoning=off")
    assert "model.reasoning" in cli("plan", *too_old, machine=MACHINE, code=3).said


def test_plus_equals_adds_once_and_only_to_a_list(cli):
    cli("setup", "--yes", *sets("extra.args=--metrics"), machine=MACHINE)
    added = cli("setup", "--yes", *sets("extra.args+=--seed 1"), machine=MACHINE)
    assert added["settings"]["extra.args"]["value"] == ["--metrics", "--seed", "1"]
    assert not cli("setup", "--yes", *sets("extra.args+=--seed 1"), machine=MACHINE)["changed"]
    assert "not a list" in cli("plan", *sets("model.context+=1"), code=2).said


def test_a_relative_path_in_a_flag_counts_from_where_it_was_typed(cli):
    adapter = generated.write_lora("a.gguf")
    planned = cli("plan", *sets("extra.args=--lora-scaled a.gguf:0.5 --alias a.gguf"), machine=MACHINE)
    assert f"--lora-scaled {adapter}:0.5" in planned.flags and "--alias a.gguf" in planned.flags


def test_an_engines_flag_as_a_key_points_to_extra_args(cli):
    assert "extra.args+=--mirostat-lr VALUE" in cli("plan", *sets("sampling.mirostat_lr=0.2"), code=2).said


def test_all_of_a_files_mistakes_come_at_once(cli):
    Path("r.toml").write_text('model = { id = "qwen9", contxt = 1 }\nserver.port = 0\nmemory.kv_type = "q9"')
    result = cli("validate", "--from", "r.toml", machine=MACHINE, code=2)
    assert all(words in result.said for words in ("contxt", "server.port", "qwen9", "not q9"))


@pytest.mark.parametrize(("theirs", "ours"), [("ps", "status"), ("rm", "remove"), ("run", "chat"), ("pull", "setup")])
def test_another_tools_command_is_answered_with_ours(cli, theirs, ours):
    assert f"pinwright {ours}" in cli(theirs, code=2).said


def test_adding_a_flag_again_outranks_a_later_value(cli):
    for seed in (1, 2, 1):
        assert f"--seed {seed}" in cli("setup", "--yes", *sets(f"extra.args+=--seed {seed}"), machine=MACHINE).flags


def test_a_variable_drops_no_saved_setting_and_another_model_drops_its_quant(cli):
    cli("setup", "--yes", "--model", "qwen3.5-9b", *sets("model.quant=Q4_K_M"), machine=MACHINE)
    cli("setup", "--yes", machine=MACHINE, env={"PINWRIGHT_ENGINE__NAME": "strata"}, code=2)
    cli("setup", "--yes", machine=MACHINE, env={"PINWRIGHT_MODEL__ID": "qwen3.5-4b"})
    assert cli("setup", "--yes", machine=MACHINE)["model"]["quant"] == "Q4_K_M"
    assert cli("setup", "--yes", "--model", "qwen3.5-4b", machine=MACHINE)["model"]["quant"] == "Q6_K"


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ('--chat-template-kwargs {"enable_thinking":false}', ["--chat-template-kwargs", '{"enable_thinking":false}']),
        ('--a {"b": "c \\" d", "e": [1, 2]} --f', ["--a", '{"b": "c \\" d", "e": [1, 2]}', "--f"]),
        ('--a=\'{"b": 1}\' --c={"d": 2}', ['--a={"b": 1}', '--c={"d": 2}']),
        (r'--a "{\"b\": \"c\" }"', ["--a", '{"b": "c" }']),
        (r"-ot blk\.1\.ffn=CPU -ot [0-9]\.x=CPU", ["-ot", r"blk\.1\.ffn=CPU", "-ot", r"[0-9]\.x=CPU"]),
        (
            r'--a C:\new\x --b "\\nas\My Models\" --c "d"',
            ["--a", r"C:\new\x", "--b", "\\\\nas\\My Models\\", "--c", "d"],
        ),
        ("--a it's --b '' --c k=str:'d e' root::=\"x\"", ["--a", "it's", "--b", "", "--c", "k=str:d e", 'root::="x"']),
    ],
)
def test_a_flags_value_is_kept_as_typed(typed, words):
    assert read_request([("extra.args+", typed)]).added["extra.args"] == words


def test_json_reaches_the_config_as_typed_and_a_broken_quote_or_list_is_refused(cli):
    planned = cli(
        "plan", *sets('extra.args+=--chat-template-kwargs {"a":false}', "extra.env.GGML_X=[1]"), machine=MACHINE
    )
    assert planned["args"][-1] == '{"a":false}' and planned["env"]["GGML_X"] == "[1]"
    for typed in ('--alias "a b', r'["-ot", "blk\.1=CPU"]'):
        assert cli("plan", *sets(f"extra.args={typed}"), machine=MACHINE, code=2).causes == ["bad_value"]


def test_plus_equals_adds_to_the_saved_list_and_never_saves_a_variable(cli):
    cli("setup", "--yes", *sets("extra.args=--metrics"), machine=MACHINE)
    cli("setup", "--yes", *sets("extra.args+=--seed 1"), machine=MACHINE, env={"PINWRIGHT_EXTRA__ARGS": "--top-k 3"})
    assert cli("plan", machine=MACHINE)["settings"]["extra.args"]["value"] == ["--metrics", "--seed", "1"]


def test_plus_equals_wins_over_another_spelling_of_its_flag(cli):
    for words in ("-b 512", "--batch-size 1024", "-b 512"):
        made = cli("setup", "--yes", *sets(f"extra.args+={words}"), machine=MACHINE)
    assert "-b 512" in made.flags and "--batch-size 1024" not in made.flags
