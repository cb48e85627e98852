"""Whole commands on a real GPU. TEST_LLAMA_SERVER names a CUDA llama-server, and TEST_FT FreeToken's `ft`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import generated
from pinwright.engines.llamacpp.checks import _look_at_image
from support import GIB, TESTS, free_port, http, processes_of, run, started

pytestmark = pytest.mark.gpu
MIB = 2**20


def program(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def vram_of(home):
    import pynvml

    pynvml.nvmlInit()
    running = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return sum(each.usedGpuMemory for each in running if each.pid in {ours.pid for ours in processes_of(home)})


def test_strata_at_1m_with_two_slots_is_rehearsed_with_no_strata():
    Path("r.toml").write_text(
        '[engine]\nname = "strata"\nversion = "0.1.45"\n[model]\nid = "qwen:IQ3_S"\ncontext = "1M"\n'
        '[extra]\nargs = "--batch 2"\n'
    )
    result = run("validate", "--from", "r.toml", "--require", "pins", "--require", "memory-decode")
    print(*result["checks"], sep="\n")
    assert [check["status"] for check in result["checks"]] == ["passed", "passed", "passed", *["skipped"] * 4]
    assert result.pin("kv")["count"] == 36 and result.check("pins")["measured"]["pinned_bytes"] > 84 * GIB


def test_probe_stops_at_its_cap_and_is_kept():
    result = run("probe", "--cap-gib", 4)
    print(result["methods"])
    for method in result["methods"].values():
        assert (method["stop"], method["held_bytes"]) == ("cap", 4 * GIB)
        assert method["pinned_bytes_per_second"] > method["pageable_bytes_per_second"]
    machine = run("detect")
    assert (machine["pin_at_least_gib"], machine["pin_ceiling_gib"]) == ({"alloc": 4, "register": 4}, {})


@pytest.fixture(scope="module")
def moe(tmp_path_factory):
    path = generated.write_gguf(tmp_path_factory.mktemp("moe") / "moe.gguf", "qwen3moe", 12, 1024, 32)
    engine = f"engine.path={program('TEST_LLAMA_SERVER')}"
    return ["--model", path, "--set", engine, "--set", "validation.check_answer=false"]


@pytest.mark.parametrize(
    "options", [["memory.vram_limit_gib=2.2", "model.context=8K"], ["model.context=32K", "memory.kv_type=int8"],
                ["memory.gpu_layers=7", "model.context=8K"]], ids=str,
)  # fmt: skip
def test_llama_cpp_matches_its_plan(home, moe, options):
    port = free_port()
    result = run("setup", "--yes", *moe, "--set", f"server.port={port}", *(f"--set={option}" for option in options))
    measured, planned = result.check("engine-decode")["measured"], result["expected"]
    with started(home, port):
        assert http(port, "/completion", {"prompt": "a b c " * 300, "n_predict": 8})
        vram = vram_of(home)
    print(
        result.flags,
        result["checks"],
        planned,
        f"VRAM planned {result['memory']['vram_bytes'] / MIB:.0f} MiB, used {vram / MIB:.0f}",
        sep="\n",
    )
    assert [check["status"] for check in result["checks"]] == [*["passed"] * 5, "skipped", "skipped"]
    assert ("--n-cpu-moe" in result["args"]) == ("vram_limit" in options[0])
    for key in ("gpu_model", "pinned_model", "kv"):
        assert planned[key] == pytest.approx(measured[key], rel=0.02, abs=MIB if key != "pinned_model" else 3 * MIB)
    assert result["memory"]["sized_by"] == "engine" and result["memory"]["vram_bytes"] == pytest.approx(vram, rel=0.1)


@pytest.mark.parametrize("companion", ["projector", "head", "draft"])
def test_a_projector_or_a_draft_matches_its_plan(home, companion):
    port = free_port()
    settings = [f"engine.path={program('TEST_LLAMA_SERVER')}", "validation.check_answer=false", f"server.port={port}"]
    if companion == "projector":
        model, flag = generated.write_gguf("m.gguf", "gemma3", 6), "--mmproj"
        generated.write_projector("mmproj-F32.gguf")
        settings += ["model.use=vision"]
    elif companion == "draft":
        model, flag = generated.write_gguf("m.gguf", layers=12), "--model-draft"
        settings += [f"model.draft={generated.write_gguf('d.gguf', layers=3)}"]
    else:
        model, flag = generated.write_gguf("m.gguf", "qwen35", 4, head="inside"), "--spec-type"
        settings += ["extra.args=--spec-type draft-mtp"]
    result = run("setup", "--yes", "--model", model, "--context", 2048, *(f"--set={each}" for each in settings))
    with started(home, port):
        assert http(port, "/completion", {"prompt": "a b c " * 100, "n_predict": 8})
        if companion == "projector":  # its workspace is taken at the first image
            (request,) = _look_at_image().requests
            assert http(port, request["path"], request["body"] | {"max_tokens": 1})
        planned, vram = result["memory"]["vram_bytes"], vram_of(home)
    print(f"{companion}: VRAM planned {planned / MIB:.0f} MiB, used {vram / MIB:.0f}")
    assert flag in result["args"] and result["memory"]["sized_by"] == "engine"
    # Wider than the spread of drivers' contexts, and narrower than a companion's own workspace.
    assert planned == pytest.approx(vram, abs=100 * MIB)


def test_llama_cpp_without_its_pins_is_degraded(moe):
    refusing = {"GGML_CUDA_NO_PINNED": "1"}
    result = run("setup", "--yes", *moe, "--context", 4096, "--set", "memory.cpu_layers=6", env=refusing)
    assert result["verdict"] == "degraded" and "silent_pin_fallback" in result.causes
    run("validate", "--ci", env=refusing, code=1)


def test_llama_cpp_with_a_hidden_gpu_says_so(moe):
    result = run("setup", "--yes", *moe, env={"CUDA_VISIBLE_DEVICES": ""}, code=1)
    assert "no_usable_gpu" in result.causes and "CUDA_VISIBLE_DEVICES" in result.said


def test_freetoken_matches_its_plan_and_serves_under_a_cap(tmp_path, home):
    ft = program("TEST_FT")
    python = Path(ft).with_name("python") if Path(ft).with_name("python").exists() else sys.executable
    make = f"import sys; sys.path.insert(0, {str(TESTS)!r}); import generated; generated.write_checkpoint('tiny')"
    subprocess.run([python, "-c", make], check=True)
    request = ["--engine", "freetoken", "--model", tmp_path / "tiny", "--set", f"engine.path={ft}"]
    request += ["--set", "validation.check_answer=false", "--set", "memory.vram_limit_gib=6"]
    result = run("setup", "--yes", *request)
    print(result.flags, result["checks"], result["expected"], sep="\n")
    assert result["verdict"] == "passed" and "answer check was off" in result.check("engine-decode")["detail"]
    assert result["expected"].items() <= result.check("engine-decode")["measured"].items()
    assert result.check("exposure")["status"] == "passed"

    run("start", "--detach")
    listeners = {each.laddr for process in processes_of(home) for each in process.net_connections() if not each.raddr}
    run("stop")
    print(listeners)
    assert ("127.0.0.1", 1920) in listeners and {address.ip for address in listeners} == {"127.0.0.1"}

    cap = {"FREETOKEN_SIMULATE_PIN_CAP_GB": "0.004"}
    unconstrained = run("validate", env=cap, code=1)
    assert unconstrained.causes[0] == "pin_budget_exceeded"
    planned = run("setup", "--yes", "--set", "memory.pin_limit_gib=0.004", env=cap)
    print(planned.flags, planned["env"], planned["checks"], sep="\n")
    assert planned["verdict"] == "passed" and "--moe-cpu-layers auto" in planned.flags
