"""`model.reasoning`, and the effort and output limit that are planned from it."""

from pathlib import Path

import pytest

import generated
from chat_templates import ALWAYS_REASONS, ANY_EFFORT, NEVER_REASONS, PLAIN, STRICT
from pinwright.engines import reasoning
from support import WSL, linux

MACHINE = linux(64, 24)


@pytest.mark.parametrize(
    ("template", "values"),
    [
        (STRICT, "on off low medium high"),
        (ANY_EFFORT, "on low medium high"),
        (PLAIN, "on off"),
        (ALWAYS_REASONS, "on"),
        (NEVER_REASONS, "off"),
    ],
)
def test_a_template_honours_only_what_it_reads(template, values):
    assert reasoning.values_of(template) == values.split()


@pytest.mark.parametrize(
    ("setting", "template", "context", "speed", "effort", "output"),
    [
        (None, STRICT, 131072, 50, "medium", 16384),
        (None, STRICT, 131072, 8, "low", 8192),
        (None, STRICT, 40960, 50, "low", 8192),
        (None, STRICT, 8192, 50, "low", 2048),
        (None, PLAIN, 65536, 8, "low", 16384),  # it has no levels, so it reasons at length all the same
        ("high", STRICT, 262144, 8, "xhigh", 32768),
        ("high", ANY_EFFORT, 65536, 50, "high", 16384),
        ("off", STRICT, 65536, 50, "none", 8192),
        ("off", ANY_EFFORT, 65536, 50, "low", 8192),  # an earlier release took this
    ],
)
def test_the_effort_and_the_output_limit_suit_each_other(setting, template, context, speed, effort, output):
    budget = reasoning.budget(setting, template, context, speed)
    assert (budget.effort, budget.output) == (effort, output)


@pytest.mark.parametrize(
    ("config", "level"),
    [
        ({"args": ["--reasoning-effort", "xhigh"]}, "high"),
        ({"args": ["--chat-template-kwargs", '{"reasoning_effort": "low"}']}, "low"),
        ({"reasoning_effort": "none"}, "off"),
        ({"args": ["--reasoning-budget", "100"]}, None),
    ],
)
def test_an_effort_in_the_users_own_config_is_found(config, level):
    assert reasoning.stated_in(config) == level


def test_a_level_reaches_the_engine_in_the_templates_word_and_can_be_taken_back(cli):
    model = generated.write_scripted_gguf("m.gguf", {}, STRICT)
    made = cli("setup", "--yes", "--model", model, "--set=model.reasoning=High", machine=MACHINE)
    assert "--reasoning-effort xhigh" in made.flags
    assert "--reasoning-effort" not in cli("setup", "--yes", "--set=model.reasoning=off", machine=MACHINE).flags
    strata = cli("plan", "--name=s", "--engine", "strata", "--set=model.reasoning=low", machine=WSL)
    assert strata["config"]["reasoning_effort"] == "low"


def test_a_value_that_would_have_no_effect_is_refused(cli):
    refused = cli("plan", "--model", "gpt-oss-20b", "--set=model.reasoning=off", machine=MACHINE, code=3)
    assert "It takes on, low, medium, high." in refused.said
    model = generated.write_scripted_gguf("m.gguf", {}, PLAIN)
    asked = ["plan", "--model", model, "--set=model.reasoning=low"]
    assert "It takes on, off." in cli(*asked, machine=MACHINE, code=3).said
    Path("t.jinja").write_text(STRICT)
    asked.append("--set=model.chat_template=t.jinja")
    assert "--reasoning-effort low" in cli(*asked, machine=MACHINE).flags
    assert "10434" in cli(*asked, "--set=engine.version=9222", machine=MACHINE, code=3).said
