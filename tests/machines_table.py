"""What Pinwright chooses on twelve common machines for three uses. Run it to write docs/choices.md anew."""

import os
import tempfile
from pathlib import Path

from pinwright.machine.facts import Machine
from pinwright.pipeline.plan import trial_plan
from pinwright.system.units import short_tokens
from pinwright.ui.views import rounded_speed

PAGE = Path(__file__).resolve().parents[1] / "docs/choices.md"
INTRO = """# What Pinwright chooses

This is `plan --model best` on twelve common machines, with llama.cpp 1.1.0. Speeds are
[estimates](measurements.md#speed-estimates) of prefill and decode, in tokens/s.
`tests/machines_table.py` writes this page, and a test holds the planner to it.
[llama.cpp's page](llama-cpp.md#how-a-plan-is-chosen) gives the order of the choice.

| Machine | Use | Model | Quant | Context | KV | Placement | Draft | Prefill | Decode |
| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |
"""


def pc(ram, cores, *gpus, os="linux"):
    listed = [{"name": name, "vram_gib": vram, "compute_capability": capability} for name, vram, capability in gpus]
    return {"os": os, "ram_gib": ram, "cpu": {"cores": cores}, "driver": "595.1", "gpus": listed}


def mac(ram, name):
    return {"os": "macos", "arch": "arm64", "ram_gib": ram, "cpu": {"cores": 10}, "gpus": [{"name": name}]}


RTX_3090 = ("NVIDIA GeForce RTX 3090", 24, "8.6")
MACHINES = {
    "No GPU, 8 cores, 32 GB": pc(32, 8),
    "RTX 4060 Laptop 8 GB, 16 GB, Windows": pc(16, 8, ("NVIDIA GeForce RTX 4060 Laptop GPU", 8, "8.9"), os="windows"),
    "RTX 3060 12 GB, 32 GB, Windows": pc(32, 6, ("NVIDIA GeForce RTX 3060", 12, "8.6"), os="windows"),
    "RTX 5060 Ti 16 GB, 32 GB": pc(32, 8, ("NVIDIA GeForce RTX 5060 Ti", 15.9, "12.0")),
    "RTX 3090, 64 GB": pc(64, 8, RTX_3090),
    "RTX 4090, 64 GB, Windows": pc(64, 16, ("NVIDIA GeForce RTX 4090", 24, "8.9"), os="windows"),
    "RTX 5090, 96 GB": pc(96, 16, ("NVIDIA GeForce RTX 5090", 31.8, "12.0")),
    "2 x RTX 3090, 64 GB": pc(64, 12, RTX_3090, RTX_3090),
    "RX 7900 XTX, 32 GB": pc(32, 8, ("AMD Radeon RX 7900 XTX", 24, None)),
    "Strix Halo, 96 of 128 GB carved out": pc(31, 16, ("AMD Radeon 8060S", 96, None), os="windows"),
    "Mac M4, 24 GB": mac(24, "Apple M4"),
    "Mac M3 Ultra, 96 GB": mac(96, "Apple M3 Ultra"),
}


def plan_on(machine, **values):
    return trial_plan(Machine.model_validate(machine | {"file": "machine.json"}), values)


def row(name, use):
    plan = plan_on(MACHINES[name], **{"model.id": "best", "model.use": use})
    settings, footprint = plan.settings, plan.footprint
    if not footprint.gpus:
        place = "CPU"
    elif settings["memory.gpu_layers"] <= len(plan.model.shape.layers):
        place = "layers in RAM"
    else:
        place = "experts in RAM" if settings["memory.cpu_layers"] else ["GPU", "2 GPUs"][len(footprint.gpus) - 1]
    draft = plan.flags.get("--spec-type").replace("draft-", "").replace("-mod", "").replace(",", ", ")
    cells = [name, use, plan.model.id, plan.model.quant, short_tokens(footprint.context), settings["memory.kv_type"]]
    return [*cells, place, draft, rounded_speed(footprint.prompt_tps), rounded_speed(footprint.decode_tps)]


def page():
    rows = [row(name, use) for name in MACHINES for use in ("chat", "coding", "vision")]
    return INTRO + "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PINWRIGHT_HOME"]:
        PAGE.write_text(page(), encoding="utf-8")
