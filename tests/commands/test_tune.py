"""`tune`, on a fake whose speed depends on one flag. benchmarks/steadiness.py uses real builds."""

import json
import random
import signal
import subprocess
from pathlib import Path

import pytest
from inline_snapshot import snapshot

import generated
from fakes import installs
from fakes.releases import releases
from fakes.strata import upstream as strata
from pinwright.checks.benchmark import Candidate, Comparison, Speed, clearly_above
from pinwright.engines.datatypes import Workload
from pinwright.system.progress import Progress
from support import WSL, command, faked, linux, posix, processes_of, profile_bytes, run, wait_until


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
def test_a_flag_at_its_default_is_no_new_candidate(setup):
    run(*setup, f"--set=engine.path={installs.llama('other', '11669', 'slow-flash')}")
    tuning = run("tune")["tuning"]
    raced = [each["differs"] for each in tuning["candidates"]]
    assert raced[tuning["chosen"]] == ["--flash-attn", "off"] and ["--flash-attn", "on"] not in raced


@posix
def test_what_the_user_set_is_not_benchmarked(setup):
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


@posix
@pytest.mark.parametrize(
    ("speeds", "held"),
    [("200 50", False), ("170 42", False), ("200 35", True), ("120 55", True), ("900 30", True), ("80 110", False)],
)
@pytest.mark.slow
def test_an_update_is_held_where_it_is_slower(home, speeds, held):
    """From a prefill of 200 and a decode of 50 tokens/s."""
    with releases("host") as api:
        api.publish(11669, installs.llama("old", "11669", "speeds 200 50").parent)
        options = ["--set=engine.source=upstream", "--set=engine.backend=cpu", api.option]
        run("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *options)
        before = profile_bytes(home)
        api.publish(11670, installs.llama("new", "11670", f"speeds {speeds}").parent)
        update = run("setup", "--update")
        assert ("update_slower" in update.causes) == (profile_bytes(home) == before) == held
        if held:
            assert "50.0 tokens/s and prefills 200" in update.said and "--set engine.version=11670" in update.said
            named = run("setup", "--update", "--set=engine.version=11670")
            assert named["changed"] and "slower" in named.causes


@pytest.mark.parametrize(
    ("prompt", "decode", "wins"), [(90, 130, True), (80, 145, False), (80, 240, True), (50, 300, False)]
)
def test_a_winner_gives_up_no_more_of_one_speed_than_it_gains_in_all(monkeypatch, prompt, decode, wins):
    def take_turn(candidate, workload, limit):
        candidate.turns.append(candidate.plan)
        candidate.status = "measured"
        return True

    monkeypatch.setattr(Candidate, "take_turn", take_turn)
    candidate = Candidate(Speed(prompt, decode))
    assert (
        Comparison(60, Progress(), Workload([])).winner(Candidate(Speed(100, 100)), [candidate]) is candidate
    ) == wins


def test_a_gain_that_is_within_the_noise_does_not_win(monkeypatch):
    def take_turn(candidate, workload, limit):
        speed = candidate.plan[len(candidate.turns) % 3]
        candidate.turns.append(Speed(speed, speed))
        candidate.status = "measured"
        return True

    monkeypatch.setattr(Candidate, "take_turn", take_turn)
    assert (
        Comparison(60, Progress(), Workload([])).winner(Candidate([100, 60, 140]), [Candidate([125, 160, 70])]) is None
    )
    assert Comparison(60, Progress(), Workload([])).winner(Candidate([100, 99, 101]), [Candidate([125, 126, 124])])


@posix
@pytest.mark.parametrize(("behaviour", "status"), [("full-if-tuned", "out_of_memory"), ("hang-if-tuned", "hung")])
@pytest.mark.slow
def test_a_candidate_that_fails_is_a_result(setup, home, behaviour, status):
    run(*setup, f"--set=engine.path={installs.llama('faulty', '11669', behaviour)}")
    tuned = run("tune")
    assert not tuned["changed"] and tuned["tuning"]["candidates"][1]["status"] == status
    assert not processes_of(home)


@posix
def test_ctrl_c_leaves_the_profile_as_it_was(setup, home):
    run(*setup, f"--set=engine.path={installs.llama('faulty', '11669', 'hang-if-tuned')}")
    before = profile_bytes(home)
    with subprocess.Popen(command("tune"), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as tune:
        wait_until(lambda: any("--ubatch-size" in (each.info["cmdline"] or ()) for each in processes_of(home)))
        tune.send_signal(signal.SIGINT)
    assert tune.returncode == 130 and profile_bytes(home) == before
    wait_until(lambda: not processes_of(home))


@posix
def test_an_engine_without_candidates_says_so(home):
    root = strata.checkout("s/Strata", "0.1.41")
    run("adopt", root / "strata-iq3_s.json", env=faked(WSL, {}))
    before = profile_bytes(home)
    tuned = run("tune", env=faked(WSL, {}))
    assert "nothing_to_tune" in tuned.causes and tuned["tuning"]["chosen"] == 0 and profile_bytes(home) == before


@posix
def test_freetoken_has_nothing_to_tune():
    Path("m").mkdir()
    Path("m/config.json").write_text(json.dumps(generated.TINY_MOE))
    request = ["--engine", "freetoken", "--model", "m", f"--set=engine.path={installs.freetoken('env')}"]
    environment = faked(linux(64, 24), {}, CUDA_HOME=str(Path("env").resolve()))
    run("setup", "--yes", *request, env=environment)
    tuned = run("tune", env=environment)
    assert "nothing_to_tune" in tuned.causes and not tuned["changed"]


def test_the_screen_for_a_winner(screen, installed):
    installed("default", behaviour="tunable")
    assert screen("tune", env=faked(linux(64))) == snapshot("""\
Benchmarking: 0%
Starting the engine and decoding...
Comparing the old and the new results...

default: tokens/s, the median of each setting's turns
  Settings                       Prefill  Decode  Turns
  as it was                               80.0    3
  --ubatch-size 256                       120.0   3      kept
  --threads 1                             80.0    1
  --flash-attn off                        80.0    1
  --ubatch-size 256 --threads 1           120.0   1
  --ubatch-size 256 --flash-attn off
                                          120.0   1

Changes to engine.json
  + --ubatch-size 256
      faster here

To undo it:
  pinwright rollback default
""")


def test_the_screen_for_a_running_profile(screen, cli, installed):
    installed()
    cli("start", "--detach")
    assert screen("tune", code=1) == snapshot("""\
error: Nothing was changed, because default is running and must stop for the
  checks.
  Run the same command with --restart.
""")
