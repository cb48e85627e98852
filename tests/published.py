"""Our speed estimates for the machines and models of the outside corpus of published measurements."""

import json
import re
from dataclasses import replace
from statistics import median

from machines_table import plan_on
from pinwright.engines.llamacpp.catalogue import CATALOGUE
from pinwright.engines.llamacpp.memory import footprint, speed
from pinwright.engines.llamacpp.memory.formula import ALL_LAYERS, Layout
from pinwright.engines.llamacpp.shape import from_entry, resized
from pinwright.machine.facts import Machine

QWEN_7B = CATALOGUE.entry("qwen3-8b").model_copy(update={
    "parameters": 7_615_616_512, "vocabulary": 152064, "quant": "Q8_0", "sizes_gb": {"Q8_0": 8.1},
    "header": {"block_count": 28, "context_length": 131072, "embedding_length": 3584, "attention.head_count": 28,
               "attention.head_count_kv": 4},
})  # fmt: skip
SAME_SHAPE = {
    "qwen3.6-27b": "qwen3.8-27b",
    "qwen3.5-35b-a3b": "qwen3.6-35b-a3b",
    "qwen3.6-35b-a3b": "qwen3.6-35b-a3b-mtp",  # the rows use this publisher's files
}
# For quants that the catalogue's repository does not have.
BITS = {"Q4_0": 4.55, "IQ4_NL": 4.55, "Q4-XYZ-v2": 4.41}
# By a part of the hardware's description: the GPU's name, its PCIe link in GB/s, and the CPU's cores.
PARTS = {
    "Ryzen AI Max": ("AMD Radeon 8060S", None, 16), "Ryzen AI 9": (None, None, 10), "A1000": ("RTX A1000", 8, 8),
    "5950X": ("RTX 5070 Ti", 32, 16), "5060 Laptop": ("RTX 5060 Laptop", 16, 8),
}  # fmt: skip


def rows(corpus):
    """Those of llama.cpp itself in speeds.json, less a known fault. The constants are fitted to these."""
    listed = next(each for each in json.loads((corpus / "speeds.json").read_bytes()).values() if isinstance(each, list))
    usable = [row for row in listed if row["engine"].startswith("llama.cpp")]
    return [row for row in usable if "Not for calibration" not in (row["note"] or "")]


def shape_of(entry, quant):
    size = CATALOGUE.bytes_at(entry, quant) or entry.parameters * BITS[quant] / 8
    return resized(from_entry(entry), size / entry.bytes)


def case(row):
    def number(pattern, default):
        return int(found[1]) if (found := re.search(pattern, row["flags"])) else default

    brand = {"apple": "Apple ", "amd": "AMD Radeon "}.get(row["class"], "")
    usual = (brand + row["hardware"].removeprefix("Mac mini "), None, 8)
    name, bus, cores = next((parts for mark, parts in PARTS.items() if mark in row["hardware"]), usual)
    count = 2 if row["class"] == "nvidia-multi" else 1
    gpus = [{"name": name, "bus_gbps": bus}] * count if name else []
    machine = Machine.model_validate({"os": "linux", "ram_gib": 64, "cpu": {"cores": cores}, "gpus": gpus})
    model = row["model"].lower().replace(" ", "-")
    entry = CATALOGUE.entry(SAME_SHAPE.get(model, model)) or QWEN_7B
    kv = found[1] if (found := re.search(r"(q\d_0) KV", row["flags"])) else "f16"
    layout = Layout(
        context=131072,
        k_type=kv,
        gpu_layers=number(r"-ngl (\d+)", ALL_LAYERS),
        cpu_experts=99 if "all experts" in row["flags"] else number(r"--n-cpu-moe (\d+)", 0),
        ubatch=number(r"-ub (\d+)", 512),
        mtp_depth=number(r"(?:n-max |MTP n=)(\d+)", 0),
        tensor_parallel="-sm tensor" in row["flags"],
    )
    return machine, shape_of(entry, row["quant"].split()[0]), layout, speed.USUAL_DEPTH + (row["depth_tokens"] or 0)


def ratios(cases, rates=speed.RATES):
    """Each estimate over its measurement, for prefill and for decode. `cases` pairs each row with its `case`."""
    prefill, decode = [], []
    for row, (machine, shape, layout, depth) in cases:
        ours = speed.estimate(speed.rated(machine, machine.gpus, rates), shape, layout, depth)
        prefill += [ours.prefill / row["prompt_tps"]] if row["prompt_tps"] else []
        decode += [ours.decode / row["decode_tps"]]
    return prefill, decode


def held_out_ratios(corpus):
    """Each decode estimate over its measurement, for the reports of speeds-2.json."""
    reports = json.loads((corpus / "speeds-2.json").read_bytes())
    return [_decode_of(report) / report["their_decode_tps"] for report in reports]


def _decode_of(report):
    """Plans the owner's model, context and KV type, and estimates it with the draft and the split that they used."""
    flags = report["their_flags"]
    values = {"model.id": report["model"], "model.context": report["context"]}
    if not CATALOGUE.entry(report["model"]):
        return plan_on(report["machine"], **values, **{"engine.name": "strata"}).footprint.decode_tps
    values["model.id"] = SAME_SHAPE.get(report["model"], report["model"]) + ":" + report["quant"]
    values["memory.kv_type"] = found[0] if (found := re.search(r"q\d_0(?= KV| -ctv)", flags)) else "f16"
    mtp = re.search(r"MTP ?(\d*)", flags)
    values["model.draft"] = "mtp" if mtp else "off"
    plan = plan_on(report["machine"], **values)
    _, shape, layout, gpus = footprint.arrangement(plan.facts, plan.config)
    # The owners kept every layer on the GPU, also where our reserve would not.
    layout = replace(layout, gpu_layers=ALL_LAYERS, tensor_parallel="-sm tensor" in flags)
    if mtp and mtp[1]:
        layout = replace(layout, mtp_depth=int(mtp[1]))
    if experts := re.search(r"--n-cpu-moe (\d+)", flags):
        layout = replace(layout, cpu_experts=int(experts[1]))
    # None of the owners used a cache of experts.
    return speed.decode_speed(speed.rated(plan.facts.machine, gpus), shape, replace(layout, expert_cache=0))


def median_error(found):
    return median(abs(ratio - 1) for ratio in found)


def far_off(found):
    """How many estimates are off by over 40%."""
    return sum(abs(ratio - 1) > 0.4 for ratio in found)
