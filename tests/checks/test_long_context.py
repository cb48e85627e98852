"""The `long-context` check and its repair. tests/real/test_depth.py asks real engines."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import generated
from fakes import installs, reader
from pinwright.checks import long_context
from pinwright.pipeline import observe
from pinwright.pipeline.plan import planned
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request
from pinwright.system.progress import Progress
from pinwright.ui.options import machine_of
from support import faked, linux, posix, run

ENGINES = ["llama.cpp", "strata", "freetoken"]


class Said(Progress):
    def __init__(self):
        self.lines = []

    def say(self, line):
        self.lines.append(line)


def checked(fault="", engine="llama.cpp", deep=True, progress=None, prompts=None, **settings):
    """Runs the check on an engine's plan for 64K, against a fake model."""
    Path("machine.json").write_text(json.dumps(linux(128, 24)))
    values = {key.replace("__", "."): value for key, value in settings.items()}
    if engine == "llama.cpp":
        values["model.id"] = str(generated.write_gguf("m.gguf", trained_context=65536))
    request = Request({"engine.name": engine, "model.context": 65536} | values, deep=deep)
    plan = planned(observe.intent(PLAN, machine_of(Path("machine.json")), request, Profile("default", blank=True)))

    def ask(path, body):
        if not body:
            return 200, {"model": "its-name"}
        if engine == "strata" and body["model"] != "its-name":
            return 404, {"error": {"code": "model_not_found"}}
        if prompts is not None:
            prompts.append(json.dumps(body))
        return reader.complete(body, plan.footprint.context, fault)

    return long_context.check(plan, ask, progress or Progress())


@pytest.mark.parametrize("engine", ENGINES)
def test_deep_fills_the_context_and_says_how_long_that_takes(engine):
    progress = Said()
    result = checked(engine=engine, progress=progress)
    assert result.status == "passed" and result.measured["prompt_tokens"] > 0.95 * 65536
    assert "takes 64 s" in progress.lines[-1]


@pytest.mark.parametrize("context", [1024, 2048, 8192])
def test_deep_fills_a_short_context_too(context):
    result = checked("token-per-digit", model__context=context)
    assert 0.85 * context < result.measured["prompt_tokens"] < context


@pytest.mark.parametrize("engine", ENGINES)
def test_without_deep_it_keeps_to_its_time(engine):
    result = checked(engine=engine, deep=False)
    assert result.status == "passed" and 1024 < result.measured["prompt_tokens"] < 3000


@pytest.mark.parametrize(
    ("fault", "settings", "cause", "said"),
    [
        ("blind", {"memory__kv_type": "f16"}, "build", "lost the early and the late fact"),
        ("short-sighted", {"memory__kv_type": "f16"}, "model", "lost the early fact"),
        ("short-sighted", {"memory__kv_type": "q4_0"}, "setting", "--cache-type-k q4_0"),
        ("blind", {"extra__args": ["--rope-freq-base", "20000"]}, "setting", "--rope-freq-base 20000"),
        ("cut", {}, "template", "cut the prompt short"),
    ],
)
def test_a_lost_fact_has_a_likely_cause(fault, settings, cause, said):
    result = checked(fault, **settings)
    assert (result.status, result.measured["likely_cause"], result.repair) == ("failed", cause, {})
    assert said in result.detail and result.findings[0].remedy


def test_streamed_kv_is_read_and_named():
    prompts = []
    streamed = {"memory__kv_streaming": "on", "memory__kv_resident": 61440}
    assert checked(engine="strata", prompts=prompts, **streamed).status == "passed"
    assert len(prompts[-1].partition("48173")[2].split()) > 61440
    streamed["memory__kv_resident"] = 32768
    assert "KV streaming" in checked("streaming", engine="strata", **streamed).detail


@pytest.mark.parametrize("fault", ["full", "always-full"])
def test_an_error_fails_and_is_not_skipped(fault):
    result = checked(fault)
    assert result.status == "failed" and "HTTP 500" in result.detail


def test_a_model_that_strays_in_long_raw_text_is_asked_in_a_chat():
    Path("chat.jinja").write_text("{{ messages }}")
    assert checked("chat-only", extra__args=["--chat-template-file", "chat.jinja"]).status == "passed"


def test_a_reasoning_model_may_think_first():
    assert checked("reasons", engine="strata").status == "passed"
    assert checked("reasons", engine="strata", deep=False).status == "skipped"


@pytest.mark.parametrize(("fault", "check_answer"), [("weak", True), ("blind", False)])
def test_a_model_that_cannot_be_judged_still_fills_the_memory(fault, check_answer):
    result = checked(fault, validation__check_answer=check_answer)
    assert (result.status, result.findings) == ("skipped", []) and result.measured["prompt_tokens"] > 60000


@posix
def test_the_report_and_require_have_it(installed):
    made = installed("default", "model.context=4096", behaviour="reader-blind")
    assert (made["verdict"], made.check("long-context")["status"]) == ("degraded", "degraded")
    assert "lost_at_depth" in run("validate", "--deep", "--junit", "report.xml", code=1).causes
    assert ElementTree.parse("report.xml").find(".//testcase[@name='long-context']/failure") is not None
    installed("weak", "model.context=4096")
    run("validate", "weak", "--require", "long-context", code=77)


@posix
@pytest.mark.parametrize(
    ("fault", "asked", "is_repaired"),
    [
        ("short-sighted-if-quantised", "model.use=coding", True),
        ("blind", "model.use=coding", False),
        ("short-sighted-if-quantised", "model.context=32K", False),  # at full precision it does not fit
    ],
)
def test_our_own_kv_type_is_given_up_only_if_that_helps(fault, asked, is_repaired):
    options = [f"--set=engine.path={installs.llama('bin', '11669', f'reader-{fault}')}", f"--set={asked}"]
    request = ["--model", generated.write_gguf("m.gguf", layers=16), *options]
    tight = faked(linux(0.25))
    assert "--cache-type-k q8_0" in run("plan", *request, env=tight).flags
    made = run("setup", "--yes", *request, env=tight)
    assert made.check("long-context")["status"] == ("passed" if is_repaired else "degraded")
    assert ("--cache-type-k" not in made.flags) == is_repaired
    assert ("--cache-type-k" not in run("plan", "--update", env=tight).flags) == is_repaired
