"""Speeds up a model that is partly in RAM: a larger micro-batch, and a cache of experts in VRAM."""

from dataclasses import replace
from functools import partial

from pinwright.config.merge import hand_edits
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import placement
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.memory import formula, speed
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.search import Choice
from pinwright.machine.ceilings import ceiling
from pinwright.request.settings import Choices, Settings
from pinwright.system.units import MIB

CACHED_MICRO_BATCH = 4096
LEAST_BUS_SHARE = 0.6  # of the CPU's rate; only the cache's misses cross the bus
COPIED = "weights in RAM are copied to the GPU once for each micro-batch"


def with_micro_batch(facts: Facts, choices: Choices, settings: Settings, choice: Choice) -> Layout:
    """Returns the choice's layout with a larger micro-batch where that pays, and records the reason."""
    layout = choice.layout
    shape = choice.quant.shape
    if _is_batched(facts):
        return layout
    larger = placement.with_micro_batch(shape, layout, choice.vram_limits, settings)
    if larger.ubatch == layout.ubatch:
        return layout
    # That has filled the GPU, which the search avoids where the GPU is slower than the CPU.
    unmoved = replace(layout, ubatch=larger.ubatch)
    if placement.fits(shape, unmoved, choice.vram_limits) and _decodes_faster(choice, unmoved, larger):
        larger = unmoved
    why = COPIED
    moved = larger.cpu_experts - layout.cpu_experts
    if moved > 0:
        why += f", which is worth {moved} more {'layers' if moved > 1 else 'layer'} of experts in RAM"
    choices.choose_flag("--ubatch-size", larger.ubatch, why)
    return larger


def is_vram_left_unused(choice: Choice, settings: Settings) -> bool:
    """Whether weights that would fit on the GPU stay in RAM, because the CPU decodes them faster."""
    layout = choice.layout
    if not choice.is_split or layout.expert_cache:
        return False
    fullest = placement.fit(choice.quant.shape, layout, choice.vram_limits, settings, bool(layout.cpu_experts))
    holds_more = fullest.cpu_experts < layout.cpu_experts or fullest.gpu_layers > layout.gpu_layers
    return holds_more and _decodes_faster(choice, layout, fullest)


def _decodes_faster(choice: Choice, one: Layout, other: Layout) -> bool:
    decode_speed = partial(speed.decode_speed, choice.devices.hardware, choice.quant.shape)
    return decode_speed(one) > decode_speed(other)


def with_expert_cache(facts: Facts, choices: Choices, settings: Settings, choice: Choice) -> Layout:
    """Returns the choice's layout with a cache of experts in VRAM where that pays, and records the reason.

    The cache slows prefill a little and pins most experts, so it is used only where decode is limited by the CPU.
    """
    machine = facts.machine
    layout = choice.layout
    shape = choice.quant.shape
    vram_limits = choice.vram_limits
    hardware = choice.devices.hardware
    if facts.build.backend != "cuda" or not facts.gates().has("expert-cache") or _is_placed(facts, settings):
        return layout
    if layout.cpu_experts < len(shape.layers) / 4 or hardware.bus < LEAST_BUS_SHARE * hardware.cpu.weights:
        return layout
    cached = placement.with_expert_cache(shape, layout, vram_limits)
    if not cached:
        return layout
    if not _is_batched(facts) and layout.context >= CACHED_MICRO_BATCH:
        wider = placement.with_expert_cache(shape, replace(layout, ubatch=CACHED_MICRO_BATCH), vram_limits)
        if wider and wider.expert_cache >= 0.9 * cached.expert_cache:
            cached = wider
    cached = placement.with_whole_layers(shape, cached, vram_limits)
    pin_ceiling = ceiling(machine, "alloc", settings["memory.pin_limit_gib"]).bytes
    if formula.buffers(shape, cached)[0].total > min(placement.PINNED_SHARE * pin_ceiling, machine.usable_ram / 2):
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
    intent = facts.intent
    fixed = intent.fixed
    written = intent.previous.generated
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
