"""The whole way from a request to the bridge and back, on a fake driver capped like machines in the field."""

import json
from pathlib import Path

import pytest

from fakes import installs
from fakes.strata.upstream import checkout
from support import GIB, WSL, faked, linux, posix, run

STRATA = ["--engine", "strata", "--set", "engine.version=0.1.45"]
UNMEASURED = WSL | {"pin_ceiling_gib": {}}
pytestmark = posix  # Windows charges the fake's untouched mappings to its commit limit


def freetoken(gib):
    """A checkpoint of 40 layers with about this much in its banks."""
    Path("m").mkdir()
    config = {
        "num_hidden_layers": 40,
        "num_experts": round(gib * GIB / 40 / (6 * 2048 * 512)),
        "hidden_size": 2048,
        "moe_intermediate_size": 512,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
    }
    Path("m/config.json").write_text(json.dumps(config))
    return ["--engine", "freetoken", "--model", "m", "--set", f"engine.path={installs.freetoken('env')}"]


def strata(*more):
    return [*STRATA, "--set", f"engine.path={checkout('s/Strata')}", *more]


def test_a_refused_required_pin_fails_with_the_bank_and_the_remedy_for_the_platform():
    request, driver = ["validate", *freetoken(17)], {"pool": 10 * GIB}
    on_linux = run(*request, env=faked(linux(64, 24, memlock_gib=8), driver), code=1)
    assert "bank 36 of 40 (292.00 MiB, 306184192 bytes)" in on_linux.said
    assert "9.98 GiB pinned so far" in on_linux.said and on_linux.causes[0] == "host_ram_exhausted"
    assert all(
        words in on_linux.said
        for words in ("RLIMIT_MEMLOCK is 8.00 GiB", "ulimit -l", "/etc/security/limits.d/", "ssh -O exit")
    )
    on_wsl = run(*request, env=faked(linux(30, 24, wsl=2, host_ram_gib=40), driver), code=1)
    assert (
        on_wsl.causes[0] == "windows_pin_budget" and "--moe-cpu-layers" in on_wsl.said and "ulimit" not in on_wsl.said
    )


def test_a_refused_optional_pin_is_degraded_with_its_share():
    result = run("validate", *STRATA, env=faked(UNMEASURED, {"pool": 25 * GIB, "stays_spent": True}))
    assert result["verdict"] == "degraded" and "% of the planned bytes were pinned" in result.check("pins")["detail"]


def test_our_floor_is_busy_and_stores_no_ceiling(home):
    result = run(
        "setup", "--yes", *freetoken(17), env=faked(linux(64, 24), {"free_ram": 12 * GIB}, CUDA_HOME="env"), code=1
    )
    assert (
        result.causes[0] == "busy"
        and "the driver refused nothing" in result.said
        and not (home / "ceilings.json").exists()
    )
    assert run("validate", *STRATA, env=faked(linux(128, 24, ram_available_gib=20), {}), code=1).causes[0] == "busy"


def test_a_killed_child_says_how_far_it_got():
    result = run("validate", *STRATA, env=faked(linux(128, 24), {"die_at": 20 * GIB}), code=1)
    assert (
        "signal 9" in result.check("pins")["detail"]
        and "GiB pinned so far" in result.said
        and result.causes[0] == "host_ram_exhausted"
    )


def test_without_a_driver_or_kernels_checks_are_skipped_with_the_reason():
    hidden = faked(linux(128, gpus=[{"vram_gib": 24, "uuid": "GPU-absent"}]))
    assert (
        "no usable CUDA driver"
        in run("validate", *STRATA, "--require", "pins", env=hidden, code=77).check("pins")["detail"]
    )
    result = run("validate", *STRATA, "--require", "memory-decode", env=faked(WSL, {}), code=77)
    assert result.check("pins")["status"] == "passed" and "cannot compile" in result.check("memory-decode")["detail"]


def test_probe_is_kept_and_steers_the_plan():
    environment = faked(UNMEASURED, {"alloc_cap": GIB, "pool": 8 * GIB})
    assert run("probe", env=environment)["pin_ceiling_gib"] == {"alloc": 1, "register": 8}
    assert "--kv-resident" not in run("plan", *STRATA, "--context", "1M", env=environment)["args"]


# Machines are as reported. Assumed where a report is silent: a 24 GiB GPU, a 16 GiB one beside 64 GB, a 128 GiB host
# behind the 62.8 GiB guest and behind Docker Desktop, and 64 GiB under the cgroup. FreeToken's releases do not run on
# native Windows, so those cases get Strata, whose engine cannot run here: for them only the rehearsal is followed.
def windows(ram, vram):
    return linux(ram, vram) | {"os": "windows"}


def wsl(ram, host, vram=24, **facts):
    return linux(ram, vram, wsl=2, host_ram_gib=host, **facts)


FIELD = {
    "win-32g-expert-banks": (windows(32, 12), {"pool": 13.8}, lambda: [*STRATA, "--model", "coder"]),
    "wsl-192g-register-half": (wsl(160, 192), {"pool": 88}, lambda: freetoken(126)),
    "wsl-192g-register-half, as observed": (wsl(160, 192), {"pool": 94}, lambda: freetoken(126)),
    "wsl-64g-alloc-half": (wsl(62, 63.89, 12), {"pool": 31}, lambda: strata("--model", "qwen:IQ3_S")),
    "wsl-1g-wall": (wsl(62.8, 128), {"pool": 1}, lambda: freetoken(25)),
    "docker-desktop-500m": (wsl(100, 128, container=True), {"alloc_cap": 0.49}, lambda: strata()),
    "win-64g-loaded-server": (windows(64, 16), {"pool": 4, "stays_spent": True}, lambda: STRATA),
    "win-malloc-after-pin": (windows(63, 24), {"pool": 28, "starves_vram": True}, lambda: STRATA),
}


@pytest.mark.parametrize("case", FIELD)
def test_field_cases_end_in_a_plan_that_fits(case):
    machine, caps, request = FIELD[case]
    driver = {key: int(value * GIB) if key in ("pool", "alloc_cap") else value for key, value in caps.items()}
    on_windows = machine["os"] == "windows"
    result = run("setup", "--yes", *request(), env=faked(machine, driver, CUDA_HOME="env"), code=3 if on_windows else 0)
    assert result.check("pins")["status"] == "passed" and result["memory"]["pinned_bytes"] <= driver.get(
        "pool", 99 * GIB
    )
    assert result.causes[0] == "upstream_setup_needed" if on_windows else result["verdict"] == "passed"


def test_field_cases_that_cannot_fit_name_their_cause():
    request = ["setup", "--yes", *freetoken(9)]
    assert (
        run(*request, env=faked(linux(64, 24, container=True, cgroup_limit_gib=2), {}), code=3).causes[0]
        == "cgroup_limit"
    )
    result = run(
        *request, "--set", "memory.cpu_layers=0", env=faked(wsl(62.8, 128), {"pool": GIB}, CUDA_HOME="env"), code=3
    )
    assert result.causes[0] == "wsl_small_pin_cap" and result["nearest"] == {"memory.cpu_layers": "auto"}
