"""What real coding agents send, and where. A second local server plays a cloud, and must get nothing."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import generated
from fakes import installs
from pinwright.checks.client import ClientChecks
from pinwright.engines.reasoning import Budget
from pinwright.serving import clients
from support import command, free_port, only_loopback, run, web_server

pytestmark = [pytest.mark.isolated, only_loopback]
PROMPT = "SECRET"
ARGUMENTS = {
    "claude": ["-p", PROMPT],
    "codex": ["exec", "--skip-git-repo-check", PROMPT],
    "opencode": ["run", PROMPT],
    "pi": ["-p", PROMPT],
    "aider": ["--no-git", "--no-check-update", "--no-analytics", "--yes-always", "--message", PROMPT],
}


def cloud_settings(case, cloud):
    """The files and the variables of a user who also works with a cloud."""
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": cloud}, "models": {"big": {}}}
    opencode = {"provider": {"cloud": provider}, "model": "cloud/big", "agent": {"build": {"model": "cloud/big"}}}
    claude = {"ANTHROPIC_BASE_URL": cloud, "ANTHROPIC_AUTH_TOKEN": "cloud-key", "HTTP_PROXY": cloud}
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "AWS_REGION": "us-east-1"}
    bedrock["ANTHROPIC_BEDROCK_BASE_URL"] = cloud
    codex = f'model_provider = "cloud"\n[model_providers.cloud]\nname = "Cloud"\nbase_url = "{cloud}"\n'
    pi = {"baseUrl": cloud, "api": "openai-completions", "apiKey": "cloud-key", "models": [{"id": "big"}]}
    pi_files = {
        ".pi/agent/models.json": json.dumps({"providers": {"cloud": pi}}),
        ".pi/agent/settings.json": json.dumps({"defaultProvider": "cloud", "defaultModel": "big"}),
    }
    aider = {
        ".env": f"OPENAI_API_BASE={cloud}\nOPENAI_API_KEY=cloud-key",
        ".aider.conf.yml": f"openai-api-base: {cloud}",
    }
    return {
        "claude": ({".claude/settings.json": json.dumps({"env": claude})}, {}),
        "claude-bedrock": ({".claude/settings.json": json.dumps({"env": bedrock})}, bedrock),
        "codex": ({".codex/config.toml": codex}, {"OPENAI_BASE_URL": cloud}),
        "opencode": ({"opencode.json": json.dumps(opencode)}, {}),
        "pi": (pi_files, {"OPENAI_BASE_URL": cloud, "OPENAI_API_KEY": "cloud-key"}),
        "aider": (aider, {"OPENAI_BASE_URL": cloud}),
    }[case]


@pytest.fixture
def key(tmp_path, monkeypatch):
    """Starts a fake engine that notes the key of each prompt."""
    monkeypatch.setenv("FAKE_PROMPTS", str(tmp_path / "prompts.txt"))
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = [f"engine.path={installs.llama('bin', '11669', 'agent')}", "engine.backend=cpu"]
    options = [f"--set={setting}" for setting in (*settings, f"server.port={free_port()}")]
    run("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *options)
    run("start", "--detach")
    yield run("status", "--key")["key"]
    run("stop")


@pytest.mark.parametrize("way", ["--run", "pasted"])
@pytest.mark.parametrize("case", ["claude", "claude-bedrock", "codex", "opencode", "pi", "aider"])
def test_the_prompt_goes_to_the_profile_and_nowhere_else(key, case, way):
    client = case.partition("-")[0]
    if not shutil.which(client):
        pytest.skip(f"{client} is not on PATH")
    with web_server() as (cloud, asked):
        files, variables = cloud_settings(case, cloud)
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        words = command("connect", client, "--run", "--", *ARGUMENTS[client])
        if way == "pasted":
            printed = run("connect", client, text=True).out
            assert key not in printed
            words = ["sh", "-c", f"{printed.strip()} {' '.join(ARGUMENTS[client])}"]
        done = subprocess.run(words, env=os.environ | variables, input=b"", capture_output=True, timeout=120)
    assert asked == []
    assert Path("prompts.txt").exists(), done.stdout + done.stderr
    assert set(Path("prompts.txt").read_text().splitlines()) == {f"Bearer {key}"}


# These change neither the prompt nor what a local engine does with it.
WITHOUT_EFFECT = {
    "stream_options",
    "store",
    "include",
    "metadata",
    "client_metadata",
    "prompt_cache_key",
    "temperature",
}
WITHOUT_EFFECT |= {"context_management", "parallel_tool_calls"}
CONTENT = {"messages", "input", "system", "tools", "max_tokens", "max_output_tokens"}


@pytest.fixture
def recorder():
    """Yields a server's address, and the path and body of each request, all of which it refuses."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path.partition("?")[0], body))
            self.send_error(400)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def without_defaults(body):
    """Leaves out what only asks for the engine's default, or for how the reasoning is shown."""
    fields = {key: value for key, value in body.items() if key not in WITHOUT_EFFECT | CONTENT and value != "auto"}
    for key, shown in (("thinking", "display"), ("reasoning", "summary")):
        fields.get(key, {}).pop(shown, None)
    return fields


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_checks_send_what_the_real_client_sends(recorder, name, tmp_path):
    if not shutil.which(name):
        pytest.skip(f"{name} is not on PATH")
    url, sent = recorder
    client = clients.get(name)
    budget = Budget("high", "xhigh", 20000)
    settings, _ = clients.write_files(clients.settings_for(name, "p", url, "coder", "a-key", 131072, budget), [])
    env = os.environ | settings.env | {"HOME": str(tmp_path)}
    subprocess.run([*settings.command, *ARGUMENTS[name]], env=env, input=b"", capture_output=True, timeout=120)
    real_path, real = max(sent, key=lambda request: len(json.dumps(request)))  # not its request for a title

    asked = []
    checker = ClientChecks(client, "coder", lambda *request: (asked.append(request), (200, {}))[1], 131072, budget)
    checker.run("streaming")
    path, ours = asked[0]
    assert (real_path, without_defaults(real)) == (path, without_defaults(ours))
    assert real.keys() & {"messages", "input", "system"} == ours.keys() & {"messages", "input", "system"}
    assert ("tools" in real) == ("tools" in client.needs)
    roles = [message["role"] for message in real.get("messages") or real["input"]]
    assert "late-system" in client.needs or not {"system", "developer"} & set(roles[1:])
    assert name in ("codex", "aider") or real["max_tokens"] == budget.output  # those two send no limit
