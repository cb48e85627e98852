"""The prompt cache and slots on a real engine, and two turns of real coding agents."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import generated
from support import command, free_port, http, only_loopback, run

pytestmark = pytest.mark.real
TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
# Like some real templates, it moves every system message to the front.
HOISTING = "{% for m in messages | reverse if m.role == 'system' %}{{ m.content }}{% endfor %}" + TEMPLATE


@pytest.fixture
def coder(current):
    def setup(*settings, architecture="qwen3", template=TEMPLATE, context=8192, **shape):
        Path("t.jinja").write_text(template)
        given = [f"engine.path={current}", "engine.backend=cpu", "validation.check_answer=false", "model.use=coding"]
        given += ["model.chat_template=t.jinja", f"model.context={context}", f"server.port={free_port()}", *settings]
        model = generated.write_gguf("m.gguf", architecture, **shape)
        return run("setup", "--yes", "--model", model, *(f"--set={each}" for each in given))

    yield setup
    run("stop", "--all")


@pytest.mark.parametrize(
    ("architecture", "flags", "status"),
    [("qwen3", "", "passed"), ("qwen35", "", "passed"), ("qwen3", "--cache-ram 0", "degraded"),
     ("qwen3", "--no-cache-prompt", "degraded"), ("qwen35", "--ctx-checkpoints 0", "degraded")],
)  # fmt: skip
@pytest.mark.slow
def test_the_check_fails_where_the_cache_is_off(coder, architecture, flags, status):
    check = coder(f"extra.args={flags}", architecture=architecture, layers=4).check("prompt-cache")
    assert check["status"] == status and flags.partition(" ")[0] in check["detail"]


@pytest.mark.slow
def test_connect_repairs_a_template_that_spoils_the_cache(coder):
    coder("extra.args=--n-predict 4", template=HOISTING, context=16384)
    assert "prompt_rewritten" in run("connect", "codex").causes
    assert run("connect", "codex", "--yes").check("prompt-cache")["status"] == "passed"


@pytest.mark.parametrize(("flags", "both_answer"), [("", True), ("--kv-unified", False)])
@pytest.mark.slow
def test_two_long_conversations_at_once_do_not_fail(coder, flags, both_answer):
    """They do on a shared KV cache, which is why no plan has one."""
    coder("server.slots=2", f"extra.args={flags}", context=2048)
    url, key = run("start", "--detach")["url"], run("status", "--key")["key"]

    def converse(first):
        body = {"prompt": [first + n % 100 for n in range(900)], "n_predict": 700, "ignore_eos": True}
        return http(int(url.rpartition(":")[2]), "/completion", body, key)

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(converse, (300, 500))) == both_answer


TURNS = {
    "claude": (["-p", "Hello"], ["-p", "--continue", "And now?"]),
    "codex": (
        ["exec", "--skip-git-repo-check", "Hello"],
        ["exec", "--skip-git-repo-check", "resume", "--last", "And now?"],
    ),
    "opencode": (["run", "Hello"], ["run", "--continue", "And now?"]),
}


@pytest.fixture
def agent(request, tmp_path, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    monkeypatch.setenv("HOME", str(tmp_path))
    return request.param


@pytest.mark.isolated
@only_loopback
@pytest.mark.parametrize("agent", TURNS, indirect=True)
def test_a_real_agents_second_turn_comes_from_the_cache(agent, coder):
    """The model has a token for each byte, so an agent's prompt is long, and the model is as small as can be."""
    Path("ok.gbnf").write_text('root ::= "ok"')  # an agent asks again after an empty or a cut answer
    flags = "extra.args=--grammar-file ok.gbnf --n-predict 8"
    coder(flags, context=131072, layers=1, width=128, trained_context=131072)
    run("start", "--detach")

    def prefills(*words):
        """The tokens that the engine computed for each request of `connect` and of the agent that it runs."""
        before, argv = len(run("logs")["log"]), command("connect", agent, *words)
        done = subprocess.run(argv, env=os.environ, input=b"", capture_output=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        logged = run("logs")["log"][before:]
        return [int(count) for count in re.findall(r"prompt eval time = +[\d.]+ ms / +(\d+) tokens", logged)]

    checks = len(prefills())
    first, second = (prefills("--run", "--", *words)[checks:] for words in TURNS[agent])
    print(f"{agent} prefilled {first} tokens in its first turn, and {second} in its second")
    assert sum(first) > 10_000 and 0 < sum(second) < sum(first) / 10
