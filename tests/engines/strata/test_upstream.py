"""Strata on its three layouts, against the fake for upstream, on a machine that says that it is WSL."""

import json
import os
import shutil
from pathlib import Path

import pytest

from fakes import installs
from fakes.strata import upstream as strata
from support import WSL, editing, faked, free_port, http, posix, profile_bytes, run, set_flag, started

pytestmark = posix
CONSENT = ["--set", "engine.run_upstream_setup=true"]


def on_wsl(*words, code=0, text=False, **variables):
    return run(*words, env=faked(WSL, {}, **variables), code=code, text=text)


def fresh(root, *more, **options):
    return on_wsl("setup", "--yes", "--engine", "strata", "--set", f"engine.path={root}", *more, **options)


def test_the_edited_flag_survives_upstreams_move(home):
    root, port = strata.checkout("s/Strata", "0.1.41"), free_port()
    on_wsl("adopt", root / "strata-iq3_s.json", "--set", f"server.port={port}")
    assert on_wsl("validate")["verdict"] == "passed"  # its /health names no service
    strata.publish("s/upstream", "0.1.45")
    updated = on_wsl("setup", "--update", *CONSENT)
    assert updated["engine"]["version"] == "0.1.45" and "--kv-resident 32768" in updated.flags
    assert updated["env"] == {"STRATA_ROUTE_TAIL_SKIP": "0"} and not on_wsl("setup", "--update")["changed"]
    with editing(home) as config:
        set_flag(config, "--kv-resident", "49152")
        set_flag(config, "--expert-profile", "data/my-profile.bin")
        config["strict_model"] = True
    shutil.copy(home / "profiles/default/engine.json", root / "strata-iq3_s.json")

    strata.publish("s/upstream", "0.2.16")
    strata.git(root, "pull")
    strata.upstream_setup(root, "--update")
    assert "--kv-resident" not in (root / "terminal/strata-iq3_s.json").read_text()
    for command in ("start", "validate"):
        refused = on_wsl(command, code=1)
        assert refused.causes[0] == "engine_moved" and "pinwright setup --update" in refused.said
    followed = on_wsl("setup", "--update")
    moved = {change["item"] for change in followed["changes"] if change["why"] == "its file has moved"}
    assert moved == {"exe", "log", "lib_dirs", "--expert-profile"} and followed["engine"]["version"] == "0.1.62"
    assert f"{root}/terminal/data/my-profile.bin" in followed["args"] and "--kv-resident 49152" in followed.flags
    assert on_wsl("validate")["verdict"] == "passed"
    with started(home, port, env=faked(WSL, {})):
        assert http(port, "/v1/status")["engine"] == "0.1.62"


@pytest.mark.parametrize("detached", [False, True])
def test_it_updates_across_the_move_and_beyond(home, detached):
    root = strata.checkout("s/Strata", detached=detached)
    fresh(root, *CONSENT)
    for product, engine in (("0.2.16", "0.1.62"), ("0.2.23", "0.1.69")):
        strata.publish("s/upstream", product)
        result = on_wsl("setup", "--update")
        assert (result["engine"]["version"], result["config"]["exe"]) == (engine, f"{root}/terminal/engine/strata")
        assert ("STRATA_ROUTE_TAIL_SKIP" in result["env"]) == (product == "0.2.16") and "--kv-resident" in result[
            "args"
        ]
    assert len(list(home.glob("backups/*/strata-iq3_s.json"))) == 2


def test_an_engine_step_that_fails_is_a_failure_though_upstream_exits_0(home):
    fresh(strata.checkout("s/Strata"))
    strata.publish("s/upstream", "0.2.16")
    failed = on_wsl("setup", "--update", *CONSENT, FAKE_ENGINE_STEP="fail", code=1)
    assert failed.causes[0] == "install_failed" and "the one installed is 0.1.45" in failed.said
    assert on_wsl("setup", "--update")["verdict"] == "passed"


def test_upstream_runs_only_with_consent(home):
    root = strata.checkout("s/Strata", "0.1.41")
    refused = fresh(root, "--set", "engine.version=0.1.45", code=3)
    assert "update.sh" in refused.said and "sudo" in refused.said and refused.check("pins")["status"] == "passed"
    new = ["setup", "--yes", "--engine", "strata", "--name", "new", "--model", "coder", "--set", "engine.gpus=0"]
    said = on_wsl(*new, "--set", "engine.version=0.1.45", code=3).said
    assert (
        "git clone" in said and "--branch" not in said and "--family coder --model IQ1_M" in said and "--gpu 0" in said
    )
    assert "needs git" in on_wsl(*new, *CONSENT, PATH="/nowhere", code=3).said


def test_prepared_means_upstreams_marks_and_images_fetch_their_files(home):
    root = strata.checkout("s/Strata", "0.2.23")
    next(Path("s/Strata-data/models").glob("*/*.done")).unlink()
    assert ".gguf.done" in fresh(root, code=3).said
    made = fresh(root / "terminal", *CONSENT)
    assert made["verdict"] == "passed" and not Path("s/Strata-data/mtp").exists() and not made.pin("kv-draft")
    assert os.path.exists(on_wsl("setup", "--yes", "--set", "model.images=on")["config"]["vision"]["mmproj"])


def test_the_flag_follows_an_engine_that_goes_down_and_up(home):
    root = strata.checkout("s/Strata")
    fresh(root, "--set", "server.api_key=open-sesame")
    with editing(home) as config:
        set_flag(config, "--kv-resident", "49152")
    installs.script(root / "engine/strata", "#!/bin/sh\n# engine=0.1.44\necho strata 0.1.44\n")
    assert "setup --update" in on_wsl("start", code=3).said
    assert "--kv-resident" not in on_wsl("setup", "--update").flags
    strata.upstream_setup(root, "--update")
    assert "--kv-resident 49152" in on_wsl("setup", "--update").flags


@pytest.mark.parametrize(
    ("behaviour", "code", "verdict"),
    [
        ("no-streaming", 1, "failed"),
        ("partly-pinned", 0, "degraded"),
        ("windows", 0, "passed"),
        ("short-of-vram", 0, "degraded"),
        ("no-room-for-drafter", 0, "degraded"),
        ("saved-tuning", 0, "passed"),
    ],
)
def test_its_log_is_read(behaviour, code, verdict):
    result = fresh(strata.checkout("s/Strata"), "--set", f"extra.env.FAKE_BEHAVIOUR={behaviour}", code=code)
    assert result.check("engine-decode")["status"] == verdict


def test_a_packaged_install_updates_from_the_feed_and_rolls_back(home, packaged, feed):
    port = free_port()
    assert str(packaged) in on_wsl("setup", "--update", code=2).said
    on_wsl("adopt", packaged, "--set", f"server.port={port}")
    feed.publish()
    assert "--kv-resident 32768" in on_wsl("setup", "--update").flags
    with editing(home) as config:
        set_flag(config, "--kv-resident", "49152")
    before = profile_bytes(home)["engine.json"]
    too_new = feed.package("0.1.80", min_runtime="0.1.75")
    feed.publish(feed.package("0.1.69", "cuda12"), feed.package("0.1.69"), too_new, sequence=6)
    result = on_wsl("setup", "--update")
    folder = home / "engines/strata/0.1.69-linux-x86_64-cuda-cuda13"
    assert (result["config"]["exe"], result["config"]["lib_dirs"]) == (
        f"{folder}/strata",
        [str(folder), f"{folder}/lib"],
    )
    assert "--kv-resident 49152" in result.flags and on_wsl("validate")["verdict"] == "passed"
    assert not on_wsl("setup", "--update")["changed"]
    with started(home, port, env=faked(WSL, {})):
        assert http(port, "/v1/status")["engine"] == "0.1.69"
    (folder / "lib/libcublas.so").unlink()
    assert on_wsl("start", code=1).causes == ["not_installed"] and on_wsl("setup", "--yes")["verdict"] == "passed"
    assert on_wsl("rollback")["engine"]["version"] == "0.1.62" and profile_bytes(home)["engine.json"] == before
    assert on_wsl("validate")["verdict"] == "passed" and not on_wsl("setup", "--update")["changed"]


def test_upstreams_pin_is_obeyed(packaged, feed):
    state = {"engine": {"pinned": "0.1.52-linux-x86_64-cuda-cuda13", "previous": "0.1.62-linux-x86_64-cuda-cuda13"}}
    installs.script(Path("share/strata/components/.updates/state.json"), json.dumps(state))
    feed.publish(feed.package("0.1.69"))
    assert on_wsl("adopt", packaged)["engine"]["version"] == "0.1.52"
    result = on_wsl("setup", "--update")
    assert result["engine"]["version"] == "0.1.52" and "engine_pinned" in result.causes


@pytest.mark.parametrize(
    "fault", ["signature", "stranger", "expired", "replayed", "channel", "hash", "manifest", "file"]
)
def test_a_feed_that_is_not_sound_installs_nothing(home, packaged, feed, fault, monkeypatch):
    on_wsl("adopt", packaged)
    feed.publish()
    on_wsl("setup", "--update")
    before, package = (
        profile_bytes(home),
        feed.package("0.1.69", spoil=fault, **({"sha256": "0" * 64} if fault == "hash" else {})),
    )
    fields = {
        "expired": {"expires_at": "2020-01-01T00:00:00Z"},
        "replayed": {"sequence": 4},
        "channel": {"channel": "beta"},
    }
    feed.publish(package, **fields.get(fault, {}))
    if fault == "signature":
        Path("feed/strata-feed.json").write_text(Path("feed/strata-feed.json").read_text() + " ")
    if fault == "stranger":
        monkeypatch.delenv("STRATA_UPDATE_TRUSTED_KEYS")
    cause = "damaged_download" if fault in ("hash", "manifest", "file") else "feed_refused"
    assert on_wsl("setup", "--update", code=1).causes[0] == cause
    assert profile_bytes(home) == before and not list(home.glob("engines/strata/*"))


def test_a_model_that_upstream_finds_elsewhere_is_used_there(home):
    strata.checkout("first/Strata")
    root = strata.publish("second/upstream", "0.1.45").with_name("Strata")
    strata.git(root.parent, "clone", "upstream", "Strata")
    remembered = fresh(root, *CONSENT, "--model", "qwen:IQ3_S")
    named = fresh(root, *CONSENT, "--model", "qwen:IQ3_S", "--name", "named", "--set", "engine.data_dir=empty")
    for result in (remembered, named):
        assert result["verdict"] == "passed" and f"--pack {Path('first/Strata-data').resolve()}" in result.flags
    assert not Path("empty").exists() and not on_wsl("setup", "--update")["changed"]


def test_an_update_reaches_the_engine_where_upstream_has_no_config(home):
    root = strata.checkout("s/Strata", "0.1.41")
    fresh(root)
    (root / "strata-iq3_s.json").unlink()
    strata.publish("s/upstream", "0.1.45")
    assert on_wsl("setup", "--update", *CONSENT)["engine"]["version"] == "0.1.45"


def test_an_engine_that_would_read_none_as_no_limit_gets_1():
    limited = ["--set", "memory.pin_limit_gib=3", "--context", "32K", "--set", "extra.env.FAKE_BEHAVIOUR=small-pool"]
    assert fresh(strata.checkout("s/Strata"), *limited)["env"]["STRATA_ARENA_PIN_GIB"] == "1"
