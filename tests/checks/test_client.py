"""The checks of `connect`, against a model that is a function. tests/real puts them to a real engine."""

import json
from xml.etree import ElementTree

import pytest

from fakes import agent
from pinwright.checks.client import ClientChecks
from pinwright.engines.reasoning import Budget
from pinwright.serving import clients
from support import posix

ONE_FOR_EACH_ROUTE = ["claude", "codex", "opencode"]


def answer(path, body):
    if agent.effort_of(body) not in agent.EFFORTS:
        return 500, {"error": {"message": "Jinja Exception: Unexpected reasoning effort"}}
    return 200, agent.reply(path, body) | {"usage": {"prompt_tokens": len(json.dumps(body))}}


def check(name, client, ask=answer, effort="medium"):
    return ClientChecks(clients.get(client), "m", ask, 65536, Budget(effort, effort, 8192)).run(name)


@pytest.mark.parametrize("client", ONE_FOR_EACH_ROUTE)
@pytest.mark.parametrize(
    ("place", "causes"), [("", []), ("text", ["tool_call_as_text"]), ("reasoning", ["tool_call_in_reasoning"])]
)
def test_a_call_in_the_wrong_place_is_named(monkeypatch, client, place, causes):
    monkeypatch.setenv("FAKE_CALLS", place)
    result = check("tools", client)
    assert [finding.cause for finding in result.findings] == causes
    assert (result.status, result.measured["turns"]) == (("degraded", 1) if place else ("passed", 3))


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"content": "I would use read_file for that."}, "tool_not_called"),
        ({"content": None, "reasoning_content": "Wait, " * 500}, "reasoning_too_long"),
        ({"tool_calls": [{"id": "1", "function": {"arguments": "{}"}}]}, "tool_not_called"),  # for ever
        (None, "bad_answer"),
    ],
)
def test_a_model_that_gives_no_answer_does_not_pass(message, cause):
    reply = {"choices": [{"message": message}], "usage": {"completion_tokens": 1024}}
    assert check("tools", "opencode", lambda path, body: (200, reply)).findings[0].cause == cause


@pytest.mark.parametrize("client", ONE_FOR_EACH_ROUTE)
def test_an_error_after_a_tools_result_fails(client):
    def ask(path, body):
        return (500, "no such role") if "is set in" in json.dumps(body) else answer(path, body)

    result = check("tools", client, ask)
    assert result.status == "failed" and "HTTP 500: no such role" in result.detail


@pytest.mark.parametrize("client", ONE_FOR_EACH_ROUTE)
def test_an_effort_that_the_template_refuses_is_blamed_on_the_setting(client):
    assert check("route", client).status == "passed"
    assert check("route", client, effort="high").findings[0].cause == "effort_refused"


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_late_system_message_must_reach_the_prompt(client):
    assert check("late-system", client).status == "passed"
    dropped = check("late-system", client, lambda path, body: (200, {"usage": {"input_tokens": 20}}))
    assert (dropped.status, dropped.findings[0].cause) == ("failed", "late_system_dropped")


@posix
def test_only_a_deep_validation_finds_calls_that_break_behind_a_long_prompt(cli, installed, monkeypatch):
    installed("default", "model.use=coding", behaviour="agent")
    assert cli("connect", "codex")["verdict"] == "passed"
    assert "tools" not in [each["name"] for each in cli("validate")["checks"]]
    deep = cli("validate", "--require=tools", "--require=late-system", "--junit", "r.xml")
    assert deep.check("tools")["status"] == "passed" and deep.check("tools")["measured"]["prompt_tokens"] > 25_000
    assert {"tools", "late-system"} < {case.get("name") for case in ElementTree.parse("r.xml").iter("testcase")}
    monkeypatch.setenv("FAKE_CALLS", "shallow")
    assert cli("connect", "codex")["verdict"] == "passed"
    assert "tool_call_as_text" in cli("validate", "--deep", "--ci", code=1).causes


@pytest.mark.parametrize(("breaks_at", "blamed"), [("README.md", "The chat template"), ("is set in", "The model")])
def test_a_call_as_text_is_blamed_on_the_model_once_the_engine_has_taken_one(monkeypatch, breaks_at, blamed):
    def ask(path, body):
        monkeypatch.setenv("FAKE_CALLS", "text" if breaks_at in json.dumps(body) else "")
        return answer(path, body)

    assert blamed in str(check("tools", "opencode", ask).findings[0].remedy)
