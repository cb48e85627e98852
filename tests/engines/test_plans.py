"""llama.cpp's placement and FreeToken's banks."""

import json
from pathlib import Path

import pytest

import generated
from pinwright.engines.freetoken import shape
from pinwright.engines.llamacpp import checks
from pinwright.engines.llamacpp.builds import conda_forge
from pinwright.machine.facts import Machine
from pinwright.system.home import quote
from support import GIB, WINDOWS, WSL, editing, gpu, linux

MOE = ["--model", "qwen3-30b-a3b"]


def value(result, key):
    return result["settings"][key]["value"]


def test_experts_leave_the_gpu_before_layers_do(cli):
    plans = [cli("plan", *MOE, machine=linux(64, vram)) for vram in (8, 12, 16, 32)]
    kept = [value(plan, "memory.cpu_layers") for plan in plans]
    assert kept == sorted(set(kept), reverse=True) and kept[-1] == 0
    for plan, vram in zip(plans, (8, 12, 16, 32), strict=True):
        assert "--n-gpu-layers 999" in plan.flags and plan["memory"]["vram_bytes"] <= (vram - 1) * GIB
    assert plans[0].pin("experts")["bytes"] > 10 * GIB and "--load-mode none" in plans[0].flags


def test_experts_are_mapped_where_they_cannot_be_pinned(cli):
    result = cli("plan", *MOE, machine=WSL | {"gpus": linux(0, 12)["gpus"]})
    assert "--load-mode" not in result["args"] and not result.pin("experts")


def test_a_model_that_fits_the_best_gpu_uses_only_that(cli):
    result = cli("plan", "--model", "qwen3-8b", machine=linux(64, 6, 24))
    assert result["env"]["CUDA_VISIBLE_DEVICES"] == "1" and "--tensor-split" not in result["args"]


def test_two_gpus_share_the_layers(cli):
    result = cli("plan", "--model", "qwen3-32b", machine=linux(64, 16, 6))
    shares = result["args"][result["args"].index("--tensor-split") + 1].split(",")
    assert sum(map(int, shares)) == 65 and result["env"]["CUDA_VISIBLE_DEVICES"] == "0,1"


@pytest.mark.parametrize(
    ("version", "present", "absent"),
    [
        ("5649", "--flash-attn --n-gpu", "--n-cpu-moe"),
        ("6191", "--n-cpu-moe", "--cache-ram"),
        ("7880", "--fit off", "--load-mode"),
        ("v1.0.0", "--load-mode none", "--no-mmap"),
    ],
)
def test_flags_follow_the_build(cli, version, present, absent):
    flags = cli("plan", *MOE, "--set", f"engine.version={version}", machine=linux(64, 12)).flags
    assert present in flags and absent not in flags


@pytest.mark.parametrize(
    ("machine", "backend"),
    [
        (linux(64, gpus=[{"name": "AMD Radeon RX 7900 XTX", "vram_gib": 24}]), "vulkan"),
        ({"os": "macos", "ram_gib": 64, "gpus": [{"name": "Apple M3 Max"}]}, "metal"),
        (linux(64, 24, driver="470.1"), "cpu"),
    ],
)
def test_other_gpus_skip_the_cuda_checks(cli, machine, backend):
    result = cli("setup", "--yes", machine=machine)
    assert (
        value(result, "engine.backend") == backend
        and result.check("pins")["status"] == "skipped"
        and not result["pins"]
    )


@pytest.mark.parametrize(
    ("driver", "capability", "variants"),
    [
        ("580.97", "8.9", {"6800": "cuda126", "7700": "cuda130"}),
        ("560.1", "8.9", {"6800": "cuda126", "7700": "cuda129"}),
        ("580.97", "6.1", {"6800": "cuda126", "7700": "cuda129"}),
        ("580.97", "12.0", {"7700": "cuda130"}),
    ],
)
def test_the_package_variant_follows_the_gpu_and_driver(driver, capability, variants):
    offered = [tuple(pair.split()) for pair in ("9222 cpu", "7700 cuda130", "7700 cuda129", "6800 cuda126")]
    machine = Machine.model_validate(linux(64, driver=driver, gpus=[gpu(24, capability)]))
    assert conda_forge.suitable(machine, "cuda", offered) == variants
    assert conda_forge.suitable(machine, "cpu", offered) == {"9222": "cpu"}


def test_a_gpu_profile_is_never_replanned_for_the_cpu(cli):
    cli("setup", "--yes", machine=linux(64, 24))
    assert cli(
        "setup", "--update", machine=linux(64, unknown={"gpus": "unknown, because of a mismatch"}), code=1
    ).causes == ["gpu_unreadable"]


def test_what_cannot_fit_is_refused_with_the_nearest_that_can(cli):
    assert cli("plan", "--context", "16K", machine=linux(), code=3)["nearest"] == {"model.context": 8192}
    assert cli("plan", "--model", "gpt-oss-120b", machine=linux(16), code=3)["nearest"] == {
        "model.id": "gemma-4-26b-a4b"
    }


def test_buffers_in_real_gpu_logs(corpus):
    logged = checks.logged_buffers((corpus / "llama-cpp-logs/experts-mapped.log").read_text(encoding="utf-8"))
    assert (logged["CPU_Mapped", "model"], logged["CUDA0", "KV"]) == (1154 << 20, 96 << 20)


@pytest.mark.parametrize(
    ("method", "layers", "experts", "hidden", "inner", "banks", "gib"),
    [
        ("mxfp4", 36, 128, 2880, 2880, 6, 56.8),
        ("modelopt", 40, 256, 2048, 512, 6, 17.0),
        ("fp8", 40, 256, 2048, 512, 4, 30.0),
        ("", 48, 128, 2048, 768, 2, 54.0),
    ],
)
def test_bank_sizes(method, layers, experts, hidden, inner, banks, gib):
    text = {
        "num_hidden_layers": layers,
        "num_experts": experts,
        "hidden_size": hidden,
        "moe_intermediate_size": inner,
        "num_attention_heads": 16,
    }
    found = shape.from_config(
        {"text_config": text, "quantization_config": {"quant_method": method}},
        "m",
        {"wide-nvfp4-scales", "padded-fp8-scales"},
    )
    assert (len(found.banks), round(found.bank_bytes / GIB, 1)) == (banks, gib)


def test_freetoken_from_a_folder_and_a_gguf(cli):
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text("\ufeff" + json.dumps(generated.TINY_MOE), encoding="utf-8")
    if cli("detect")["os"] != "linux":
        pytest.skip("a Linux machine's paths are not this machine's")
    result = cli("plan", "--engine", "freetoken", "--model", "tiny", machine=linux(64, 24))
    assert (
        result["expected"] == {"kv_per_token": 2048, "moe_per_expert": 196608}
        and "--kv-reserve-tokens 2048" in result.flags
    )
    assert [(pin["count"], pin["bytes"]) for pin in result["pins"]] == [(4, 1 << 20), (4, 1 << 19)]
    packed = cli(
        "plan", "--engine", "freetoken", "--model", generated.write_gguf("m.gguf", "qwen3moe"), machine=linux(64, 24)
    )
    assert packed["expected"]["moe_per_expert"] == 3 * 256 * 256 * 2


def test_freetoken_above_the_ceiling(cli):
    request, machine = (
        ["plan", "--engine", "freetoken", "--model", "openai/gpt-oss-120b"],
        WSL | {"pin_ceiling_gib": {"register": 30}},
    )
    result = cli(*request, machine=machine)
    assert "--moe-cpu-layers auto" in result.flags and 27 * GIB < result["memory"]["pinned_bytes"] < 30 * GIB
    assert float(result["env"]["FREETOKEN_PIN_BUDGET_GB"]) == 28.5
    old = cli(*request, "--set", "engine.version=0.1.2", machine=machine, code=3)
    assert old.causes[0] == "windows_pin_budget" and "needs freetoken 0.1.3" in old.said
    estimated = cli(
        *request,
        "--set",
        "engine.version=0.1.2",
        machine=WSL | {"pin_ceiling_gib": {}, "host_ram_gib": 100, "ram_gib": 90},
    )
    assert "estimated" in estimated.said
    assert cli(*request, machine=WINDOWS, code=3).causes == ["unsupported_os"]
    assert (
        cli("setup", "--yes", *request[1:], "--set", "extra.args=--memory-ratio 7", machine=WSL, code=1).causes[0]
        == "malformed_flag"
    )


def test_a_gpu_is_charged_for_the_drivers_context(cli):
    """On the GPU, llama-server takes some 600 MiB that its log does not list."""
    result = cli("plan", "--model", generated.write_gguf("m.gguf"), "--context", 256, machine=linux(64, 24))
    assert 500 << 20 < result["memory"]["vram_bytes"] - result["expected"]["gpu_model"] < 700 << 20


@pytest.mark.parametrize(
    "flags", ["-ub 2048", "-ctk f16 -ctv f16", "-ctk f16", "-c 40000", "-np 4 -kvu", "-fa off -ub 256"]
)
@pytest.mark.parametrize("by", ["extra.args", "hand"])
def test_placement_allows_for_the_users_own_flags(cli, home, flags, by):
    machine = linux(64, 12)
    cli("setup", "--yes", *MOE, machine=machine)
    if by == "hand":
        with editing(home) as config:
            config["args"] += flags.split()
    result = cli("setup", "--yes", *(["--set", f"extra.args={flags}"] if by != "hand" else []), machine=machine)
    assert 10.3 * GIB < result["memory"]["vram_bytes"] <= 11 * GIB


def test_a_vram_limit_binds_a_fixed_number_of_layers(cli):
    request = ["plan", "--model", "qwen3-8b", "--set", "memory.gpu_layers=99", "--set"]
    assert cli(*request, "memory.vram_limit_gib=7", machine=linux(64, 24))["memory"]["vram_bytes"] <= 7 * GIB
    refused = cli(*request, "memory.vram_limit_gib=3", machine=linux(64, 24), code=3)
    assert refused.causes[0] == "vram_exhausted" and refused["nearest"] == {"memory.gpu_layers": "auto"}


@pytest.mark.parametrize("version", ["3.0.0", "0.5.0", ">=3.0.0"])
def test_a_release_that_is_not_known_is_not_taken_for_another(cli, version):
    assert cli("plan", "--set", f"engine.version={version}", machine=linux(), code=3).causes[0] == "no_such_version"


def test_reasons_and_ceilings_shown_are_those_of_the_plan(cli):
    roomy = cli("plan", "--model", "qwen3-4b", machine=linux(64, 80))["settings"]["model.context"]
    assert roomy["value"] == 32768 and "fits" not in roomy["why"]
    assert "of 1.00 GiB" in cli("plan", *MOE, machine=WSL | {"gpus": linux(0, 12)["gpus"]}, text=True).out


def test_a_remedy_names_its_profile(cli):
    said = cli("plan", "--name", "my work", machine=linux(64, 24, driver="470.1")).said
    assert f"pinwright setup --yes --set engine.backend=cuda --name {quote('my work')}" in said


def test_the_ceiling_that_a_plan_obeys_is_among_those_shown_for_the_machine(cli):
    assert "of 1.00 GiB" in cli("plan", "--model", "gpt-oss-120b", machine=WSL, text=True).out
    assert "by cudaHostAlloc, 1.00 GiB (measured)" in cli("detect", machine=WSL, text=True).out
    assert "cudaHostAlloc" not in cli("detect", machine=linux(64, 24), text=True).out


@pytest.mark.parametrize(("vram", "most"), [(80, "4"), (24, "1")])
def test_a_router_keeps_as_many_models_as_its_largest_members_allow(cli, vram, most):
    members = {"small": "qwen3-1.7b", "tiny": "qwen3-4b", "large": "qwen3-30b-a3b", "larger": "qwen3-32b"}
    for name, model in members.items():
        cli("setup", "--yes", "--name", name, "--model", model, "--context", "8K", machine=linux(64, vram))
    assert (
        f"--models-max {most}"
        in cli(
            "setup", "--yes", "--name", "serve", f"--set=server.profiles={','.join(members)}", machine=linux(64, vram)
        ).flags
    )
