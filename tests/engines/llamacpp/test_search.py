"""The choice of quant, context, KV type and draft, and of the model itself."""

import pytest

import generated
import machines_table
import published
from fakes import installs
from machines_table import MACHINES, mac, pc, plan_on
from pinwright.engines.llamacpp.memory import speed
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.models import file_names
from pinwright.machine.facts import Machine
from pinwright.store.hub_files import HubFile
from support import GIB, linux, posix

GPU_16, GPU_24 = MACHINES["RTX 5060 Ti 16 GB, 32 GB"], MACHINES["RTX 3090, 64 GB"]
LAPTOP = MACHINES["RTX 4060 Laptop 8 GB, 16 GB, Windows"]


def plan_27b(machine, use="coding", **more):
    return plan_on(machine, **{"model.id": "qwen3.8-27b", "model.use": use} | more)


def is_on_gpu(plan):
    return plan.flags.get("--n-gpu-layers") == "999" and "--n-cpu-moe" not in plan.flags


def test_the_table_of_choices_is_current():
    assert machines_table.PAGE.read_text(encoding="utf-8") == machines_table.page()


# The owners' rows of the outside corpus, by their ids.
@pytest.mark.parametrize(
    ("machine", "row_id"),
    [("RTX 3090, 64 GB", 26), ("RTX 4090, 64 GB, Windows", 28), ("RTX 5090, 96 GB", 30), ("RX 7900 XTX, 32 GB", 44),
     ("RTX 5060 Ti 16 GB, 32 GB", 32), ("Strix Halo, 96 of 128 GB carved out", 46), ("Mac M3 Ultra, 96 GB", 47)],
)  # fmt: skip
def test_a_choice_is_as_fast_as_its_owners_or_has_a_better_quant(corpus, machine, row_id):
    row = next(row for row in published.rows(corpus) if row["id"] == row_id)
    its_machine, shape, layout, _ = published.case(row)
    depth = speed.depth_for("coding", 65536)
    theirs = speed.estimate(speed.hardware_of(its_machine, its_machine.gpus), shape, layout, depth)
    ours = plan_27b(MACHINES[machine])
    assert is_on_gpu(ours) and ("draft-mtp" in ours.flags.get("--spec-type")) == bool(layout.mtp_depth)
    assert ours.footprint.decode_tps >= 0.95 * theirs.decode or ours.model.shape.bits > shape.bits


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_16_gb_holds_the_27b_with_an_agents_context(system):
    plan = plan_27b(GPU_16 | {"os": system})
    assert is_on_gpu(plan) and plan.footprint.context == 65536 and plan.model.shape.bits >= 3.5
    assert plan.footprint.vram <= 14.9 * GIB and not any(each.severity == "warning" for each in plan.findings)


def test_idle_vram_buys_a_better_quant():
    one = plan_27b(GPU_24, "chat")
    assert 5 < one.model.shape.bits < plan_27b(MACHINES["RTX 5090, 96 GB"], "chat").model.shape.bits


def test_a_very_small_quant_is_only_for_keeping_a_model_on_the_gpu():
    twelve = pc(32, 6, machines_table.RTX_3060)
    kept, spilled, best = plan_27b(twelve), plan_27b(LAPTOP | {"ram_gib": 32}), plan_on(twelve, **{"model.id": "best"})
    assert is_on_gpu(kept) and kept.model.shape.bits < 3.5 and "low_bit_quant" in [f.cause for f in kept.findings]
    assert not is_on_gpu(spilled) and 3.5 <= spilled.model.shape.bits < 5 and spilled.footprint.context == 65536
    assert best.model.shape.bits >= 3.5


@pytest.mark.parametrize(
    ("machine", "depth"), [("RTX 3090, 64 GB", 2), ("RTX 5090, 96 GB", 4), ("Mac M3 Ultra, 96 GB", 0)]
)
def test_the_depth_of_mtp_follows_the_gpu(machine, depth):
    assert plan_27b(MACHINES[machine], "chat").flags.count("--spec-draft-n-max", 0) == depth


def test_mtp_is_budgeted_for_and_its_file_is_downloaded_only_where_it_is_used():
    on, off = (plan_27b(GPU_24, **{"model.draft": draft, "model.quant": "Q4_K_M"}) for draft in ("mtp", "off"))
    assert on.footprint.vram - on.footprint.kv > off.footprint.vram - off.footprint.kv + GIB / 4
    roomy, tight = (plan_on(machine, **{"model.id": "qwen3.6-35b-a3b"}) for machine in (GPU_24, GPU_16))
    assert "draft" in roomy.model.sidecars and "--model-draft" in roomy.flags and not tight.model.sidecars


@pytest.mark.parametrize("request_", [{"model.id": "qwen3.8-27b:iq4_xs"}, {"model.quant": "IQ4_XS"}])
def test_a_named_quant_is_taken(request_):
    plan = plan_27b(GPU_24, **request_)
    assert plan.model.quant == "UD-IQ4_XS" and plan.model.download_bytes == pytest.approx(14.25e9)
    assert [each.quant for each in plan.model.alternatives] == ["UD-Q4_K_S", "UD-Q3_K_XL"]


def test_a_profile_keeps_its_quant_until_another_is_asked_for(cli):
    first = cli("setup", "--yes", "--model", "qwen3.8-27b", machine=GPU_16)["model"]["quant"]
    for words in (["--update"], ["--set", "model.use=coding"]):
        assert cli("setup", "--yes", *words, machine=GPU_24)["model"]["quant"] == first == "UD-Q3_K_XL"
    assert cli("setup", "--yes", "--set", "model.quant=auto", machine=GPU_24)["model"]["quant"] == "UD-Q4_K_XL"
    assert cli("plan", "--set", "model.quant=Q9_X", machine=GPU_24, code=2).causes == ["unknown_model"]


def test_best_is_resolved_once(cli):
    first = cli("setup", "--yes", "--model", "BEST", machine=LAPTOP)["model"]["id"]
    assert cli("setup", "--update", machine=GPU_24)["model"]["id"] == first != "qwen3.8-27b"
    again = cli("setup", "--yes", "--model", "best", "--set", "model.use=coding", machine=GPU_24)
    assert again["model"]["id"] == "qwen3.8-27b"


def test_the_giant_and_the_other_engine_are_offered_and_not_taken(cli):
    plan = cli("plan", "--model", "best", machine=GPU_24)
    assert plan["model"]["id"] == "qwen3.8-27b" and plan["download_bytes"] < 25 * GIB
    assert plan.causes == ["other_engine"]
    plan = cli("plan", "--model", "best", machine=mac(192, "Apple M2 Ultra"))
    assert plan["model"]["id"] == "qwen3.8-27b" and plan.causes == ["larger_model"] and "flash-next" in plan.said
    assert "--engine strata" in cli("plan", "--model", "qwen3.8-27b", "--context", "1M", machine=GPU_24, code=3).said


def test_the_starter_names_the_recommendation_for_the_use(cli):
    said = cli("plan", "--set", "model.use=coding", machine=GPU_16).said
    assert "qwen3.8-27b" in said and "64K" in said


@pytest.mark.parametrize("machine", [linux(8, cpu={"cores": 4}), linux(16, 4), linux(16, 6), mac(8, "Apple M1")])
def test_a_small_machine_gets_64k_for_coding(machine):
    assert plan_on(machine, **{"model.id": "best", "model.use": "coding"}).footprint.context == 65536


def test_what_streams_from_disk_does_not_fit(cli):
    rows = {row["id"]: row for row in cli("models", machine=LAPTOP)["models"]}
    assert not rows["unsloth:Q8_0"]["fits"] and "disk" in rows["unsloth:Q8_0"]["why"]
    assert [row["fits"] for row in rows.values() if row["recommended"]] == [True]


def test_stratas_estimate_is_near_its_makers_figure():
    plan = plan_on(pc(64, 6, ("RTX 5070", 12, "12.0")), **{"engine.name": "strata", "model.id": "qwen:Q2_0"})
    assert (plan.footprint.prompt_tps, plan.footprint.decode_tps) == pytest.approx((2650, 94), rel=0.15)


@pytest.mark.parametrize(("ram", "carved"), [(31, 96), (125, 0.5)])
def test_strix_halo_holds_gpt_oss_120b(ram, carved):
    plan = plan_on(pc(ram, 16, ("AMD Radeon 8060S", carved, None)), **{"model.id": "gpt-oss-120b"})
    (use,) = plan.footprint.gpus
    assert is_on_gpu(plan) and use.planned < use.capacity and (plan.footprint.ram < 2 * GIB) == (carved == 96)


@pytest.mark.parametrize("model", ["qwen3.8-27b", "gemma-4-26b-a4b", "gpt-oss-20b"])
def test_the_prompt_cache_fits_beside_a_model_in_unified_memory(model):
    assert "tight_ram" not in [each.cause for each in plan_on(mac(24, "Apple M4"), **{"model.id": model}).findings]


def test_one_slow_decode_does_not_wreck_the_estimates():
    machine = Machine.model_validate(pc(32, 8))
    shape, layout = plan_on(pc(32, 8), **{"model.id": "qwen3.5-9b"}).model.shape, Layout(8192)

    def after(*measured):
        learnt = machine
        for tps in measured:
            learnt = learnt.model_copy(update={"speeds": speed.measured_rates(learnt, shape, layout, [], tps)})
        return speed.estimate(speed.hardware_of(learnt, []), shape, layout).decode

    assert after(0.01) == pytest.approx(after() / 2) and after(8, 0.01) == pytest.approx(8, rel=0.01)


def test_only_quants_of_the_same_model_that_this_engine_loads_are_candidates():
    names = [
        "m-Q4_K_M.gguf",
        "m-Q4_0.gguf",
        "m-IQ4_KS.gguf",
        "other-Q6_K.gguf",
        "mmproj-m-Q8_0.gguf",
        "m-ud-q3_k_xl.gguf",
    ]
    names += ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf", "m-Q5_K_M-00001-of-00002.gguf"]
    found = file_names.sizes_by_quant([HubFile(name=name, size=1) for name in names], names[0])
    assert found == {"Q4_K_M": 1, "UD-Q3_K_XL": 1, "Q8_0": 2}


@posix
def test_a_repository_without_gguf_files_names_those_that_have_them(cli, hub):
    hub.repos["acme/m"] = {"config.json": b"{}", "model.safetensors": b"weights"}
    hub.repos["someone/m-GGUF"] = {"m-Q8_0.gguf": generated.write_gguf("m.gguf").read_bytes()}
    hub.quantised = [("acme/m", "someone/m-GGUF"), ("acme/other", "someone/other-GGUF")]
    result = cli("setup", "--yes", "--model", "acme/m", f"--set=engine.path={installs.llama('bin')}", code=2)
    assert "someone/m-GGUF" in result.said and "other-GGUF" not in result.said and hub.sent < 1000
