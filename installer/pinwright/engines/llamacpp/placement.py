"""Which layers and experts go on which GPU, and which stay in RAM."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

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


def spread(shape: Shape, layout: Layout, vram_limits: list[int]) -> Layout | None:
    """Fills the GPUs in order. None if they cannot hold this layout."""
    if layout.tensor_parallel or len(vram_limits) < 2:
        placed = replace(layout, split=(1,) * len(vram_limits))
        return placed if fits(shape, placed, vram_limits) else None
    split = [0] * len(vram_limits)
    working = compute_bytes(shape, layout) + scratch_bytes(shape, layout)
    gpu, used = 0, working + copied_expert_bytes(shape, layout)
    sizes = [
        layer.dense + (layer.experts if n >= layout.cpu_experts else 0) + kv
        for n, (layer, kv) in enumerate(zip(shape.layers, kv_by_layer(shape, layout), strict=True))
    ]
    sizes.append(shape.head_bytes)
    for size in sizes[max(0, len(sizes) - layout.gpu_layers) :]:
        while gpu < len(vram_limits) - 1 and used + size > vram_limits[gpu]:
            gpu, used = gpu + 1, working
        split[gpu] += 1
        used += size
    placed = replace(layout, split=tuple(split) if any(split) else (1,) * len(vram_limits))
    return placed if fits(shape, placed, vram_limits) else None


def steps(
    shape: Shape, layout: Layout, vram_limits: list[int], settings: Settings, can_keep_experts: bool, stride: int = 1
) -> Iterator[Layout]:
    """Yields the offloads whose weights and KV cache fit the total VRAM, which is far quicker than placing them."""
    vram = sum(max(0, limit) for limit in vram_limits) - compute_bytes(shape, layout)
    count, kv = len(shape.layers), kv_by_layer(shape, layout)
    dense = [
        0,
        *accumulate(layer.dense + size * layout.kv_on_gpu for layer, size in zip(shape.layers, kv, strict=True)),
    ]
    experts = [0, *accumulate(layer.experts for layer in shape.layers)]
    for on_gpu, on_cpu in _every_step(shape, settings, can_keep_experts)[::stride]:
        first = min(count, max(0, count + 1 - on_gpu))
        weights = dense[count] - dense[first] + experts[count] - experts[min(count, max(first, on_cpu))]
        if not on_gpu or weights + shape.head_bytes <= vram:
            yield replace(layout, gpu_layers=on_gpu, cpu_experts=on_cpu)


def fit(shape: Shape, layout: Layout, vram_limits: list[int], settings: Settings, can_keep_experts: bool) -> Layout:
    """Offloads as much as fits. Experts move to RAM before whole layers do, since a token reads only a few of them."""
    if not vram_limits:
        return layout
    for step in steps(shape, layout, vram_limits, settings, can_keep_experts):
        if placed := spread(shape, step, vram_limits):
            return placed
    gpu_layers, cpu_experts = _every_step(shape, settings, can_keep_experts)[-1]
    shares = tuple(max(1, free // MIB) for free in vram_limits)
    return replace(layout, gpu_layers=gpu_layers, cpu_experts=cpu_experts, split=shares)


def _every_step(shape: Shape, settings: Settings, can_keep_experts: bool) -> list[tuple[int, int]]:
    """Lists the layers to offload, each with the layers whose experts stay in RAM, from the most VRAM to the least."""
    count, layers, experts = len(shape.layers), settings["memory.gpu_layers"], settings["memory.cpu_layers"]
    kept = [experts or 0]
    if experts is None and shape.has_experts and can_keep_experts:
        kept = list(range(count + 1))
    offloaded = [layers] if layers is not None else [ALL_LAYERS, *range(count, -1, -1)]
    return [(offloaded[0], n) for n in kept] + [(n, kept[-1]) for n in offloaded[1:]]


def with_micro_batch(shape: Shape, layout: Layout, vram_limits: list[int], settings: Settings) -> Layout:
    """Weights in RAM are copied to the GPU once for each micro-batch, so a larger micro-batch speeds up prefill.
    That is worth moving a few more layers' experts to RAM.
    """
    count = len(shape.layers)
    in_ram = layout.cpu_experts or layout.gpu_layers <= count or any(layer.on_host for layer in shape.layers)
    for rows in MICRO_BATCHES if in_ram and layout.gpu_layers else ():
        larger = fit(shape, replace(layout, ubatch=rows), vram_limits, settings, bool(layout.cpu_experts))
        given_up = larger.cpu_experts - layout.cpu_experts <= max(2, count // 10)
        kept = min(larger.gpu_layers, count + 1) >= min(layout.gpu_layers, count + 1) - (
            0 if layout.gpu_layers > count else 1
        )
        if layout.ubatch < rows <= layout.context and given_up and kept and fits(shape, larger, vram_limits):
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
    """Keeping some layers' experts on the GPU speeds up prefill. They get up to a third of the cache's VRAM, as
    long as the cache can still hold a third of the remaining experts.
    """
    most = cached.expert_cache // 3 // max(layer.experts for layer in shape.layers) if len(vram_limits) == 1 else 0
    trials = (replace(cached, cpu_experts=cached.cpu_experts - whole) for whole in range(most, 0, -1))
    return next(filter(None, (_caching(shape, trial, vram_limits, 1 / 3) for trial in trials)), cached)


def _caching(shape: Shape, layout: Layout, vram_limits: list[int], least_share: float) -> Layout | None:
    on_devices = buffers(shape, replace(layout, expert_cache=0))[1]
    spare = min(free - device.total for free, device in zip(vram_limits, on_devices, strict=True)) * len(vram_limits)
    if spare < least_share * sum(layer.experts for layer in shape.layers[: layout.cpu_experts]):
        return None
    return replace(layout, expert_cache=spare // (64 * MIB) * 64 * MIB)


def fits(shape: Shape, layout: Layout, vram_limits: list[int]) -> bool:
    return all(
        on_devices.total <= free for on_devices, free in zip(buffers(shape, layout)[1], vram_limits, strict=True)
    )
