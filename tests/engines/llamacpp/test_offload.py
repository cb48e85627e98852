"""llama.cpp's rules for speed, and what `tune` benchmarks against them, for a 30B MoE on a 12 GiB GPU."""

import json

import pytest

import generated
from pinwright.checks import benchmark
from pinwright.config.flags import Flags
from pinwright.machine.facts import Machine
from pinwright.pipeline import observe
from pinwright.pipeline.plan import planned
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request
from support import GIB, editing, gpu, linux, set_flag

REQUEST = {"model.id": "qwen3-30b-a3b", "model.quant": "Q4_K_M", "engine.version": "12359"}
MOE = [f"--set={key}={value}" for key, value in REQUEST.items()]


def pc(bus=None, cores=16, vram=12, ram=64):
    return linux(ram, cpu={"cores": cores, "features": ["avx2"]}) | {"gpus": [gpu(vram) | {"bus_gbps": bus}]}


def number(words, flag):
    return int(words[words.index(flag) + 1]) if flag in words else None


def plan_for(machine, **more):
    machine = Machine.model_validate(machine | {"file": "m.json"})
    return planned(observe.intent(PLAN, machine, Request(REQUEST | more), Profile("default")))


def test_the_micro_batch_grows_only_where_weights_are_copied(cli):
    split, whole = (cli("plan", *MOE, machine=pc(vram=vram)) for vram in (12, 32))
    assert number(split["args"], "--ubatch-size") == 2048 and "--ubatch-size" not in whole["args"]
    assert split["memory"]["vram_bytes"] <= 11 * GIB


@pytest.mark.parametrize(
    ("machine", "option", "cached"),
    [
        (pc(64), "", True),
        (pc(None, cores=4), "", True),
        (pc(32), "", False),
        (pc(None), "", False),
        (pc(8, cores=4), "", False),
        (pc(64, ram=24), "", False),
        (pc(64, vram=20), "", False),
        (pc(64, vram=6), "", False),
        (pc(64), "engine.version=9222", False),
        (pc(64), "memory.cpu_layers=30", False),
        (pc(64), "memory.pin_experts=off", False),
        (pc(64), "memory.pin_limit_gib=12", False),
        (pc(64), "extra.args=--load-mode mmap", False),
    ],
)
def test_experts_are_cached_on_the_gpu_where_that_pays(cli, machine, option, cached):
    plan = cli("plan", *MOE, *([f"--set={option}"] if option else []), machine=machine)
    assert ("--moe-cache-mib" in plan["args"]) == cached
    assert plan["memory"]["vram_bytes"] <= (machine["gpus"][0]["vram_gib"] - 1) * GIB
    assert not cached or plan.pin("experts")


@pytest.mark.parametrize("vram", [9.5, 10, 11, 12, 16])
def test_whole_layers_take_a_third_of_the_room_unless_the_cache_gets_too_small(vram):
    plan = plan_for(pc(64, vram=vram))
    experts, in_ram = [layer.experts for layer in plan.model.shape.layers], plan.flags.count("--n-cpu-moe", 0)
    cache, whole = plan.flags.count("--moe-cache-mib", 0) * 2**20, sum(experts[in_ram:])
    assert cache > 1.9 * whole and bool(whole) == (vram > 10)
    assert cache > 0.98 * sum(experts[:in_ram]) / (3 if whole else 4)


@pytest.mark.parametrize(
    ("vram", "more", "rows", "batch"),
    [(12, {}, 4096, 4096), (9.2, {}, 2048, None), (12, {"extra.args": ["--batch-size", "1024"]}, None, 1024)],
)
def test_a_cache_gives_up_a_tenth_at_most_for_a_larger_micro_batch(vram, more, rows, batch):
    words = plan_for(pc(64, vram=vram), **more).flags.words
    assert "--moe-cache-mib" in words
    assert (number(words, "--ubatch-size"), number(words, "--batch-size")) == (rows, batch)


def test_each_value_for_speed_has_its_reason(cli):
    plan = cli("plan", *MOE, machine=pc(64))
    for flag in ("--threads", "--ubatch-size", "--batch-size", "--moe-cache-mib"):
        assert plan["settings"][flag]["value"] == number(plan["args"], flag) and plan["settings"][flag]["why"]


def test_a_cache_counts_towards_the_estimated_speed():
    emptied = plan_for(pc(64), **{"memory.cpu_layers": 48})
    assert plan_for(pc(64)).footprint.decode_tps > 1.3 * emptied.footprint.decode_tps


def test_no_cache_is_added_beneath_a_tune_that_placed_layers(cli, home):
    cli("setup", "--yes", *MOE, machine=pc(32))
    path = next(p for p in (home / "profiles/default").glob("*.json") if p.name != "engine.json")
    record = json.loads(path.read_bytes())
    record["state"]["tuning"] = {"when": "2026-01-01", "args": ["--n-cpu-moe", "30"], "basis": {}}
    path.write_text(json.dumps(record))
    args = cli("plan", machine=pc(64))["args"]
    assert number(args, "--n-cpu-moe") == 30 and "--moe-cache-mib" not in args


@pytest.mark.parametrize("bus", [32, 64])
def test_the_other_placement_is_benchmarked_first_and_every_candidate_fits(bus):
    plan = plan_for(pc(bus))
    found = plan.engine.levers(plan).flags
    assert bool(number(found[0], "--moe-cache-mib")) == (bus == 32) and "--n-cpu-moe" in found[0]
    assert {number(words, "--ubatch-size") for words in found} == ({None, 1024, 4096} if bus == 32 else {None, 2048})
    assert number(found[-1], "--n-cpu-moe") == 48 and number(found[-1], "--moe-cache-mib")
    assert any("--threads" in words for words in found) == (bus == 32)
    for words in found:
        args = plan.flags.overlaid(Flags.parse(words, plan.engine.template)).words
        (use,) = plan.engine.estimate(plan.facts, plan.config | {"args": args}).gpus
        assert 10.5 * GIB < use.needed <= 11 * GIB


def test_experts_that_the_user_placed_stay_where_they_are():
    plan = plan_for(pc(64), **{"memory.cpu_layers": 40})
    raced = {word for words in plan.engine.levers(plan).flags for word in words}
    assert "--ubatch-size" in raced and not raced & {"--n-cpu-moe", "--moe-cache-mib"}


def test_a_coding_profile_gets_the_context_that_agents_need(cli):
    plan = cli("plan", "--model=gpt-oss-20b", "--set=model.use=coding", machine=pc())
    assert number(plan["args"], "--ctx-size") == 65536


@pytest.mark.parametrize(("vram", "version", "drafts"), [(24, "12359", True), (8, "12359", False), (24, "9222", False)])
def test_a_draft_head_is_used_where_build_and_memory_allow(cli, vram, version, drafts):
    plan = cli("plan", "--model=gemma-4-12b", f"--set=engine.version={version}", machine=pc(vram=vram))
    assert ("--spec-type draft-mtp" in plan.flags) == ("--model-draft" in plan["args"]) == drafts


def test_no_cache_is_added_where_pinning_was_taken_out_by_hand(cli, home):
    cli("setup", "--yes", *MOE, machine=pc(32))
    with editing(home) as config:
        set_flag(config, "--load-mode", None)
    assert not {"--load-mode", "--moe-cache-mib"} & set(cli("plan", machine=pc(64))["args"])


def test_layers_that_are_placed_by_hand_take_the_place_of_the_cache(cli, home):
    cli("setup", "--yes", *MOE, machine=pc(64))
    with editing(home) as config:
        set_flag(config, "--n-cpu-moe", "36")
    args = cli("plan", machine=pc(64))["args"]
    assert number(args, "--n-cpu-moe") == 36 and "--moe-cache-mib" not in args


def lever_flags(machine, **more):
    plan = plan_for(machine, **more)
    return [" ".join(words) for words in plan.engine.levers(plan).flags]


def test_drafts_are_benchmarked_at_other_depths_and_where_the_model_spills():
    dense = {"model.id": "qwen3.8-27b:Q4_K_M", "model.use": "coding"}
    assert lever_flags(pc(vram=24), **dense)[:2] == ["--spec-draft-n-max 3", "--spec-type draft-mtp"]
    spilled = lever_flags(pc(vram=12), **dense)
    assert (
        spilled[0].startswith("--spec-type draft-mtp,ngram-mod --spec-draft-n-max 2") and "--n-gpu-layers" in spilled[0]
    )
    assert "--spec-type ngram-mod" in lever_flags(pc(), **{"model.use": "coding"})


def test_a_dense_model_that_spills_is_tried_with_only_feed_forward_weights_in_ram():
    model = generated.write_gguf("m.gguf", layers=12, width=512)
    request = {"model.id": str(model), "model.context": 256, "memory.vram_limit_gib": 0.66}
    assert any("--n-gpu-layers 999 --n-cpu-ffn" in words for words in lever_flags(pc(), **request))


def test_several_gpus_are_tried_in_parallel_and_a_cache_with_the_cpus_help():
    assert "--split-mode tensor" in lever_flags(linux(64, 20, 6), **{"model.id": "qwen3-32b"})
    assert "--split-mode layer" in lever_flags(linux(64, 16, 16), **{"model.id": "qwen3-32b"})
    assert "--moe-cache-cpu-share 0.25" in lever_flags(pc(64))


def test_an_amd_gpu_is_offered_the_other_backend():
    plan = plan_for(linux(64, gpus=[{"name": "AMD Radeon RX 7900 XTX", "vram_gib": 24}]))
    assert plan.engine.levers(plan).advice[0].hint.command[-1] == "engine.backend=rocm"


def test_a_slow_machine_gets_shorter_prompts():
    def longest(machine):
        plan = plan_for(machine, **{"model.use": "coding"})
        workload = benchmark.workload_of(plan, 10)
        assert workload.is_conversation
        return max(len(requests[0]["body"]["prompt"]) for requests in workload.requests)

    assert longest(pc(vram=32)) > 20 * longest(linux(64, cpu={"cores": 2}))


@pytest.mark.parametrize(("more", "slots"), [({"model.use": "coding"}, 2), ({}, 1), ({"server.slots": 3}, 3)])
def test_each_slot_gets_a_whole_context(more, slots):
    plan = plan_for(pc(vram=24), **{"model.id": "qwen3.5-9b"} | more)
    assert (plan.flags.count("--parallel", 0), plan.flags.count("--ctx-size", 0)) == (
        slots,
        slots * plan.footprint.context,
    )
    assert "--kv-unified" not in plan.flags and "--cache-reuse" not in plan.flags  # a hybrid's cache cannot shift
