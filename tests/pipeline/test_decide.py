"""What the checks add up to, what that makes the exit code, and what is then committed."""

import json
from pathlib import Path

import pytest

import generated
from fakes import installs
from support import GIB, faked, gpu, linux, posix, profile_bytes, run

pytestmark = posix
ON_GPU = faked(linux(64, 24), {})


def request(behaviour, architecture="qwen3"):
    engine = installs.llama(behaviour or "sound", behaviour=behaviour)
    return ["--model", generated.write_gguf("m.gguf", architecture), "--set", f"engine.path={engine}"]


def test_ci_commits_no_degraded_result_and_exits_1(home):
    result = run("setup", "--yes", "--ci", *request("no-gpu"), env=ON_GPU, code=1)
    assert (result["verdict"], result["changed"], profile_bytes(home)) == ("degraded", False, {})
    result = run("setup", "--yes", *request("no-gpu"), env=ON_GPU)
    assert (result["verdict"], result["changed"]) == ("degraded", True)
    assert run("validate", env=ON_GPU)["verdict"] == run("status", env=ON_GPU)["verdict"] == "degraded"
    run("validate", "--ci", "--junit", "r.xml", env=ON_GPU, code=1)
    assert 'failures="1"' in Path("r.xml").read_text()


@pytest.mark.parametrize(("behaviour", "verdict"), [("pinned", "passed"), ("unpinned", "degraded")])
def test_a_silent_pin_fallback_is_reported(behaviour, verdict):
    result = run("setup", "--yes", *request(behaviour, "qwen3moe"), "--set", "memory.cpu_layers=1", env=ON_GPU)
    assert result.pin("experts") and result["verdict"] == verdict
    assert ("silent_pin_fallback" in result.causes) == (verdict == "degraded")


@pytest.mark.slow
def test_an_edit_made_after_a_crash_outlives_the_recovery(cli, home):
    Path("m.json").write_text(json.dumps(linux()))
    cli("setup", "--yes", "--machine", "m.json", "--context", "1K")
    config, old = home / "profiles/default/engine.json", profile_bytes(home)
    for step in range(1, 99):
        run("setup", "--yes", "--machine", "m.json", "--context", "2K", env=faked(FAULT=f"kill {step}"), code=-9)
        if config.read_bytes() != old["engine.json"]:
            break
        cli("status")
    assert (home / ".pinwright-journal/index.json").exists()
    config.write_text(mine := config.read_text().replace('"2048"', '"3072"'))
    cli("status")
    assert profile_bytes(home) == old | {"engine.json": mine.encode()}


def test_a_gpu_that_is_partly_in_use_gets_the_request_that_fits_what_is_free():
    shared = faked(linux(64) | {"gpus": [gpu(24) | {"vram_free_gib": 0.5}]}, {})
    refused = run("setup", "--yes", *request("pinned"), env=shared, code=1)
    assert refused.causes[:2] == ["busy", "nearest_request"] and "memory.vram_limit_gib" in refused["nearest"]
    nearest = [f"--set={key}={value}" for key, value in refused["nearest"].items()]
    assert run("setup", "--yes", *request("pinned"), *nearest, env=shared)["memory"]["vram_bytes"] <= GIB / 2


def test_validate_takes_a_profiles_name_as_the_other_commands_do():
    for name in ("one", "two"):
        run("setup", "--yes", "--name", name, *request(""), "--set=engine.backend=cpu")
    result = run("validate", "two")
    assert (result["name"], result["verdict"]) == ("two", "passed")


def test_a_gpu_that_the_engine_does_not_see_is_no_fault_of_the_flags():
    result = run("setup", "--yes", *request("no-device"), env=ON_GPU, code=1)
    assert result.causes[0] == "no_usable_gpu" and "CUDA_VISIBLE_DEVICES" in result.said
    typed = run("setup", "--yes", *request("no-device"), "--set=extra.args=--device CUDA7", env=ON_GPU, code=1)
    assert typed.causes[0] == "bad_flag"
