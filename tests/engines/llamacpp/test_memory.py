"""What `setup` does with the sizer's answer. A fake gives a GPU's row; tests/real and tests/gpu ask real ones."""

import json
import sys
from pathlib import Path

import pytest

import generated
from fakes import installs
from support import editing, faked, linux, posix, run

pytestmark = posix
MIB = 2**20
ON_GPU = faked(linux(64, 24), {})
# A layer's experts take 3 MiB. As the real one does, it lists a cache of experts under "context".
SIZER = f"""#!{sys.executable}
import json, sys
args = sys.argv[1:]
def number(flag): return int(args[args.index(flag) + 1]) if flag in args else 0
with open(__file__ + ".asked", "a") as log: print(json.dumps(args), file=log)
in_ram = 3 * number("--n-cpu-moe")
print("CUDA0", 42 - in_ram, 6 + number("--moe-cache-mib"), COMPUTE)
print("Host", in_ram, 0, 1)
"""


def setup(compute, *options, model=None, code=0, build="11669"):
    engine = installs.llama("bin", build)
    installs.script(engine.with_name("llama-fit-params"), SIZER.replace("COMPUTE", str(compute)))
    model = model or generated.write_gguf("m.gguf", "qwen3moe", 12)
    settings = [f"--set={each}" for each in (f"engine.path={engine}", "memory.kv_type=fp16", *options)]
    return run("setup", "--yes", "--model", model, "--context", "1K", *settings, env=ON_GPU, code=code)


def test_an_answer_that_does_not_fit_is_planned_for_before_the_download(hub):
    hub.repos["acme/m"] = {"m-F16.gguf": generated.write_gguf("m.gguf", "qwen3moe", 12).read_bytes()}
    hub.fault = 403
    roomy, tight = (setup(n, "memory.vram_limit_gib=0.75", model="acme/m:F16", code=1) for n in (10, 95))
    assert roomy["memory"]["sized_by"] == tight["memory"]["sized_by"] == "engine"
    assert "--n-cpu-moe" not in roomy["args"] and "--n-cpu-moe" in tight["args"]
    assert tight["memory"]["vram_bytes"] <= 768 * MIB


def test_the_users_overrides_are_part_of_the_question():
    setup(10, "extra.args=-ot exps=CPU --top-k 7")
    asked = json.loads(Path("bin/llama-fit-params.asked").read_text().splitlines()[-1])
    assert "exps=CPU" in asked and "--top-k" not in asked


def test_a_cache_of_experts_takes_vram_once_and_is_no_kv():
    plain, cached = (setup(10, f"extra.args=--n-cpu-moe 12 --moe-cache-mib {mib}")["memory"] for mib in (0, 200))
    assert cached["kv_bytes"] == plain["kv_bytes"]
    assert cached["vram_bytes"] - plain["vram_bytes"] == pytest.approx(200 * MIB, abs=MIB)


@pytest.mark.parametrize(
    ("flag", "sized_by"),
    [("-kvu", "formula"), ("-no-kvu", "formula"), ("--embeddings", "formula"), ("--metrics", "engine")],
)
def test_a_stored_answer_lapses_with_a_hand_edit_that_it_depends_on(home, flag, sized_by):
    setup(10, "extra.args=--parallel 2")
    with editing(home) as config:
        config["args"].append(flag)
    assert run("setup", "--yes", env=ON_GPU)["memory"]["sized_by"] == sized_by


def test_the_sizer_is_given_no_flag_that_only_the_server_takes():
    setup(10, "extra.args=--parallel 2 --kv-unified")
    asked = json.loads(Path("bin/llama-fit-params.asked").read_text().splitlines()[-1])
    assert "--kv-unified" not in asked and asked[asked.index("--parallel") + 1] == "1"


def test_the_kernels_scratch_is_added_to_the_engines_answer():
    small, large = (setup(500, f"extra.args=-ub {rows}", build="9222")["memory"] for rows in (256, 1024))
    assert small["sized_by"] == "engine" and large["vram_bytes"] > small["vram_bytes"] + MIB
