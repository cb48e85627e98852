"""More hardware never gives a worse plan, and common machines get what their owners use."""

import random

import pytest

import generated
import machines_table as known
from fakes import installs
from machines_table import MACHINES, mac, pc, plan_on
from pinwright.engines.llamacpp import search
from pinwright.engines.llamacpp.catalogue import SEARCH
from pinwright.system.units import size
from support import faked, linux, posix, run

GPUS = [
    known.GTX_1650,
    known.GTX_1660,
    known.RTX_3060,
    known.RTX_3090,
    known.RTX_4060_LAPTOP,
    known.RTX_5060_TI,
    known.RX_7900_XTX,
    known.RADEON_780M,
    known.IRIS_XE,
]


def best(machine, use="chat", **more):
    return plan_on(machine, **{"model.id": "best", "model.use": use} | more)


def score_of(plan):
    return plan.model.choice.score.total


def causes(plan):
    return [finding.cause for finding in plan.findings]


def random_machine(dice):
    machine = pc(
        dice.choice([8, 16, 24, 32, 64]),
        dice.randint(2, 16),
        *dice.choices(GPUS, k=dice.choice([0, 1, 1, 2])),
        os=dice.choice(["linux", "windows"]),
    )
    for gpu in machine["gpus"]:
        if (gpu["vram_gib"] or 0) > 2:
            gpu["bandwidth_gbps"] = dice.randint(40, 1400)
    return machine


def improved(machine, dice):
    """Yields the machine again and again, each time with one more improvement."""
    machine["ram_gib"] += dice.choice([1, 8, 32])
    yield "RAM"
    machine["cpu"]["cores"] += dice.choice([1, 8])
    yield "cores"
    if discrete := [gpu for gpu in machine["gpus"] if "bandwidth_gbps" in gpu]:
        dice.choice(discrete)["vram_gib"] += dice.choice([0.25, 1, 8])
        yield "VRAM"
        dice.choice(discrete)["bandwidth_gbps"] *= dice.choice([1.05, 2])
        yield "a faster GPU"
    machine["gpus"] += pc(1, 1, dice.choice(GPUS))["gpus"]
    yield "another GPU"


@pytest.mark.parametrize("seed", range(8))
def test_more_hardware_never_lowers_the_score(seed):
    dice = random.Random(seed)
    machine = random_machine(dice)
    use = dice.choice(["chat", "coding", "vision"])
    before = score_of(best(machine, use))
    for improvement in improved(machine, dice):
        after = score_of(best(machine, use))
        assert after >= before * (1 - 1e-9), (improvement, use, machine)
        before = after


@pytest.mark.parametrize(
    "machine",
    [pc(24, 16, known.IRIS_XE), pc(16, 8, known.RTX_3060, known.GTX_1650), MACHINES["RTX 5060 Ti 16 GB, 32 GB"]],
)
def test_the_bounds_rule_out_no_better_plan(machine, monkeypatch):
    """The search is monotone because it finds the maximum, so its shortcuts must not change the result."""
    request = {"model.id": "qwen3.6-35b-a3b:Q4_K_M", "model.context": 16384}
    quick = score_of(plan_on(machine, **request))
    monkeypatch.setattr(search.Search, "_kept_by_speed", lambda *_: 1)
    monkeypatch.setattr(search.Search, "_most_kept_by_ram", lambda *_: 1)
    assert score_of(plan_on(machine, **request)) == quick


@pytest.mark.parametrize(
    ("fast", "slow", "use"), [(known.RTX_4090, known.GTX_1660, "coding"), (known.RTX_3090, known.RTX_3060, "chat")]
)
def test_a_slow_second_gpu_costs_nothing(fast, slow, use):
    alone = best(pc(64, 8, fast), use)
    both = best(pc(64, 8, slow, fast), use)
    assert both.model.id == alone.model.id == "qwen3.8-27b"
    assert both.footprint.decode_tps >= alone.footprint.decode_tps > 50


@pytest.mark.parametrize(
    "machine", [pc(32, 8, known.GTX_1650), pc(32, 8, known.IRIS_XE), pc(32, 8, known.RADEON_780M), pc(32, 7), pc(32, 4)]
)
def test_32_gb_keep_the_35b_beside_a_small_gpu_or_with_fewer_cores(machine):
    assert best(machine).model.id.startswith("qwen3.6-35b-a3b")


def test_16_gb_under_windows_code_with_mtp_and_a_faster_gpu_is_faster():
    slower, faster = (best(pc(32, 8, gpu, os="windows"), "coding") for gpu in (known.RTX_5060_TI, known.RTX_5070_TI))
    for plan in (slower, faster):
        assert plan.model.id == "qwen3.8-27b" and "draft-mtp" in plan.flags.get("--spec-type")
    assert 30 <= slower.footprint.decode_tps < faster.footprint.decode_tps / 1.5


@pytest.mark.parametrize(("machine", "use"), [("Mac M1 Pro, 32 GB", "coding"), ("Mac M4 Pro, 48 GB", "chat")])
def test_a_mac_gets_the_quick_moe(machine, use):
    plan = best(MACHINES[machine], use)
    assert plan.model.id.startswith("qwen3.6-35b-a3b") and plan.footprint.decode_tps > 25


def test_without_reasoning_a_slower_and_stronger_model_is_worth_the_wait():
    assert best(MACHINES["Mac M4 Pro, 48 GB"], **{"model.reasoning": "off"}).model.id == "qwen3.8-27b"


def test_the_reason_names_the_runner_up_and_both_sides():
    why = best(MACHINES["Mac M4 Pro, 48 GB"]).facts.recommended.why
    assert "it beats qwen3.8-27b because it answers sooner" in why and "is more capable (score 52 against 32.1)" in why


def test_a_recommendation_gives_the_speed_that_the_plan_does():
    plan = best(pc(32, 8) | {"speeds": {"cpu_gbps": 10}})
    assert plan.facts.recommended.decode_tps == pytest.approx(plan.footprint.decode_tps, abs=0.1)
    assert "tokens/s" not in plan.facts.recommended.why  # it is shown beside the plan's own figure


def test_a_larger_micro_batch_does_not_fill_a_gpu_that_is_slower_than_the_cpu():
    plan = best(pc(32, 8, ("Intel(R) UHD Graphics", None, None)))
    assert plan.flags.get("--ubatch-size") == "2048"
    assert plan.footprint.decode_tps == pytest.approx(plan.facts.recommended.decode_tps, abs=0.1)
    assert "slower" in plan.settings.table["memory.cpu_layers"].why


def test_the_warning_of_tight_ram_counts_the_larger_micro_batch():
    plan = known.plan_on(known.mac(16, "Apple M1"), **{"model.id": "gpt-oss-20b"})
    warning = next(finding for finding in plan.findings if finding.cause == "tight_ram")
    assert f"This takes {size(plan.footprint.ram)} of RAM" in warning.message


def test_the_backend_is_that_of_the_gpu_that_scores_best():
    plan = best(pc(64, 16, known.GTX_1650, ("AMD Radeon 8060S", 48, None)))
    assert plan.build.backend == "vulkan" and [use.gpu.vendor for use in plan.footprint.gpus] == ["amd"]


def test_the_cpu_runs_alone_where_the_gpu_is_slower_unless_the_gpu_is_asked_for():
    machine = pc(32, 16, ("Intel UHD Graphics 630", None, None))
    request = {"model.id": "qwen3.5-9b", "model.context": 8192}
    alone = plan_on(machine, **request)
    assert alone.flags.get("--device") == "none" and not alone.footprint.gpus and "gpu_unused" in causes(alone)
    assert plan_on(machine, **request | {"engine.backend": "vulkan"}).flags.get("--device") == "Vulkan0"


@pytest.mark.parametrize(
    ("request_", "mode"),
    [
        ({}, "tensor"),
        ({"engine.version": "9222"}, ""),
        ({"model.id": "flint"}, ""),
        ({"extra.args": ["-fa", "off"]}, ""),
    ],
)
def test_two_equal_gpus_split_each_layer_where_the_build_and_the_model_allow_it(request_, mode):
    plan = plan_on(MACHINES["2 x RTX 3090, 64 GB"], **{"model.id": "qwen3.8-27b"} | request_)
    assert plan.flags.get("--split-mode") == mode


@posix
def test_a_tensor_split_that_fails_is_tried_again_by_layer(monkeypatch):
    monkeypatch.setattr(search.Search, "_steps", only_tensor_split(search.Search._steps))
    engine = [f"--set=engine.path={installs.llama('bin', '11669', 'crash')}", "--set=engine.backend=cuda"]
    model = generated.write_gguf("m.gguf")
    result = run("setup", "--yes", "--model", model, *engine, env=faked(linux(64, 24, 24), {}), code=1)
    assert "Planned again" in result.said and "--split-mode" in result.said and "--split-mode" not in result["args"]


def only_tensor_split(steps):
    """A tiny model gains nothing from the tensor split, so this leaves no other choice while that is on offer."""

    def limited(self, devices, *args, **options):
        is_on_offer = any(each.tensor_parallel for each in self.situation.devices)
        return steps(self, devices, *args, **options) if devices.tensor_parallel == is_on_offer else iter(())

    return limited


def test_a_profile_keeps_its_gpus_when_others_would_be_chosen(cli, monkeypatch):
    machine = pc(64, 8, known.RTX_3060, known.RTX_3090)
    before = cli("setup", "--yes", "--model", "qwen3.5-9b", machine=machine)
    monkeypatch.setitem(SEARCH.__dict__, "cpu_alone", 100)
    after = cli("setup", "--yes", machine=machine)
    assert not after["changed"] and after["memory"] == before["memory"] and after["env"]["CUDA_VISIBLE_DEVICES"] == "1"
    assert "--device none" in cli("plan", "--update", "--name", "default", machine=machine).flags


def test_too_little_ram_is_a_warning():
    laptop = MACHINES["RTX 4060 Laptop 8 GB, 16 GB, Windows"]
    model = {"model.id": "gemma-4-26b-a4b"}
    assert "tight_ram" not in causes(plan_on(laptop | {"ram_available_gib": 14}, **model))
    (warning,) = plan_on(laptop | {"ram_available_gib": 8}, **model).findings
    assert warning.cause == "tight_ram" and "8.00 GiB is free" in warning.message
    assert "tight_ram" in causes(plan_on(mac(16, "Apple M2"), **{"model.id": "gpt-oss-20b"}))


def test_a_slow_first_request_is_given_in_minutes():
    (warning,) = (each for each in best(pc(32, 8), "coding").findings if each.cause == "slow_prefill")
    assert 14 <= int(warning.message.split(" minutes")[0].split()[-1]) <= 29
    assert "slow_prefill" not in causes(best(MACHINES["RTX 3090, 64 GB"], "coding"))


def test_gemma_4_keeps_an_exact_kv_cache_and_whole_images():
    plan = plan_on(MACHINES["RTX 3060 12 GB, 32 GB, Windows"], **{"model.id": "gemma-4-26b-a4b", "model.use": "vision"})
    assert "--cache-type-k" not in plan.flags
    assert (
        plan_on(pc(32, 8), **{"model.id": "gemma-4-12b", "model.use": "vision"}).flags.count("--ubatch-size", 0) >= 1120
    )


def test_an_integrated_gpu_leaves_a_large_table_on_disk():
    plan = plan_on(pc(125, 16, ("AMD Radeon 8060S", 0.5, None)), **{"model.id": "qwen3.8-flash-next"})
    assert plan.flags.get("--lazy-mode") == "on"
