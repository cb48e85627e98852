"""What Pinwright chooses on common machines for three uses. Run it to write docs/choices.md anew."""

import os
import tempfile
from pathlib import Path

from pinwright.machine.facts import Machine
from pinwright.pipeline.plan import trial_plan
from pinwright.system.units import short_tokens
from pinwright.ui.views import rounded_speed

PAGE = Path(__file__).resolve().parents[1] / "docs/choices.md"
INTRO = """# What Pinwright chooses

This is `plan --model best` on common machines, with llama.cpp 1.1.0. Speeds are
[estimates](measurements.md#speed-estimates) of prefill and decode, in tokens/s.
Coding is estimated with 32K tokens in the context.
`tests/machines_table.py` writes this page, and a test holds the planner to it.
[llama.cpp's page](llama-cpp.md#how-a-plan-is-chosen) explains the score.

| Machine | Use | Model | Quant | Context | KV | Placement | Draft | Prefill | Decode |
| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |
"""


def pc(ram, cores, *gpus, os="linux"):
    listed = [{"name": name, "vram_gib": vram, "compute_capability": capability} for name, vram, capability in gpus]
    return {"os": os, "ram_gib": ram, "cpu": {"cores": cores}, "driver": "595.1", "gpus": listed}


def mac(ram, name):
    return {"os": "macos", "arch": "arm64", "ram_gib": ram, "cpu": {"cores": 10}, "gpus": [{"name": name}]}


RTX_3060 = ("NVIDIA GeForce RTX 3060", 12, "8.6")
RTX_3090 = ("NVIDIA GeForce RTX 3090", 24, "8.6")
RTX_4090 = ("NVIDIA GeForce RTX 4090", 24, "8.9")
RTX_4060_LAPTOP = ("NVIDIA GeForce RTX 4060 Laptop GPU", 8, "8.9")
RTX_5060_TI = ("NVIDIA GeForce RTX 5060 Ti", 15.9, "12.0")
RTX_5070_TI = ("NVIDIA GeForce RTX 5070 Ti", 15.9, "12.0")
GTX_1650 = ("NVIDIA GeForce GTX 1650", 4, "7.5")
GTX_1660 = ("NVIDIA GeForce GTX 1660", 6, "7.5")
RX_7900_XTX = ("AMD Radeon RX 7900 XTX", 24, None)
RADEON_780M = ("AMD Radeon 780M", 0.5, None)
IRIS_XE = ("Intel Iris Xe Graphics", None, None)
MACHINES = {
    "No GPU, 8 cores, 32 GB": pc(32, 8),
    "Iris Xe laptop, 4 cores, 16 GB, Windows": pc(16, 4, IRIS_XE, os="windows"),
    "Radeon 780M laptop, 32 GB, Windows": pc(32, 8, RADEON_780M, os="windows"),
    "GTX 1650, 32 GB": pc(32, 8, GTX_1650),
    "RTX 4060 Laptop 8 GB, 16 GB, Windows": pc(16, 8, RTX_4060_LAPTOP, os="windows"),
    "RTX 4060 Laptop and Iris Xe, 32 GB, Windows": pc(32, 8, IRIS_XE, RTX_4060_LAPTOP, os="windows"),
    "RTX 3060 12 GB, 32 GB, Windows": pc(32, 6, RTX_3060, os="windows"),
    "RTX 5060 Ti 16 GB, 32 GB": pc(32, 8, RTX_5060_TI),
    "RTX 5060 Ti 16 GB, 32 GB, Windows": pc(32, 8, RTX_5060_TI, os="windows"),
    "RTX 5070 Ti 16 GB, 32 GB, Windows": pc(32, 8, RTX_5070_TI, os="windows"),
    "RTX 3090, 64 GB": pc(64, 8, RTX_3090),
    "RTX 4090, 64 GB, Windows": pc(64, 16, RTX_4090, os="windows"),
    "RTX 5090, 96 GB": pc(96, 16, ("NVIDIA GeForce RTX 5090", 31.8, "12.0")),
    "2 x RTX 3090, 64 GB": pc(64, 12, RTX_3090, RTX_3090),
    "RTX 3090 and RTX 3060, 64 GB": pc(64, 8, RTX_3090, RTX_3060),
    "RTX 4090 and GTX 1660, 64 GB": pc(64, 16, RTX_4090, GTX_1660),
    "RX 7900 XTX, 32 GB": pc(32, 8, RX_7900_XTX),
    "RX 7900 XTX and GTX 1650, 32 GB": pc(32, 8, RX_7900_XTX, GTX_1650),
    "Strix Halo, 96 of 128 GB carved out": pc(31, 16, ("AMD Radeon 8060S", 96, None), os="windows"),
    "Mac M2, 16 GB": mac(16, "Apple M2"),
    "Mac M4, 24 GB": mac(24, "Apple M4"),
    "Mac M1 Pro, 32 GB": mac(32, "Apple M1 Pro"),
    "Mac M4 Pro, 48 GB": mac(48, "Apple M4 Pro"),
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
        place = "experts in RAM" if settings["memory.cpu_layers"] else "GPU"
    if len(footprint.gpus) > 1:
        place += f", {len(footprint.gpus)} GPUs by {plan.flags.get('--split-mode', 'layer')}"
    place = place.removeprefix("GPU, ")
    draft = plan.flags.get("--spec-type").replace("draft-", "").replace("-mod", "").replace(",", ", ")
    cells = [name, use, plan.model.id, plan.model.quant, short_tokens(footprint.context), settings["memory.kv_type"]]
    return [*cells, place, draft, rounded_speed(footprint.prompt_tps), rounded_speed(footprint.decode_tps)]


def page():
    rows = [row(name, use) for name in MACHINES for use in ("chat", "coding", "vision")]
    return INTRO + "".join(f"| {' | '.join(cells)} |\n" for cells in rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PINWRIGHT_HOME"]:
        PAGE.write_text(page(), encoding="utf-8")
