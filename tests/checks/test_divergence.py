"""An update must compute the same. tests/real/test_depth.py asks real engines."""

import pytest

import generated
from fakes import installs
from fakes.releases import releases
from support import posix, profile_bytes, run

pytestmark = posix


@pytest.fixture
def update(home, request):
    """Gives a function that updates a profile from a healthy build to one that behaves as it is told."""

    def to(behaviour, *options):
        api.publish(11670, installs.llama("new", "11670", behaviour).parent)
        before = profile_bytes(home)
        result = run("setup", "--update", *options)
        assert result["changed"] == (profile_bytes(home) != before)
        return result

    with releases("host") as api:
        api.publish(11669, installs.llama("old", "11669", getattr(request, "param", "reader")).parent)
        given = ["engine.source=upstream", "engine.backend=cpu", "validation.max_slowdown=1", "model.context=2048"]
        run(
            "setup",
            "--yes",
            "--model",
            generated.write_gguf("m.gguf"),
            *(f"--set={each}" for each in given),
            api.option,
        )
        yield to


def test_other_results_at_depth_hold_it_back_until_it_is_named(update):
    held = update("reader-drifting")
    assert not held["changed"] and "update_different" in held.causes
    assert "0.000 at 228 tokens, 1.168 at 868 tokens" in held.said and "--set engine.version=11670" in held.said
    named = run("setup", "--update", "--set=engine.version=11670")
    assert named["changed"] and "different" in named.causes


@pytest.mark.parametrize(("fault", "cause"), [("nan", "update_different"), ("blind", "update_worse")])
def test_a_broken_build_is_held_back(update, fault, cause):
    held = update(f"reader-{fault}")
    assert not held["changed"] and cause in held.causes


@pytest.mark.parametrize(("update", "is_taken"), [("reader", False), ("reader-slow", True)], indirect=["update"])
def test_a_models_limit_is_not_blamed_on_a_build_that_only_went_deeper(update, is_taken):
    assert update("reader-short-sighted")["changed"] == is_taken


def test_a_small_difference_is_taken(update):
    taken = update("reader-noisy")
    assert taken["changed"] and not {"different", "not_compared"} & set(taken.causes)


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        ("no-probabilities", []),
        ("drifting", ["--set=memory.kv_type=q4_0"]),
        ("drifting", ["--set=extra.args=--rope-scale 2"]),
    ],
)
def test_it_says_when_it_did_not_compare(update, fault, options):
    taken = update(f"reader-{fault}", *options)
    assert taken["changed"] and "not_compared" in taken.causes


def test_tune_keeps_no_winner_that_computes_otherwise(installed, home):
    installed("default", "model.context=2048", behaviour="reader-drifting-if-tuned")
    before = profile_bytes(home)
    tuned = run("tune")
    assert "update_different" in tuned.causes and profile_bytes(home) == before
