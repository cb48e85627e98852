"""server.keep_cache on a real llama.cpp, and new sessions of real coding agents across a restart."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import generated
from support import command, free_port, http, only_loopback, run

pytestmark = pytest.mark.real
TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
RULES = " ".join(f"Rule {number}: test each change." for number in range(50))


@pytest.fixture
def coder(current):
    def setup(architecture, *settings, name="default", context=8192, **shape):
        Path("t.jinja").write_text(TEMPLATE)
        given = [f"engine.path={current}", "engine.backend=cpu", "validation.check_answer=false", "model.use=coding"]
        given += ["model.chat_template=t.jinja", f"model.context={context}", f"server.port={free_port()}", *settings]
        model = generated.write_gguf(f"{name}.gguf", architecture, **shape)
        return run("setup", "--yes", "--name", name, "--model", model, *(f"--set={each}" for each in given))

    yield setup
    run("stop", "--all")


def ask(name, question, model="default"):
    """Returns the greedy tokens with their probabilities, and the share of the prompt that was reused."""
    messages = [{"role": "system", "content": RULES}, {"role": "user", "content": question}]
    body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 8, "logprobs": True}
    reply = http(run("status", name)["port"], "/v1/chat/completions", body, run("status", name, "--key")["key"])
    tokens = [(token["id"], token["logprob"]) for token in reply["choices"][0]["logprobs"]["content"]]
    return tokens, reply["timings"]["cache_n"] / reply["usage"]["prompt_tokens"]


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["qwen3", "qwen35"])
def test_a_restored_cache_answers_as_one_that_never_left_memory(coder, home, architecture):
    check = coder(architecture, layers=4, width=128).check("prompt-cache")
    assert check["status"] == "passed" and "restore from disk" in check["detail"]
    run("start", "--detach")
    assert ask("default", "One?")[1] == 0
    run("stop")
    saved = {path: path.read_bytes() for path in home.glob("prompt-cache/default/0.slot*")}
    run("start", "--detach")
    restored, share = ask("default", "Two?")
    run("stop")
    assert restored and share > 0.6

    # The engine would abort on this file.
    for path, data in saved.items():
        path.write_bytes(data[:-100] if path.suffix == ".slot" else data)
    run("start", "--detach")
    assert ask("default", "One?")[1] == 0
    assert ask("default", "Two?") == (restored, share)


@pytest.mark.slow
def test_a_router_restores_the_member_that_was_saved_last(coder):
    for name in ("one", "two"):
        coder("qwen3", name=name, width=128)
    run("setup", "--yes", "--name", "both", "--set=server.profiles=one,two", f"--set=server.port={free_port()}")
    run("start", "both", "--detach")
    assert ask("both", "One?", model="two")[1] == 0
    run("stop", "both")
    assert not run("status", "one")["cache_bytes"] and run("status", "two")["cache_bytes"]
    run("start", "both", "--detach")
    assert not run("status", "one")["loaded_by"]
    assert ask("both", "Two?", model="two")[1] > 0.9


AGENTS = {
    "codex": (["exec", "--skip-git-repo-check"], 0.9),
    "opencode": (["run"], 0.9),
    "claude": (["-p"], 0.8),
}


@pytest.mark.isolated
@only_loopback
@pytest.mark.parametrize("agent", AGENTS)
def test_a_real_agents_new_session_starts_warm(agent, coder, tmp_path, monkeypatch):
    """The model is a hybrid, which can go back only to a checkpoint. It has a token for each byte."""
    if not shutil.which(agent):
        pytest.skip(f"{agent} is not on PATH")
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    Path("ok.gbnf").write_text('root ::= "ok"')  # an agent asks again after an empty or a cut answer
    flags = "extra.args=--grammar-file ok.gbnf --n-predict 8"
    coder("qwen35", flags, context=131072, layers=4, width=128, trained_context=131072)
    words, goal = AGENTS[agent]

    def longest_request(question):
        """Runs a session on a server of its own. Returns the tokens of that request, and how many were prefilled."""
        argv = command("connect", agent, "--run", "--", *words, question)
        done = subprocess.run(argv, env=os.environ, input=b"", capture_output=True, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        assert not run("status", "default")["running"]
        pattern = r"prompt eval time = +[\d.]+ ms / +(\d+) tokens.*?stop processing: n_tokens = (\d+)"
        requests = re.findall(pattern, run("logs")["log"], re.S)
        return max((int(tokens), int(prefilled)) for prefilled, tokens in requests)

    tokens, prefilled = longest_request("Hello")
    assert prefilled > 10_000
    tokens, prefilled = longest_request("What does this project do?")
    print(f"{agent} prefilled {prefilled} of {tokens} tokens after a restart, and reused {1 - prefilled / tokens:.1%}")
    assert 1 - prefilled / tokens >= goal
