"""Races, on a stand-in whose speed depends on one flag. benchmarks/steadiness.py races real builds."""

import random

import pytest

import generated
from fakes import installs
from pinwright.measure.timing import clearly_above
from support import posix, profile_bytes, run


@pytest.fixture
def setup():
    options = [f"engine.path={installs.llama('bin', '11669', 'tunable')}", "engine.backend=cpu"]
    return ["setup", "--yes", "--model", generated.write_gguf("m.gguf"), *(f"--set={option}" for option in options)]


@posix
def test_a_clear_winner_is_kept_once_and_can_be_undone(setup, home):
    run(*setup)
    before = profile_bytes(home)["engine.json"]
    tuned = run("tune")
    assert tuned["changed"] and tuned["tuning"]["candidates"][tuned["tuning"]["chosen"]]["decode_tps"] == 120
    assert run("tune")["tuning"]["chosen"] == 0 and not run("setup", "--yes")["changed"]
    assert "measured" in [setting["layer"] for setting in run("plan")["settings"].values()]
    run("rollback")
    assert profile_bytes(home)["engine.json"] == before


@posix
def test_what_the_user_set_is_not_raced(setup):
    run(*setup, "--set=extra.args=-ub 128")
    assert all("128" in each["args"] for each in run("tune")["tuning"]["candidates"])


@posix
def test_a_tune_goes_stale_with_its_build(setup):
    run(*setup)
    run("tune")
    assert "pinwright tune" not in run("status", "default", text=True).out
    run("setup", "--yes", f"--set=engine.path={installs.llama('other', '12000', 'tunable')}")
    assert "pinwright tune" in run("status", "default", text=True).out


@pytest.mark.parametrize("turns", [2, 3, 4, 7])
def test_noise_is_seldom_taken_for_a_gain(turns):
    chance = random.Random(0)

    def speeds(middle, noise):
        return [middle * chance.lognormvariate(0, noise) for _ in range(turns)]

    assert sum(clearly_above(speeds(50, 0.15), speeds(50, 0.15)) for _ in range(2000)) < 20
    assert sum(clearly_above(speeds(100, 0.02), speeds(50, 0.02)) for _ in range(100)) > 95
