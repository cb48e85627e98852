"""Speeds up a model that is partly in RAM: a larger micro-batch, and a cache of experts in VRAM."""

from dataclasses import replace

from pinwright.config.merge import hand_edits
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import placement
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.memory import formula, speed
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Gpu
from pinwright.request.settings import Choices, Settings
from pinwright.system.units import MIB

CACHED_MICRO_BATCH = 4096
LEAST_BUS_SHARE = 0.6  # of the CPU's rate; only the cache's misses cross the bus
COPIED = "weights in RAM are copied to the GPU once for each micro-batch"


def with_micro_batch(
    facts: Facts, choices: Choices, settings: Settings, shape: Shape, layout: Layout, vram_limits: list[int]
) -> Layout:
    if _is_batched(facts):
        return layout
    larger = placement.with_micro_batch(shape, layout, vram_limits, settings)
    if larger.ubatch != layout.ubatch:
        why = COPIED
        if given_up := larger.cpu_experts - layout.cpu_experts:
            why += f", which is worth {given_up} more {'layers' if given_up > 1 else 'layer'} of experts in RAM"
        choices.choose_flag("--ubatch-size", larger.ubatch, why)
    return larger


def with_expert_cache(
    facts: Facts,
    choices: Choices,
    settings: Settings,
    shape: Shape,
    layout: Layout,
    gpus: list[Gpu],
    vram_limits: list[int],
) -> Layout:
    """The cache slows prefill a little and pins most experts, so it is used only where decode is limited by the CPU."""
    machine = facts.machine
    if facts.build.backend != "cuda" or not facts.gates().has("expert-cache") or _is_placed(facts, settings):
        return layout
    hardware = speed.rated(machine, gpus)
    pays = layout.cpu_experts >= len(shape.layers) / 4 and hardware.bus >= LEAST_BUS_SHARE * hardware.cpu.weights
    if not pays or not (cached := placement.with_expert_cache(shape, layout, vram_limits)):
        return layout
    if not _is_batched(facts) and layout.context >= CACHED_MICRO_BATCH:
        wider = placement.with_expert_cache(shape, replace(layout, ubatch=CACHED_MICRO_BATCH), vram_limits)
        cached = wider if wider and wider.expert_cache >= 0.9 * cached.expert_cache else cached
    cached = placement.with_whole_layers(shape, cached, vram_limits)
    most = ceiling(machine, "alloc", settings["memory.pin_limit_gib"]).bytes
    if formula.buffers(shape, cached)[0].total > min(placement.PINNED_SHARE * most, machine.usable_ram / 2):
        return layout
    if "--ubatch-size" in choices.settings.table or cached.ubatch != layout.ubatch:
        choices.choose_flag("--ubatch-size", cached.ubatch, f"{COPIED}, which is worth a little of the cache")
    why = "the bus is fast enough to bring the experts that the cache lacks"
    choices.choose_flag("--moe-cache-mib", cached.expert_cache // MIB, why)
    return cached


def _is_batched(facts: Facts) -> bool:
    """Whether the batch sizes are already decided."""
    return "--ubatch-size" in facts.intent.fixed or "--batch-size" in facts.intent.fixed or facts.model.embeds


def _is_placed(facts: Facts, settings: Settings) -> bool:
    """Whether the user, or an earlier tune, has already decided where the experts go."""
    intent, fixed, written = facts.intent, facts.intent.fixed, facts.intent.previous.generated
    tuned = set(intent.previous.tuning.args if intent.previous.tuning else ())
    deleted = {edit.item for edit in hand_edits(written, intent.config, TEMPLATE) if not edit.after}
    return (
        settings["memory.cpu_layers"] is not None
        or settings["memory.pin_experts"] == "off"
        or any(name in fixed for name in ("--moe-cache-mib", "--mmap", "--no-host"))
        or bool(deleted & {"--no-mmap", "--load-mode"})
        or "mmap" in fixed.get("--load-mode")
        or (bool(tuned & {"--n-cpu-moe", "--ubatch-size"}) and "--moe-cache-mib" not in written.get("args", ()))
    )
