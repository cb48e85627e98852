"""Flags that may make a config faster without changing what it answers."""

from dataclasses import replace

from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp import estimating, placement, sizing
from pinwright.engines.llamacpp.estimating import Arrangement
from pinwright.request.settings import HAND_EDIT, Setting, Settings
from pinwright.units import MIB

MICRO_BATCHES = (4096, 2048, 1024, 512)


def candidates(plan: Plan) -> list[list[str]]:
    if not plan.model.shape or plan.model.embeds:
        return []
    arranged = estimating.arrangement(plan, plan.config)
    flags, shape, layout, cards = arranged
    found = _on_cards(plan, arranged) if cards and layout.gpu_layers else [["--ubatch-size", "256"]]
    if plan.footprint.expected.get("cpu_weights", 0) > sizing.resident_lookup(shape):
        cpu = plan.machine.cpu
        cores = cpu.fast_cores or 1
        most = cpu.cores or cores
        counts = [
            n
            for n in dict.fromkeys([cores, cores // 2, cores * 3 // 4, most])
            if n and n != flags.count("--threads", cores)
        ]
        found[1:1] = [["--threads", str(n)] for n in counts]
    if not cards and "f" in layout.v_type and plan.gates().has("flash-by-default"):
        found.append(["--flash-attn", "off" if layout.flash else "on"])
    return found


def _on_cards(plan: Plan, arranged: Arrangement) -> list[list[str]]:
    """Each micro-batch with as many experts on the cards as it leaves room for, and the cache in their place."""
    flags, shape, layout, cards = arranged
    room = estimating.rooms(plan, cards, flags, layout)[1:]
    held = {"memory.gpu_layers": layout.gpu_layers}
    if not shape.has_experts or layout.expert_cache or not plan.gates().has("cpu-experts") or "--cpu-moe" in flags:
        held["memory.cpu_layers"] = layout.cpu_experts
    settings, found = Settings({key: Setting(value, HAND_EDIT, "") for key, value in held.items()}), []
    smallest = layout.ubatch // 2 if layout.cpu_experts else 0  # a far smaller one never wins while experts are copied
    for rows in (rows for rows in MICRO_BATCHES if smallest <= rows <= layout.context):
        placed = placement.fit(shape, replace(layout, ubatch=rows), room, settings, True)
        words = ["--ubatch-size", str(rows)] if rows != layout.ubatch else []
        if rows > flags.count("--batch-size", 2048):
            words += ["--batch-size", str(rows)]
        if placed.cpu_experts != layout.cpu_experts and len(cards) == 1:
            found.append([*words, "--n-cpu-moe", str(placed.cpu_experts)])
        if "--n-cpu-moe" in plan.intent.fixed or placed.cpu_experts == layout.cpu_experts or len(cards) > 1:
            found.append(words)
    pinned = any(pin.name == "experts" for pin in plan.footprint.pins)
    if pinned and plan.gates().has("expert-cache") and (cached := placement.with_expert_cache(shape, layout, room)):
        found.insert(1, ["--n-cpu-moe", str(cached.cpu_experts), "--moe-cache-mib", str(cached.expert_cache // MIB)])
    return [words for words in found if words]
