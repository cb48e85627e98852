"""Flags that may make a config faster without changing what it answers."""

from dataclasses import replace
from typing import Literal, get_args

from pinwright.config.flags import Flags
from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp import placement
from pinwright.engines.llamacpp.memory import footprint, formula
from pinwright.engines.llamacpp.memory.footprint import Arrangement
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.request.settings import HAND_EDIT, Setting, Settings
from pinwright.units import MIB

MICRO_BATCHES = (4096, 2048, 1024, 512)
Way = Literal["both", "layers", "cache"]  # how a GPU holds experts


def candidates(plan: Plan) -> list[list[str]]:
    """The likeliest gains come first, since the time may not last for all."""
    if not plan.model.shape or plan.model.embeds:
        return []
    arranged = footprint.arrangement(plan.facts, plan.config)
    flags, shape, layout, gpus = arranged
    found = _on_gpus(plan, arranged) if gpus and layout.gpu_layers else [["--ubatch-size", "256"]]
    if plan.footprint.expected.get("cpu_weights", 0) > formula.resident_lookup(shape) and not layout.expert_cache:
        cpu = plan.machine.cpu
        cores = cpu.fast_cores or 1
        counts = dict.fromkeys([cores, cores * 3 // 4, cores // 2, cpu.cores or cores])
        found[1:1] = [["--threads", str(n)] for n in counts if n and n != flags.count("--threads", cores)]
    if not gpus and "f" in layout.v_type and plan.gates.has("flash-by-default"):
        found.append(["--flash-attn", "off" if layout.flash else "on"])
    return found


def _on_gpus(plan: Plan, arranged: Arrangement) -> list[list[str]]:
    """The other ways to hold experts, and each micro-batch with the room that it leaves."""
    flags, shape, layout, gpus = arranged
    vram_limits = footprint.memory_limits(plan.facts, gpus, flags, layout)[1:]
    theirs = any(name in plan.facts.intent.fixed for name in ("--n-cpu-moe", "--moe-cache-mib")) or "--cpu-moe" in flags
    theirs = theirs or plan.settings.asked("memory.cpu_layers")
    if theirs or not shape.has_experts or not plan.gates.has("cpu-experts"):
        return [_words(flags, layout, replace(layout, ubatch=rows)) for rows in _other_batches(layout)]
    settings = Settings({"memory.gpu_layers": Setting(layout.gpu_layers, HAND_EDIT, "")})
    may_cache = plan.gates.has("expert-cache") and any(pin.name == "experts" for pin in plan.footprint.pins)

    def placed(rows: int, way: Way) -> Layout | None:
        layers = placement.fit(shape, replace(layout, ubatch=rows, expert_cache=0), vram_limits, settings, True)
        if way != "layers":
            cached = placement.with_expert_cache(shape, layers, vram_limits) if may_cache else None
            return placement.with_whole_layers(shape, cached, vram_limits) if cached and way == "both" else cached
        # Fewer layers of experts in RAM would need another split among several GPUs.
        return layers if len(gpus) == 1 else replace(layers, cpu_experts=max(layers.cpu_experts, layout.cpu_experts))

    way: Way = "layers" if not layout.expert_cache else "both" if layout.cpu_experts < len(shape.layers) else "cache"
    first, second = (other for other in get_args(Way) if other != way)
    others = [placed(layout.ubatch, first), *(placed(rows, way) for rows in _other_batches(layout))]
    others += [placed(layout.ubatch, second), placed(layout.ubatch, way)]
    return [words for other in others if other and (words := _words(flags, layout, other))]


def _other_batches(layout: Layout) -> list[int]:
    smallest = layout.ubatch // 2 if layout.cpu_experts else 0  # a far smaller one never wins while experts are copied
    return [rows for rows in MICRO_BATCHES if smallest <= rows <= layout.context and rows != layout.ubatch]


def _words(flags: Flags, layout: Layout, other: Layout) -> list[str]:
    words = ["--ubatch-size", str(other.ubatch)] if other.ubatch != layout.ubatch else []
    if other.ubatch > flags.count("--batch-size", formula.DEFAULT_BATCH):
        words += ["--batch-size", str(other.ubatch)]
    if other.cpu_experts != layout.cpu_experts:
        words += ["--n-cpu-moe", str(other.cpu_experts)]
    if other.expert_cache != layout.expert_cache:
        words += ["--moe-cache-mib", str(other.expert_cache // MIB)]
    return words
