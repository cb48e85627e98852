"""A wrong RoPE base on a real llama.cpp, with a trained model: it is right at first, and wrong at depth."""

import pytest

from fakes import installs
from fakes.releases import releases
from support import profile_bytes, run

pytestmark = [pytest.mark.real, pytest.mark.slow]
# One thread is the quickest while other tests have the cores. A small batch shortens the first decode.
REQUEST = ["--set=engine.backend=cpu", "--set=extra.args=--threads 1 --ubatch-size 128", "--context=2048"]
WRONG_ROPE = "--rope-freq-base 5000"  # in place of 100,000


def test_a_wrong_rope_base_fails_only_deep(current):
    request = [f"--set=engine.path={current}", *REQUEST, f"--set=extra.args+={WRONG_ROPE}"]
    broken = run("validate", "--deep", *request, code=1)
    assert broken.check("engine-decode")["status"] == "passed"
    assert "lost_at_depth" in broken.causes and WRONG_ROPE in broken.said


def test_a_quantised_kv_cache_passes_deep(current):
    request = [f"--set=engine.path={current}", *REQUEST, "--set=memory.kv_type=q8_0"]
    healthy = run("validate", "--deep", *request).check("long-context")
    assert healthy["status"] == "passed" and healthy["measured"]["prompt_tokens"] > 1850


def test_an_update_to_a_build_with_that_fault_is_held_back_and_a_harmless_one_is_not(current, home):
    own = home.with_name("own")  # the shared folder of engines must not get these builds
    env = {"PINWRIGHT_HOME": str(own)}
    model = next(home.glob("models/*/*/*.gguf"))
    options = ["--set=engine.source=upstream", "--set=validation.max_slowdown=1", *REQUEST, "--context=768"]
    with releases("host") as api:
        api.publish(11669, installs.wrapped(current, 11669, ""))
        run("setup", "--yes", "--model", model, api.option, *options, env=env)
        before = profile_bytes(own)
        api.publish(11670, installs.wrapped(current, 11670, WRONG_ROPE))
        held = run("setup", "--update", env=env)
        assert "update_different" in held.causes and profile_bytes(own) == before
        api.publish(11671, installs.wrapped(current, 11671, "--flash-attn off"))
        taken = run("setup", "--update", env=env)
        assert taken["engine"]["version"] == "11671" and "not_compared" not in taken.causes
