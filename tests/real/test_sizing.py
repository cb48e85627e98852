"""The engine's own allocator: against the formulas on sparse files, which nothing loads, and as `setup` asks it."""

import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import generated
from pinwright.checks.suite import with_measured_memory
from pinwright.machine.facts import Machine
from pinwright.pipeline.proposal import propose
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request
from pinwright.system import programs
from pinwright.system.units import MIB
from support import faked, linux, run

pytestmark = [pytest.mark.real, pytest.mark.slow]
LAVAPIPE = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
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
            guessed = propose(PLAN, Machine(**linux(256)), Request(asked), Profile("default"))
            told = with_measured_memory(guessed)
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


def logged(log, pattern):
    """The sum of the figures, in bytes, that the engine printed as it really loaded."""
    return sum(map(float, re.findall(rf"{pattern} += +([\d.]+) MiB", log))) * MIB


def sizing_request(current, *flags):
    settings = [f"engine.path={current}", "validation.check_answer=false", f"extra.args={' '.join(flags)}"]
    return ["setup", "--yes", "--context", 2048, *(f"--set={each}" for each in settings)]


def taken(log, device):
    """By a model and its head. The head's graph is printed once more, after speculation is set up."""
    once = log.partition("common_specu:")[0]
    return logged(once, rf"{device} +(?:model|KV|RS|compute) buffer size")


def log_of_a_real_load(result, *more):
    words = [result["config"]["exe"], *result["args"], "--port", "0", "-lv", "4", "--no-repack", "--load-mode", "none"]
    return programs.run([*words, *more], os.environ, timeout=600, until=re.compile(b"listening on"))[1]


@pytest.mark.parametrize("flash", ["on", "off"])
def test_a_projector_is_sized_by_the_engine_before_its_download(current, hub, flash):
    model, projector = generated.write_gguf("m.gguf", "gemma3"), generated.write_projector("mmproj-F32.gguf")
    hub.repos["acme/m"], hub.fault = {"m-F16.gguf": model.read_bytes(), projector.name: projector.read_bytes()}, 403
    request = sizing_request(current, "-fa", flash)
    remote = run(*request, "--model", "acme/m:F16", "--set=model.use=vision", code=1)["memory"]
    assert hub.sent < projector.stat().st_size
    blind, seeing = (run(*request, "--model", model, f"--set=model.use={use}") for use in ("chat", "vision"))
    assert remote == seeing["memory"]
    graph = logged(log_of_a_real_load(seeing), "reserve_compute_meta: +CPU compute buffer size")
    added = seeing["memory"]["ram_bytes"] - blind["memory"]["ram_bytes"]
    assert added == pytest.approx(projector.stat().st_size + graph, rel=0.01)


@pytest.mark.parametrize("head", ["inside", "alone"])
def test_a_draft_head_is_sized_with_its_model(current, head):
    shape = {"architecture": "qwen35", "layers": 8, "width": 1024}
    model, flags = generated.write_gguf("m.gguf", **shape, head=head if head == "inside" else None), []
    if head == "alone":
        flags = ["-md", str(generated.write_gguf("mtp-m.gguf", **shape, head=head))]
    result = run(*sizing_request(current, "--spec-type draft-mtp --spec-draft-n-max 2", *flags), "--model", model)
    in_ram = taken(log_of_a_real_load(result), "CPU")
    assert result["memory"]["ram_bytes"] == pytest.approx(in_ram, abs=6 * MIB)  # six figures, each cut to a MiB
    assert result.check("engine-decode")["measured"]["kv"] == pytest.approx(result["memory"]["kv_bytes"], abs=MIB)


def test_a_build_that_cannot_size_a_projector_keeps_the_allowance(build):
    model, projector = generated.write_gguf("m.gguf", "gemma3", 6), generated.write_projector("mmproj-F32.gguf")
    request = [*sizing_request(build("7880")), "--model", model]
    blind, seeing = (run(*request, f"--set=model.use={use}")["memory"] for use in ("chat", "vision"))
    assert seeing["ram_bytes"] - blind["ram_bytes"] == projector.stat().st_size + 300 * MIB


@pytest.mark.skipif(not LAVAPIPE, reason="needs Mesa's Vulkan driver for the CPU")
def test_a_gpus_share_is_what_a_load_takes_there(current, monkeypatch):
    """Debian's Vulkan build, with Mesa's software device for a GPU."""
    monkeypatch.setenv("VK_ICD_FILENAMES", str(LAVAPIPE[0]))
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    machine = linux(24, distribution="debian", gpus=[{"name": "AMD Radeon RX 7900 XTX"}])
    settings = ["engine.source=debian", "engine.backend=vulkan", "memory.gpu_layers=999"]
    settings += ["validation.check_answer=false", "extra.args=--spec-type draft-mtp"]
    settings += ["validation.timeout_seconds=600"]  # compiling the shaders takes about a minute
    model = generated.write_gguf("m.gguf", "qwen35", 4, head="inside")
    options = ["--model", model, "--context", 512, *(f"--set={each}" for each in settings)]
    result = run("setup", "--yes", *options, env=faked(machine))
    on_device = taken(log_of_a_real_load(result, "--no-warmup"), "Vulkan0")
    assert on_device > model.stat().st_size and result["memory"]["sized_by"] == "engine"
    assert result["memory"]["vram_bytes"] - 640 * MIB == pytest.approx(on_device, abs=5 * MIB)
