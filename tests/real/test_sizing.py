"""The formulas against the engine's own allocator, on sparse files of well-known shapes. Nothing loads them."""

import itertools
import subprocess
import sys

import pytest

from pinwright.machine.facts import Machine
from pinwright.profiles.profile import Profile
from pinwright.propose import propose, sized
from pinwright.request.request import Request
from support import linux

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
