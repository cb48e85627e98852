import random
from dataclasses import replace

import pytest

import published
from machines_table import plan_on
from pinwright.engines.llamacpp.catalogue import CATALOGUE, RATES
from pinwright.engines.llamacpp.memory import speed
from pinwright.engines.llamacpp.memory.formula import ALL_LAYERS, Layout
from pinwright.engines.llamacpp.shape import from_entry
from pinwright.machine.facts import Gpu, Machine

DENSE = from_entry(CATALOGUE.entry("qwen3.8-27b"))
MOE = from_entry(CATALOGUE.entry("qwen3.6-35b-a3b-mtp"))
ON_GPU = Layout(32768, gpu_layers=ALL_LAYERS)


def hardware(*gpus, cores=8, **facts):
    listed = [{"name": gpu} if isinstance(gpu, str) else gpu for gpu in gpus]
    machine = Machine.model_validate({"os": "linux", "ram_gib": 64, "cpu": {"cores": cores}, "gpus": listed, **facts})
    return speed.hardware_of(machine, machine.gpus)


def decode(shape, *gpus, **layout):
    return speed.decode_speed(hardware(*gpus), shape, replace(ON_GPU, **layout))


def test_the_estimates_hold_on_the_reports_that_they_were_fitted_to(corpus):
    prefill, decodes = published.ratios([(row, published.case(row)) for row in published.rows(corpus)])
    assert published.median_error(prefill) < 0.1
    assert published.median_error(decodes) < 0.1


def test_the_estimates_hold_on_the_reports_that_were_held_out(corpus):
    found = published.held_out_ratios(corpus)
    assert published.median_error(found) <= 0.15
    assert published.far_off(found) <= len(found) / 7


def test_a_moe_on_a_fast_gpu_is_limited_by_its_kernels():
    shape = published.shape_of(CATALOGUE.entry("qwen3.6-35b-a3b-mtp"), "Q6_K")
    assert 190 < decode(shape, "RTX 5090") < 250  # its bandwidth alone would allow over 500


def test_each_layer_is_rated_on_the_gpu_that_holds_it():
    fast, slow = decode(DENSE, "RTX 3090"), decode(DENSE, "RTX 3060")
    assert decode(DENSE, "RTX 3090", "RTX 3060", split=(1, 0)) == pytest.approx(fast)
    assert decode(DENSE, "RTX 3090", "RTX 3060", split=(2, 1)) == pytest.approx(3 / (2 / fast + 1 / slow), rel=0.05)


def test_a_tensor_split_gains_what_owners_report():
    for name in ("RTX 5060 Ti", "RTX 3090"):
        assert 1.29 < decode(DENSE, name, name, tensor_parallel=True) / decode(DENSE, name, name) < 1.8


def test_better_hardware_never_lowers_an_estimate():
    rng = random.Random(7)
    for _ in range(150):
        shape = from_entry(rng.choice(CATALOGUE.models))
        gpus = [{"name": "RTX 4070", "bandwidth_gbps": rng.uniform(100, 900)} for _ in range(rng.randrange(3))]
        layout = Layout(
            32768,
            gpu_layers=rng.choice([10, ALL_LAYERS]),
            cpu_experts=rng.choice([0, 20]),
            split=tuple(rng.randint(1, 9) for _ in gpus),
            tensor_parallel=len(gpus) == 2 and rng.random() < 0.5,
        )
        facts = {"cores": rng.randint(1, 40), "ram_gbps": rng.choice([None, rng.uniform(10, 200)])}
        better = [hardware(*gpus, **facts | {"cores": facts["cores"] + 1})]
        if facts["ram_gbps"]:
            better.append(hardware(*gpus, **facts | {"ram_gbps": facts["ram_gbps"] * 1.2}))
        if gpus:
            faster = {"name": "RTX 4090", "bandwidth_gbps": gpus[-1]["bandwidth_gbps"] * 1.2}
            better.append(hardware(*gpus[:-1], faster, **facts))
        before = speed.estimate(hardware(*gpus, **facts), shape, layout)
        for each in better:
            after = speed.estimate(each, shape, layout)
            assert after.prefill >= before.prefill
            assert after.decode >= before.decode


def test_no_gpus_name_is_hidden_by_an_earlier_one():
    for name, (bandwidth, tflops) in RATES.gpus.items():
        assert speed.ratings(Gpu(name=name), 0) == (bandwidth, tflops), name


def test_an_integrated_gpu_is_as_fast_as_the_ram():
    slow, fast = (hardware("Intel(R) Iris(R) Xe Graphics", ram_gbps=gbps) for gbps in (40, 80))
    assert speed.decode_speed(fast, DENSE, ON_GPU) > 1.3 * speed.decode_speed(slow, DENSE, ON_GPU)


def test_a_range_is_given_where_little_is_known():
    def width(rated, layout):
        found = speed.decode_range(rated, MOE, layout, speed.USUAL_DEPTH)
        assert not found or found[0] < speed.decode_speed(rated, MOE, layout) < found[1]
        return found and found[1] / found[0]

    in_ram = replace(ON_GPU, cpu_experts=30)
    assert width(hardware("RTX 4090"), ON_GPU) is None
    assert width(hardware("RTX 9999"), ON_GPU) > 2
    assert width(hardware("RTX 4090"), in_ram) > width(hardware("RTX 4090", ram_gbps=50), in_ram)
    assert width(hardware(speeds={"cpu_gbps": 30}), in_ram) is None


def test_a_coding_profile_is_estimated_at_an_agents_depth():
    machine = {"os": "linux", "ram_gib": 64, "gpus": [{"name": "RTX 3090", "vram_gib": 24}]}
    request = {"model.id": "qwen3.8-27b:UD-IQ4_XS", "model.context": 65536, "model.draft": "off"}
    chat, coding = (plan_on(machine, **request, **{"model.use": use}).footprint for use in ("chat", "coding"))
    assert 0.75 < coding.decode_tps / chat.decode_tps < 0.92  # an owner measured 0.83 between 4K and 32K
