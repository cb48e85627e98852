"""Estimates of prefill and decode speed. Decode waits for memory, and prefill for arithmetic and for the bus."""

from typing import NamedTuple

from pinwright.engines.llamacpp.catalogue import RATES, Rates
from pinwright.engines.llamacpp.memory.formula import BYTES_PER_ELEMENT, Layout
from pinwright.engines.llamacpp.memory.gpus import by_name
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.facts import Gpu, Machine
from pinwright.units import GB

USUAL_DEPTH = 1024  # the tokens that are already in the context
USUAL_CORES = 6
WORST_CORRECTION, BEST_CORRECTION = 0.5, 2.5  # the bounds on what a measured decode may do to a rated figure


class Speed(NamedTuple):
    """In tokens/s."""

    prefill: float
    decode: float


class Processor(NamedTuple):
    """What the CPU, or the slowest of the GPUs, really reaches. Rates are in bytes or operations a second."""

    weights: float
    kv: float
    flops: float
    moe_flops: float
    attention_flops: float
    layer_seconds: float
    weight_seconds: float = 0  # to unpack one


class Hardware(NamedTuple):
    cpu: Processor
    gpu: Processor | None
    bus: float  # bytes a second
    gains_from_mtp: bool


def ratings(gpu: Gpu) -> tuple[float, float]:
    """GB/s and TFLOPS."""
    unknown = RATES.unknown_integrated_gpu if gpu.shares_ram else RATES.unknown_gpu
    bandwidth, tflops = by_name(RATES.gpus, gpu) or unknown
    return gpu.bandwidth_gbps or bandwidth, tflops


def _corrected(machine: Machine, name: str, rated_gbps: float) -> float:
    measured = machine.speeds.get(name, rated_gbps)
    return GB * min(max(measured, WORST_CORRECTION * rated_gbps), BEST_CORRECTION * rated_gbps)


def hardware_of(machine: Machine, gpus: list[Gpu], rates: Rates = RATES) -> Hardware:
    cores = machine.cpu.cores or USUAL_CORES
    ram = _corrected(machine, "cpu_gbps", min(rates.cpu.most_gbps, rates.cpu.core_gbps * cores))
    flops = rates.cpu.core_gflops * cores * 1e9
    cpu = Processor(ram, ram, flops, flops, flops, rates.cpu.layer_ms / 1000)
    if not gpus:
        return Hardware(cpu, None, 0, gains_from_mtp=False)
    bandwidth, tflops = min(map(ratings, gpus))
    vendor, flops = rates.vendors.get(gpus[0].vendor or "", rates.vendors["amd"]), tflops * 1e12
    gpu = Processor(
        weights=_corrected(machine, "gpu_gbps", vendor.weights_share * bandwidth),
        kv=GB * vendor.kv_share * bandwidth,
        flops=vendor.flops_share * flops,
        moe_flops=vendor.moe_flops_share * flops,
        attention_flops=vendor.attention_share * flops,
        layer_seconds=vendor.layer_ms / 1000,
        weight_seconds=vendor.unpack_ops / flops,
    )
    bus = min(rates.bus_share * each.bus_gbps if each.bus_gbps else rates.unknown_bus_gbps for each in gpus)
    return Hardware(cpu, gpu, GB * bus, gains_from_mtp=gpus[0].vendor != "apple")


def rated(machine: Machine, gpus: list[Gpu]) -> Hardware:
    """For choices, which must not change with each decode that is measured."""
    return hardware_of(machine.model_copy(update={"speeds": {}}), gpus)


def _first_on_gpu(hardware: Hardware, shape: Shape, layout: Layout) -> int:
    """The output layer comes after the others, and is the first to be offloaded."""
    return max(0, len(shape.layers) + 1 - (layout.gpu_layers if hardware.gpu else 0))


class DecodeTime(NamedTuple):
    """The seconds that one token takes."""

    gpu_weights: float
    cpu_weights: float
    rest: float


def _decode_time(hardware: Hardware, shape: Shape, layout: Layout, depth: int) -> DecodeTime:
    cpu, gpu, first = hardware.cpu, hardware.gpu or hardware.cpu, _first_on_gpu(hardware, shape, layout)
    experts_in_ram = sum(layer.experts for layer in shape.layers[: layout.cpu_experts])
    cached_share = min(1, layout.expert_cache / (experts_in_ram or 1))
    cell_bytes = BYTES_PER_ELEMENT.get(layout.k_type, 2)
    on_gpu, in_ram, rest = 0.0, 0.0, 0.0
    for n, layer in enumerate(shape.layers):
        active = layer.experts * shape.active_share
        kv = (min(depth, shape.window) if layer.windowed else depth) * (layer.keys + layer.values) * cell_bytes
        in_ram += layer.on_host * (shape.active_share or 1)
        if n < first:
            in_ram += layer.dense + active
            rest += kv / cpu.kv
            continue
        missed = active * (1 - cached_share) if n < layout.cpu_experts else 0
        on_gpu += layer.dense + active - missed
        in_ram += missed
        rest += kv / gpu.kv + gpu.layer_seconds + (cpu.layer_seconds if missed and not layout.expert_cache else 0)
    if first <= len(shape.layers):
        on_gpu += shape.head_bytes
    else:
        in_ram += shape.head_bytes
    rest += on_gpu * 8 / shape.bits * gpu.weight_seconds
    return DecodeTime(on_gpu / gpu.weights, in_ram / cpu.weights, rest)


def _prefill_time(hardware: Hardware, shape: Shape, layout: Layout, depth: int) -> float:
    """The seconds that one token takes. With a GPU, weights in RAM are copied to it once for each micro-batch."""
    processor, first = hardware.gpu or hardware.cpu, _first_on_gpu(hardware, shape, layout)
    dense, experts = sum(layer.dense for layer in shape.layers), sum(layer.experts for layer in shape.layers)
    parameters = (dense + experts * shape.active_share) * 8 / shape.bits
    seconds = 2 * parameters / (processor.moe_flops if experts else processor.flops)
    cells = sum(min(depth, shape.window) if layer.windowed else depth for layer in shape.layers if layer.keys)
    seconds += 4 * cells * shape.heads * shape.head_size / processor.attention_flops
    seconds += experts / processor.weights / layout.ubatch
    if hardware.gpu:
        copied = sum(layer.dense for layer in shape.layers[:first]) + sum(layer.on_host for layer in shape.layers)
        copied += sum(layer.experts for layer in shape.layers[: max(first, layout.cpu_experts)])
        seconds += copied / hardware.bus / layout.ubatch
    return seconds


def _mtp_gain(hardware: Hardware, shape: Shape, layout: Layout) -> float:
    gain = RATES.mtp_gain[min(layout.mtp_depth, len(RATES.mtp_gain) - 1)] if hardware.gains_from_mtp else 1
    return 1 + (gain - 1) * (RATES.moe_mtp_share if shape.active_share else 1)


def decode_speed(hardware: Hardware, shape: Shape, layout: Layout, depth: int = USUAL_DEPTH) -> float:
    return _mtp_gain(hardware, shape, layout) / max(1e-6, sum(_decode_time(hardware, shape, layout, depth)))


def estimate(hardware: Hardware, shape: Shape, layout: Layout, depth: int = USUAL_DEPTH) -> Speed:
    prefill = 1 / max(1e-6, _prefill_time(hardware, shape, layout, depth))
    return Speed(prefill, decode_speed(hardware, shape, layout, depth))


def measured_rates(machine: Machine, shape: Shape, layout: Layout, gpus: list[Gpu], tps: float) -> dict[str, float]:
    """What a real decode says about the memory that it mostly waited for. Other programs can only slow a decode
    down, so a rate that was measured before is never lowered.
    """
    hardware = rated(machine, gpus)
    time = _decode_time(hardware, shape, layout, USUAL_DEPTH)
    parts = [("cpu_gbps", time.cpu_weights, hardware.cpu), ("gpu_gbps", time.gpu_weights, hardware.gpu or hardware.cpu)]
    return {
        name: max(machine.speeds.get(name, 0), round(processor.weights / GB * tps * sum(time), 4))
        for name, seconds, processor in parts
        if seconds > 2 / 3 * sum(time)
    }
