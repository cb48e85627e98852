"""`connect`, as a user sees it."""

import json
import re
from pathlib import Path

import pytest
from inline_snapshot import snapshot

from pinwright.serving import clients
from support import free_port, posix

pytestmark = posix


def test_the_screen_for_the_settings(screen, installed):
    installed("default", behaviour="agent")
    assert screen("connect", "openai") == snapshot("""\
Starting default...
Asking as OpenAI's libraries would...
  passed    route: /v1/chat/completions answers
  passed    streaming: the answer comes as events, to its end
  passed    tools: the model made two calls, and answered from their results
  passed    context: 64K tokens for one request

info: The profile is stopped.
  First:
    pinwright start --detach default

export OPENAI_BASE_URL=http://127.0.0.1:PORT/v1
export OPENAI_API_KEY="$(pinwright status default --key)"
export OPENAI_MODEL=default
export NO_PROXY=127.0.0.1
export no_proxy=127.0.0.1
""")


def test_the_screen_for_an_unknown_client(screen):
    assert screen("connect", "cloude", code=2) == snapshot("""\
error: cloude is not one of claude, codex, opencode, pi, aider, continue,
  openai, anthropic.
  Did you mean claude?
""")


def test_an_edited_file_of_a_client_stays_and_its_edits_reach_the_client(cli, installed, home):
    installed("default", behaviour="agent")
    cli("connect", "claude")
    path = home / "clients/default/claude.json"
    edited = json.loads(path.read_bytes()) | {"permissions": {"deny": ["Read(./.env)"]}}
    edited["env"]["API_TIMEOUT_MS"] = "5"
    path.write_text(json.dumps(edited))
    port = free_port()
    cli("setup", "--yes", f"--set=server.port={port}", "--set=server.api_key=a-new-key-1")
    result = cli("connect", "claude")
    given = json.loads(Path(result["client"]["command"][-1]).read_bytes())
    assert json.loads(path.read_bytes()) == edited and "edits_kept" in result.causes
    assert (given["permissions"], given["env"]["API_TIMEOUT_MS"]) == (edited["permissions"], "5")
    assert given["env"]["ANTHROPIC_BASE_URL"] == f"http://127.0.0.1:{port}"
    assert given["env"]["ANTHROPIC_AUTH_TOKEN"] == "a-new-key-1"


@pytest.mark.parametrize("client", ["claude", "codex", "opencode", "pi", "aider", "continue"])
def test_each_agent_is_given_the_profiles_effort(cli, installed, client):
    installed("default", "model.reasoning=low", behaviour="agent")
    result = cli("connect", client)
    assert result["reasoning"] == {"effort": "low", "output_tokens": 8192}
    assert re.search(r"(?i)effort(_level)?\W+low\b", json.dumps(result["client"]))


def test_a_line_can_be_added_to_a_yaml_file(cli, installed, home):
    installed("default", "server.api_key=a-new-key-1", behaviour="agent")
    cli("connect", "aider")
    with (home / "clients/default/aider.yaml").open("a") as file:
        file.write("auto-commits: false\n")
    command = cli("connect", "aider")["client"]["command"]
    given = Path(command[command.index("--config") + 1]).read_text()
    assert given == "openai-api-key: a-new-key-1\nauto-commits: false\n"


def test_what_pi_writes_in_its_folder_is_the_users(cli, installed, home):
    installed("default", behaviour="agent")
    folder = Path(cli("connect", "pi")["client"]["env"]["PI_CODING_AGENT_DIR"])
    theirs = {"settings.json": '{"theme": "dark"}', "auth.json": "{}"}
    for name, text in theirs.items():
        (folder / name).write_text(text)
    assert "edits_kept" not in cli("connect", "pi").causes
    cli("remove", "default", "--yes")
    assert {path.name: path.read_text() for path in folder.iterdir()} == theirs


def test_pi_is_not_started_on_an_old_address(cli, installed, home):
    installed("default", behaviour="agent")
    cli("connect", "pi")
    path = home / "clients/default/pi/models.json"
    path.write_text(path.read_text().replace("{", '{"mine": 1,', 1))
    cli("connect", "pi")
    port = free_port()
    cli("setup", "--yes", f"--set=server.port={port}")
    assert "edits_outdated" in cli("connect", "pi", code=1).causes
    next(path.parent.glob("merged-*")).replace(path)
    cli("connect", "pi")
    assert f":{port}/v1" in path.read_text() and json.loads(path.read_text())["mine"] == 1


def test_the_help_lists_every_client(cli):
    assert ", ".join(clients.names()) in " ".join(cli("connect", "--help", text=True).out.split())


def test_an_effort_in_the_users_flags_reaches_the_agent_and_too_little_room_for_it_is_named(cli, installed):
    installed("default", "extra.args=--reasoning-effort high", behaviour="agent")
    result = cli("connect", "claude")
    assert result["client"]["env"]["CLAUDE_CODE_EFFORT_LEVEL"] == "high"
    assert "short_output" in result.causes and "model.context to 128K" in result.said
