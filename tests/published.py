"""Our speed estimates for the machines and models of the outside corpus of published measurements."""

import json
import re
from statistics import median

from pinwright.engines.llamacpp.catalogue import CATALOGUE
from pinwright.engines.llamacpp.memory import speed
from pinwright.engines.llamacpp.memory.formula import ALL_LAYERS, Layout
from pinwright.engines.llamacpp.shape import from_entry
from pinwright.machine.facts import Machine

QWEN_7B = CATALOGUE.entry("qwen3-8b").model_copy(update={
    "parameters": 7_615_616_512, "vocabulary": 152064,
    "header": {"block_count": 28, "context_length": 131072, "embedding_length": 3584, "attention.head_count": 28,
               "attention.head_count_kv": 4},
})  # fmt: skip
SAME_SHAPE = {"qwen3.6-27b": "qwen3.8-27b", "qwen3.5-35b-a3b": "qwen3.6-35b-a3b"}
BITS = {
    "Q8_0": 8.5, "UD-Q8_K_XL": 10.2, "Q6_K": 6.56, "UD-Q4_K_XL": 5.05, "Q4_K_M": 4.9, "UD-Q4_K_M": 4.9, "Q4_0": 4.55,
    "IQ4_NL": 4.55, "IQ4_XS": 4.35, "Q4-XYZ-v2": 4.34, "UD-IQ4_XS": 4.1, "UD-Q3_K_XL": 3.8, "UD-IQ2_XXS": 2.1,
}  # fmt: skip
# By a part of the hardware's description: the GPU's name, its PCIe link in GB/s, and the CPU's cores.
PARTS = {
    "Ryzen AI Max": ("AMD Radeon 8060S", None, 16), "Ryzen AI 9": (None, None, 10), "A1000": ("RTX A1000", 8, 8),
    "5950X": ("RTX 5070 Ti", 32, 16), "5060 Laptop": ("RTX 5060 Laptop", 16, 8),
}  # fmt: skip


def rows(corpus):
    """Those of llama.cpp itself, less a known fault and tensor splits, which Pinwright never plans."""
    listed = next(each for each in json.loads((corpus / "speeds.json").read_bytes()).values() if isinstance(each, list))
    usable = [row for row in listed if row["engine"].startswith("llama.cpp") and "-sm tensor" not in row["flags"]]
    return [row for row in usable if "Not for calibration" not in (row["note"] or "")]


def halves(corpus):
    """Rows come in pairs that differ in one setting. Both of a pair go to the same half."""
    return [[row for row in rows(corpus) if (row["id"] - 1) // 2 % 2 == half] for half in (0, 1)]


def case(row):
    def number(pattern, default):
        return int(found[1]) if (found := re.search(pattern, row["flags"])) else default

    brand = {"apple": "Apple ", "amd": "AMD Radeon "}.get(row["class"], "")
    usual = (brand + row["hardware"], None, 8)
    name, bus, cores = next((parts for mark, parts in PARTS.items() if mark in row["hardware"]), usual)
    gpus = [{"name": name, "bus_gbps": bus}] if name else []
    machine = Machine.model_validate({"os": "linux", "ram_gib": 64, "cpu": {"cores": cores}, "gpus": gpus})
    model = row["model"].lower().replace(" ", "-")
    entry = CATALOGUE.entry(SAME_SHAPE.get(model, model)) or QWEN_7B
    if bits := BITS.get(row["quant"].split()[0]):
        entry = entry.model_copy(update={"sizes_gb": {entry.quant: entry.parameters * bits / 8e9}, "expert_bits": None})
    kv = found[1] if (found := re.search(r"(q\d_0) KV", row["flags"])) else "f16"
    layout = Layout(
        context=131072,
        k_type=kv,
        gpu_layers=number(r"-ngl (\d+)", ALL_LAYERS),
        cpu_experts=99 if "all experts" in row["flags"] else number(r"--n-cpu-moe (\d+)", 0),
        ubatch=number(r"-ub (\d+)", 512),
        mtp_depth=number(r"(?:n-max |MTP n=)(\d+)", 0),
    )
    return machine, from_entry(entry), layout, speed.USUAL_DEPTH + (row["depth_tokens"] or 0)


def ratios(cases, rates=speed.RATES):
    """Each estimate over its measurement, for prefill and for decode. `cases` pairs each row with its `case`."""
    prefill, decode = [], []
    for row, (machine, shape, layout, depth) in cases:
        ours = speed.estimate(speed.hardware_of(machine, machine.gpus, rates), shape, layout, depth)
        prefill += [ours.prefill / row["prompt_tps"]] if row["prompt_tps"] else []
        decode += [ours.decode / row["decode_tps"]]
    return prefill, decode


def median_error(found):
    return median(abs(ratio - 1) for ratio in found)
