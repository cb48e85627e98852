"""A current llama.cpp: as a release of upstream's, sized by its own allocator, and behind its router."""

import re
from pathlib import Path

import anthropic
import openai
import pytest

import generated
from fakes.releases import releases
from support import editing, free_port, processes_of, profile_bytes, run, wait_until

pytestmark = pytest.mark.real
CPU = "--set=engine.backend=cpu"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def number(exe):
    return re.match(r"\d+", exe.parent.name)[0]


@pytest.mark.slow
def test_9222_with_hand_edits_updates_to_a_release_and_rolls_back(build, current, home):
    build("9222")
    run("setup", "--yes", CPU, "--context", 256, "--set=engine.version=9222")
    with editing(home) as config:
        config["args"] += ["--no-mmap", "--top-k", "7"]
    edited = profile_bytes(home)["engine.json"]
    with releases("host") as api:
        api.publish(number(current), current.parent)
        untimed = "--set=validation.max_slowdown=1"  # which build is faster depends on the CPU and its load
        updated = run("setup", "--update", "--name", "default", api.option, "--set=engine.version=auto", untimed)
    assert (updated["verdict"], updated["engine"]["source"]) == ("passed", "upstream")
    assert "--load-mode none" in updated.flags and "--top-k 7" in updated.flags
    assert updated["memory"]["sized_by"] == "engine"
    run("rollback")
    assert profile_bytes(home)["engine.json"] == edited and run("validate")["verdict"] == "passed"


@pytest.mark.slow
def test_two_models_at_one_address_answer_both_libraries_and_stop(current, home):
    for name, context in (("one", 512), ("two", 1024)):
        run("setup", "--yes", "--name", name, CPU, f"--set=engine.path={current}", "--context", context)
    url = run("serve", "one", "two", "--detach", f"--set=server.port={free_port()}", "--set=server.api_key=k-1234567")[
        "url"
    ]
    try:
        ask = {"messages": QUESTION, "max_tokens": 20, "extra_body": {"temperature": 0}}
        for name in ("one", "two"):
            with openai.OpenAI(base_url=f"{url}/v1", api_key="k-1234567") as client:
                reply = client.chat.completions.create(model=name, **ask)
            assert "Paris" in reply.choices[0].message.content and reply.model == name
            with anthropic.Anthropic(base_url=url, api_key="k-1234567") as client:
                assert "Paris" in client.messages.create(model=name, **ask).content[0].text
        paired = run("connect", "openai", "--name", "serve", "--model", "two")
        assert paired["client"]["env"]["OPENAI_MODEL"] == "two" and "k-1234567" not in paired.out + paired.err
        assert "tool" in paired.said  # the starter's template drops them
        assert "context" in run("connect", "claude", "--name", "serve", code=1).said
    finally:
        assert run("stop", "serve")["changed"]
    wait_until(lambda: not processes_of(home), 10)
    assert "router_updated" in run("setup", "--yes", "--name", "two", "--context", 2048).causes
    decoded = run("status", "serve").check("engine-decode")["detail"]
    assert "two:" in decoded and "one:" not in decoded


@pytest.mark.slow
def test_a_template_that_refuses_a_late_system_message_is_repaired(current, home):
    Path("strict.jinja").write_text(
        "{%- for message in messages %}{%- if message.role == 'system' %}{%- if not loop.first %}"
        "{{- raise_exception('System message must be at the beginning.') }}{%- endif %}{%- endif %}"
        "{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}{%- endfor %}"
        "{{- '<|im_start|>assistant\\n' }}"
    )
    options = [f"engine.path={current}", "model.chat_template=strict.jinja", f"server.port={free_port()}"]
    run("setup", "--yes", CPU, "--context", 2048, *(f"--set={option}" for option in options))
    assert "late_system_refused" in run("connect", "codex", code=1).causes
    mended = run("connect", "codex", "--yes", code=1)  # its context is still too short
    assert mended["changed"] and "late_system_refused" not in mended.causes
    wait_until(lambda: not processes_of(home), 10)


def test_one_quant_is_chosen_from_a_hubs_files_and_only_that_is_downloaded(current, hub, home):
    kinds = {"Q4_K_M": "Q4_0", "Q5_K_M": "Q5_0", "Q8_0": "Q8_0", "F16": None}  # those that the gguf package can write
    files = {f"m-{tag}.gguf": generated.write_gguf("m.gguf", quant=kind).read_bytes() for tag, kind in kinds.items()}
    hub.repos["acme/m-GGUF"] = files
    options = [CPU, f"--set=engine.path={current}", "--set=validation.check_answer=false", "--context", 256]

    def downloaded():
        return {path.name for path in home.glob("models/acme*/*/*.gguf")}

    first = run("setup", "--yes", "--model", "acme/m-GGUF", *options)
    assert (first["verdict"], first["model"]["quant"], downloaded()) == ("passed", "Q8_0", {"m-Q8_0.gguf"})
    assert first["model"]["alternatives"][0]["quant"] == "Q5_K_M"
    assert run("setup", "--yes", "--set=model.quant=q4_k_m")["verdict"] == "passed"
    assert run("setup", "--update")["model"]["quant"] == "Q4_K_M" and downloaded() == {"m-Q8_0.gguf", "m-Q4_K_M.gguf"}
    run("remove", "default", "--yes")
