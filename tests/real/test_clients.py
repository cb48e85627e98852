"""Real coding agents whose own settings name a cloud. A second local server plays the cloud, and must get nothing."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import generated
from fakes import installs
from support import command, free_port, only_loopback, run, web_server

pytestmark = [pytest.mark.isolated, only_loopback]
PROMPT = "SECRET"
ARGUMENTS = {
    "claude": ["-p", PROMPT],
    "codex": ["exec", "--skip-git-repo-check", PROMPT],
    "opencode": ["run", PROMPT],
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
    aider = {
        ".env": f"OPENAI_API_BASE={cloud}\nOPENAI_API_KEY=cloud-key",
        ".aider.conf.yml": f"openai-api-base: {cloud}",
    }
    return {
        "claude": ({".claude/settings.json": json.dumps({"env": claude})}, {}),
        "claude-bedrock": ({".claude/settings.json": json.dumps({"env": bedrock})}, bedrock),
        "codex": ({".codex/config.toml": codex}, {"OPENAI_BASE_URL": cloud}),
        "opencode": ({"opencode.json": json.dumps(opencode)}, {}),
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
@pytest.mark.parametrize("case", ["claude", "claude-bedrock", "codex", "opencode", "aider"])
def test_the_prompt_goes_to_the_profile_and_nowhere_else(key, case, way):
    client = case.partition("-")[0]
    if not shutil.which(client):
        pytest.skip(f"{client} is not on PATH")
    with web_server() as (cloud, asked):
        files, variables = cloud_settings(case, cloud)
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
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
