"""The `prompt-cache` check, its repair, and updates that lose the cache. tests/real asks real engines."""

import pytest

import generated
from fakes import installs
from fakes.releases import releases
from pinwright.checks import prompt_cache
from support import faked, free_port, linux, posix, profile_bytes, run

pytestmark = posix
CODING = "model.use=coding"


def test_it_runs_only_for_coding(installed):
    assert installed("chat", behaviour="agent").check("prompt-cache")["status"] == "skipped"
    assert installed("coder", CODING, behaviour="agent").check("prompt-cache")["status"] == "passed"


def test_an_engine_that_does_not_report_reuse_is_not_judged(installed):
    assert installed("coder", CODING).check("prompt-cache")["status"] == "skipped"


def test_a_flag_of_the_users_is_named_and_left_alone(installed):
    made = installed("coder", CODING, "extra.args=--cache-ram 0", behaviour="agent")
    assert (made["verdict"], made.causes[0]) == ("degraded", "prompt_cache_missed")
    assert "--cache-ram 0" in made.flags and "--cache-ram 0 leaves" in made.said


def test_a_cache_that_was_planned_too_small_is_repaired_and_stays_so():
    options = [f"--set=engine.path={installs.llama('bin', '11669', 'agent')}", f"--set={CODING}", "--context", 1024]
    tight = faked(linux(0.25), FAKE_CACHE_NEEDS="256")
    made = run("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *options, env=tight)
    assert made.check("prompt-cache")["status"] == "passed" and "--cache-ram 256" in made.said
    assert not run("setup", "--yes", env=tight)["changed"]


@pytest.mark.parametrize(
    ("settings", "client", "behaviour", "held"),
    [([CODING], None, "agent", False), ([CODING], None, "agent-forgetful", True),
     ([], "codex", "agent-forgetful", True),
     ([], "anthropic", "agent-without-messages", True), ([], "openai", "agent-without-messages", False)],
)  # fmt: skip
def test_an_update_that_serves_agents_worse_is_held_back(home, settings, client, behaviour, held):
    with releases("host") as api:
        api.publish(11669, installs.llama("old", "11669", "agent").parent)
        given = ["engine.source=upstream", "engine.backend=cpu", "validation.max_slowdown=1", "model.context=32K"]
        options = [f"--set={each}" for each in (*given, *settings, f"server.port={free_port()}")]
        run("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *options, api.option)
        if client:
            run("connect", client)
        before = profile_bytes(home)
        api.publish(11670, installs.llama("new", "11670", behaviour).parent)
        update = run("setup", "--update")
        assert ("update_worse" in update.causes) == (profile_bytes(home) == before) == held
        if held:
            assert run("setup", "--update", "--set=engine.version=11670")["changed"]


@pytest.mark.parametrize(("rewrites", "cause"), [(True, "prompt_rewritten"), (False, "prompt_cache_missed")])
def test_a_miss_is_blamed_on_the_template_only_where_the_cache_itself_works(rewrites, cause):
    seen = []

    def ask(path, body):
        """With `rewrites` only the very same prompt is reused, as when a template changes its start at each turn."""
        reused = 1000 if rewrites and body in seen else 0
        seen.append(body)
        return 200, {"usage": {"prompt_tokens": 1000}, "timings": {"cache_n": reused}}

    result = prompt_cache.check(prompt_cache.Conversation(ask, "chat", "default", 8192), [])
    assert (result.status, result.findings[0].cause) == ("degraded", cause)


@pytest.mark.parametrize("refused", range(3))
def test_an_error_at_any_turn_is_reported_and_not_skipped(refused):
    replies = [(200, {"usage": {"prompt_tokens": 1000}, "timings": {"cache_n": 1000}})] * 3
    replies[refused] = (500, {"error": {"message": "Jinja Exception: no"}})
    result = prompt_cache.check(prompt_cache.Conversation(lambda path, body: replies.pop(0), "chat", "m", 8192), [])
    assert result.status == "degraded" and "HTTP 500: Jinja Exception: no" in result.detail
