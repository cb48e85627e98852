"""The engine's own allocator: against the formulas on sparse files, which nothing loads, and as `setup` asks it."""

import itertools
import subprocess
import sys

import pytest

import generated
from pinwright.machine.facts import Machine
from pinwright.profiles.profile import Profile
from pinwright.propose import propose, sized
from pinwright.request.request import Request
from support import linux, run

pytestmark = pytest.mark.real
SHAPES = """llama-3.1-8b qwen3-30b-a3b gemma-3-12b gpt-oss-20b deepseek-v2-lite qwen3-next-80b gemma-4-e4b
granite-4-h-small"""


@pytest.mark.parametrize("shape", SHAPES.split())
def test_the_formula_is_within_3_percent_of_the_engine(current, corpus, tmp_path, shape):
    model, errors = tmp_path / "model.gguf", []
    subprocess.run([sys.executable, corpus.parent / "shapes.py", shape, model], check=True)
    try:
        for context, (kv, rows) in itertools.product((8192, 65536), (("fp16", "512"), ("int8", "2048"))):
            asked = {"engine.path": str(current), "model.id": str(model), "model.context": context}
            asked |= {"memory.kv_type": kv, "extra.args": ["-ub", rows]}
            guessed = propose(Machine(**linux(256)), Request(asked), Profile("default"))
            told = sized(guessed, guessed.engine.size(guessed))
            assert (guessed.footprint.sized_by, told.footprint.sized_by) == ("formula", "engine")
            errors.append(guessed.footprint.ram / told.footprint.ram - 1)
    finally:
        model.unlink()
    print(shape, *(f"{error:+.1%}" for error in errors))
    assert max(map(abs, errors)) < 0.03


def test_a_model_is_sized_from_its_header_alone(current, hub):
    data = generated.write_gguf("m.gguf", layers=24).read_bytes()
    hub.repos["acme/m"], hub.fault = {"m-F16.gguf": data}, 403
    request = ["setup", "--yes", f"--set=engine.path={current}", "--set=validation.check_answer=false"]
    remote = run(*request, "--model", "acme/m:F16", code=1)["memory"]
    assert remote["sized_by"] == "engine" and hub.sent < len(data) / 2
    assert remote == run(*request, "--model", "m.gguf")["memory"]


def test_a_draft_takes_memory_and_its_buffers_are_not_the_models(current):
    model, draft = generated.write_gguf("m.gguf", layers=12), generated.write_gguf("d.gguf", layers=3)
    request = [
        "setup",
        "--yes",
        "--model",
        model,
        f"--set=engine.path={current}",
        "--set=validation.check_answer=false",
    ]
    alone, drafted = run(*request), run(*request, f"--set=model.draft={draft}")
    assert drafted["memory"]["ram_bytes"] > alone["memory"]["ram_bytes"] + draft.stat().st_size
    assert drafted.check("engine-decode")["measured"]["kv"] == alone.check("engine-decode")["measured"]["kv"]
