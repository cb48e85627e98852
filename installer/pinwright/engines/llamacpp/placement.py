"""Which layers and experts go on which GPU, and which stay in RAM."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, islice
from typing import NamedTuple

from pinwright.engines.llamacpp.memory.formula import (
    ALL_LAYERS,
    Layout,
    buffers,
    compute_bytes,
    copied_expert_bytes,
    kv_by_layer,
    scratch_bytes,
)
from pinwright.engines.llamacpp.shape import Shape
from pinwright.request.settings import Settings
from pinwright.system.units import MIB

MICRO_BATCHES = (2048, 1024)
PINNED_SHARE = 0.9  # of the pin ceiling, for weights in RAM


class Offload(NamedTuple):
    gpu_layers: int
    cpu_experts: int  # the experts of this many first layers stay in RAM


def spread(shape: Shape, layout: Layout, vram_limits: list[int]) -> Layout | None:
    """Divides the layout's layers among the GPUs. Returns None if they cannot hold it."""
    split = (1,) * len(vram_limits)
    if len(vram_limits) > 1 and not layout.tensor_parallel and layout.gpu_layers > 0:
        split = _layers_on_each(shape, layout, vram_limits)
    placed = replace(layout, split=split)
    return placed if fits(shape, placed, vram_limits) else None


def _layers_on_each(shape: Shape, layout: Layout, vram_limits: list[int]) -> tuple[int, ...]:
    """Fills the GPUs in order, and counts the layers on each. The last GPU takes whatever is left."""
    sizes = [
        layer.dense + (layer.experts if n >= layout.cpu_experts else 0) + kv
        for n, (layer, kv) in enumerate(zip(shape.layers, kv_by_layer(shape, layout), strict=True))
    ]
    sizes.append(shape.head_bytes)
    working = compute_bytes(shape, layout) + scratch_bytes(shape, layout)
    counts = [0] * len(vram_limits)
    gpu = 0
    used = working + copied_expert_bytes(shape, layout)
    for size in sizes[-layout.gpu_layers :]:
        while gpu < len(vram_limits) - 1 and used + size > vram_limits[gpu]:
            gpu += 1
            used = working
        counts[gpu] += 1
        used += size
    return tuple(counts)


def steps(
    shape: Shape, layout: Layout, vram_limits: list[int], settings: Settings, can_keep_experts: bool, stride: int = 1
) -> Iterator[Layout]:
    """Yields the offloads whose weights and KV cache fit the total VRAM, which is far quicker than placing them."""
    vram = sum(max(0, limit) for limit in vram_limits) - compute_bytes(shape, layout)
    count = len(shape.layers)
    kv = kv_by_layer(shape, layout) if layout.kv_on_gpu else [0] * count
    # The bytes in the layers before each one.
    dense = [0, *accumulate(layer.dense + size for layer, size in zip(shape.layers, kv, strict=True))]
    experts = [0, *accumulate(layer.experts for layer in shape.layers)]
    for gpu_layers, cpu_experts in islice(_offloads(shape, settings, can_keep_experts), None, None, stride):
        first = min(count, max(0, count + 1 - gpu_layers))
        weights = dense[count] - dense[first] + experts[count] - experts[min(count, max(first, cpu_experts))]
        if not gpu_layers or weights + shape.head_bytes <= vram:
            yield replace(layout, gpu_layers=gpu_layers, cpu_experts=cpu_experts)


def fit(shape: Shape, layout: Layout, vram_limits: list[int], settings: Settings, can_keep_experts: bool) -> Layout:
    """Offloads as much as fits. Experts move to RAM before whole layers do, since a token reads only a few of them."""
    if not vram_limits:
        return layout
    for step in steps(shape, layout, vram_limits, settings, can_keep_experts):
        if placed := spread(shape, step, vram_limits):
            return placed
    *_, least = _offloads(shape, settings, can_keep_experts)
    shares = tuple(max(1, free // MIB) for free in vram_limits)
    return replace(layout, gpu_layers=least.gpu_layers, cpu_experts=least.cpu_experts, split=shares)


def _offloads(shape: Shape, settings: Settings, can_keep_experts: bool) -> Iterator[Offload]:
    """Yields the offloads that the settings allow, from the one that takes the most VRAM to the least."""
    count = len(shape.layers)
    asked_layers = settings["memory.gpu_layers"]
    asked_experts = settings["memory.cpu_layers"]
    expert_counts = [asked_experts or 0]
    if asked_experts is None and shape.has_experts and can_keep_experts:
        expert_counts = list(range(count + 1))
    for cpu_experts in expert_counts:
        yield Offload(ALL_LAYERS if asked_layers is None else asked_layers, cpu_experts)
    if asked_layers is None:
        for gpu_layers in range(count, -1, -1):
            yield Offload(gpu_layers, expert_counts[-1])


def is_partly_in_ram(shape: Shape, layout: Layout) -> bool:
    """Whether some of the layers' weights are on a GPU, and some in RAM."""
    if not layout.gpu_layers:
        return False
    has_layers_in_ram = layout.gpu_layers <= len(shape.layers)
    return bool(layout.cpu_experts) or has_layers_in_ram or any(layer.on_host for layer in shape.layers)


def with_micro_batch(shape: Shape, layout: Layout, vram_limits: list[int], settings: Settings) -> Layout:
    """Returns the layout with the largest micro-batch that pays, placed anew.

    Weights in RAM are copied to the GPU once for each micro-batch, so a larger one speeds up prefill. That is worth
    moving a few more layers' experts to RAM, or one more layer if some are there already.
    """
    count = len(shape.layers)
    has_layers_in_ram = layout.gpu_layers <= count
    if not is_partly_in_ram(shape, layout):
        return layout
    most_cpu_experts = layout.cpu_experts + max(2, count // 10)
    fewest_gpu_layers = layout.gpu_layers - 1 if has_layers_in_ram else count + 1
    for rows in MICRO_BATCHES:
        if not layout.ubatch < rows <= layout.context:
            continue
        larger = fit(shape, replace(layout, ubatch=rows), vram_limits, settings, bool(layout.cpu_experts))
        is_cheap = larger.cpu_experts <= most_cpu_experts and larger.gpu_layers >= fewest_gpu_layers
        if is_cheap and fits(shape, larger, vram_limits):
            return larger
    return layout


def with_expert_cache(
    shape: Shape, layout: Layout, vram_limits: list[int], least_share: float = 1 / 4
) -> Layout | None:
    """Keeps all experts in RAM, and uses the spare VRAM as a cache for them, if it holds at least this share."""
    if not layout.cpu_experts:
        return None
    return _caching(shape, replace(layout, cpu_experts=len(shape.layers)), vram_limits, least_share)


def with_whole_layers(shape: Shape, cached: Layout, vram_limits: list[int]) -> Layout:
    """Moves some layers' experts back to the GPU, which speeds up prefill.

    They get up to a third of the cache's VRAM, as long as the cache can still hold a third of the remaining experts.
    """
    if len(vram_limits) != 1:
        return cached
    most = cached.expert_cache // 3 // max(layer.experts for layer in shape.layers)
    for whole in range(most, 0, -1):
        if mixed := _caching(shape, replace(cached, cpu_experts=cached.cpu_experts - whole), vram_limits, 1 / 3):
            return mixed
    return cached


def _caching(shape: Shape, layout: Layout, vram_limits: list[int], least_share: float) -> Layout | None:
    """Gives the spare VRAM to the cache. Returns None if that holds under `least_share` of the experts in RAM."""
    on_devices = buffers(shape, replace(layout, expert_cache=0))[1]
    spare = min(free - device.total for free, device in zip(vram_limits, on_devices, strict=True)) * len(vram_limits)
    if spare < least_share * sum(layer.experts for layer in shape.layers[: layout.cpu_experts]):
        return None
    return replace(layout, expert_cache=spare // (64 * MIB) * 64 * MIB)


def fits(shape: Shape, layout: Layout, vram_limits: list[int]) -> bool:
    return all(
        on_devices.total <= free for on_devices, free in zip(buffers(shape, layout)[1], vram_limits, strict=True)
    )
