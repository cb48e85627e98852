"""Whatever the user has edited, on any engine, a second update changes nothing and the edits are still there."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pinwright.config.flags import Flags, flags_of
from pinwright.tables import shipped
from support import WSL, editing, linux, profile_bytes

ENGINES = {
    "llama.cpp": (
        ["--model", "qwen3-30b-a3b"],
        ["9222", "11669", "12359"],
        {
            "--ctx-size": ["4096", "16384"],
            "--n-cpu-moe": ["44", "48"],
            "--ubatch-size": ["256", "1024"],
            "--cache-type-k": ["q8_0", "q4_0"],
            "--parallel": ["2"],
            "--moe-cache-mib": ["0", "512"],
            "--cors-origins": ["http://localhost:3000"],
            "--top-k": ["7"],
        },
    ),
    "strata": (
        [],
        ["0.1.44", "0.1.46", "0.1.69"],
        {
            "--kv-resident": ["32768", "49152"],
            "--max-context": ["32768", "524288"],
            "--kv": ["fp16", "q4_0"],
            "--prefill": ["2048"],
            "--batch": ["2"],
            "--resident-budget-gib": ["30"],
        },
    ),
    "freetoken": (
        ["--model", "openai/gpt-oss-20b"],
        ["0.1.3", "0.2.1"],
        {"--kv-reserve-tokens": ["8192", "16384"], "--moe-cpu-layers": ["4"], "--memory-ratio": ["0.8"]},
    ),
}


def edits_of(engine):
    """Each flag's new value, or None to delete it."""
    return st.fixed_dictionaries(
        {}, optional={flag: st.sampled_from([None, *values]) for flag, values in ENGINES[engine][2].items()}
    )


def edited(words, edits, template):
    added = [word for flag, value in edits.items() if value for word in (flag, value)]
    return Flags.parse(words, template).without(edits).overlaid(Flags.parse(added, template)).words


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=settings.default.max_examples // 6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_second_update_changes_nothing(cli, home, engine, data):
    shutil.rmtree(home, ignore_errors=True)
    request, versions, _ = ENGINES[engine]
    template = shipped.load(shipped.folder_of(engine))
    machine = data.draw(st.sampled_from([WSL, linux(128, 16, cpu={"cores": 4})]))
    first, second = (f"--set=engine.version={data.draw(st.sampled_from(versions))}" for _ in range(2))
    cli("setup", "--yes", "--engine", engine, *request, first, machine=machine)
    with editing(home) as config:
        planned = Flags.parse(config["args"], template)
        config["args"] = edited(config["args"], edits := data.draw(edits_of(engine)), template)
        # Typing the value that was there already is no edit.
        edits = {flag: value for flag, value in edits.items() if planned.get(flag) != value}
        if engine == "strata" and data.draw(st.booleans()):
            config["user_args"] = edited([], overlay := data.draw(edits_of(engine)), template)
            edits |= {flag: value for flag, value in overlay.items() if value}
    if data.draw(st.booleans()):
        Path("config.json").write_text(json.dumps(config))
        shutil.rmtree(home)
        cli("adopt", "config.json", "--engine", engine, first, machine=machine)
    if cli("setup", "--update", second, machine=machine, code=None).code:
        return  # the edits do not fit this machine
    before, again = profile_bytes(home), cli("setup", "--update", machine=machine)
    assert not again["changed"] and profile_bytes(home) == before, again["changes"]
    parked = [word for entry in cli("status", machine=machine)["parked"] for word in entry["args"]]
    flags = flags_of(again["config"], template).overlaid(Flags.parse(parked, template))
    generated = Flags.parse(json.loads(before["record.json"])["state"]["generated"].get("args", []), template)
    kept = {flag: value for flag, value in edits.items() if value and flag not in generated}
    assert {flag: flags.get(flag) for flag in kept} == kept
    assert flags.get("--kv-resident") == "49152" or edits.get("--kv-resident") != "49152"
