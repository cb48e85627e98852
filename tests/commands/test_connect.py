"""`connect`, as a user sees it."""

import json
from pathlib import Path

from inline_snapshot import snapshot

from support import free_port, posix

pytestmark = posix


def test_the_screen_for_the_settings(screen, installed):
    installed("default", behaviour="agent")
    assert screen("connect", "openai") == snapshot("""\
Starting default...
Asking as OpenAI's libraries would...
  passed    route: /v1/chat/completions answers
  passed    streaming: the answer comes as events, to its end
  passed    tools: the model called the tool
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
error: cloude is not one of claude, codex, opencode, aider, continue, openai,
  anthropic.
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
