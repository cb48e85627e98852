"""Estimates of prefill and decode speed. Decode waits for memory, and prefill for arithmetic and for the bus."""

import math
from typing import NamedTuple

from pinwright.engines.llamacpp.catalogue import RATES, Rates
from pinwright.engines.llamacpp.memory.formula import Layout, gpu_of_layers
from pinwright.engines.llamacpp.memory.gpus import by_name
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.facts import Gpu, Machine
from pinwright.system.units import GB

USUAL_DEPTH = 1024  # the tokens that are already in the context
AGENT_DEPTH = 32768
USUAL_CORES = 6
KV_ELEMENT_BYTES = 2  # a quantised cache is no faster than f16: unpacking it costs what its smaller size saves
WORST_CORRECTION = 0.5  # the bounds on what a measured decode may do to a rated figure
BEST_CORRECTION = 2.5


class Speed(NamedTuple):
    """In tokens/s."""

    prefill: float
    decode: float


class Processor(NamedTuple):
    """What the CPU or one GPU really reaches. Rates are in bytes or operations a second."""

    weights: float
    kv: float
    flops: float
    moe_flops: float
    attention_flops: float
    block_seconds: float  # to start the kernels of a plain layer
    weight_seconds: float  # to unpack one
    doubt: float  # the factor by which its times may be off; 1 where we know it well


class Hardware(NamedTuple):
    cpu: Processor
    gpus: list[Processor]  # in the order of `Layout.split`
    bus: float  # bytes a second
    handover_seconds: float
    exchange_seconds: float
    gains_from_mtp: bool


def depth_for(use: str | None, context: int) -> int:
    """Returns how many tokens the context usually holds while the model answers."""
    return min(context, AGENT_DEPTH if use == "coding" else USUAL_DEPTH)


def ratings(gpu: Gpu, ram_gbps: float = RATES.cpu.usual_ram_gbps) -> tuple[float, float]:
    """Returns a GPU's bandwidth in GB/s, and its TFLOPS."""
    unknown = RATES.unknown_integrated_gpu if gpu.shares_ram else RATES.unknown_gpu
    bandwidth, tflops = by_name(RATES.gpus, gpu) or unknown
    return gpu.bandwidth_gbps or bandwidth or ram_gbps, tflops


def _correction(machine: Machine, name: str, rated_gbps: float) -> float:
    """Returns the factor by which a real decode was faster than its estimate."""
    factor = machine.speeds.get(name, rated_gbps) / rated_gbps
    return min(max(factor, WORST_CORRECTION), BEST_CORRECTION)


def _faster(processor: Processor, factor: float) -> Processor:
    return processor._replace(
        weights=processor.weights * factor,
        kv=processor.kv * factor,
        block_seconds=processor.block_seconds / factor,
        weight_seconds=processor.weight_seconds / factor,
        doubt=1,
    )


def _cpu(machine: Machine, ram_gbps: float, rates: Rates) -> Processor:
    cores = machine.cpu.cores or USUAL_CORES
    # Reading and unpacking overlap, so the slower of the two counts most.
    gbps = 1 / math.hypot(1 / ram_gbps, 1 / (cores * rates.cpu.core_gbps))
    flops = rates.cpu.core_gflops * cores * 1e9
    return Processor(
        weights=GB * gbps,
        kv=GB * gbps,
        flops=flops,
        moe_flops=flops,
        attention_flops=flops,
        block_seconds=rates.cpu.block_ms / 1000,
        weight_seconds=0,
        doubt=rates.doubt_with_ram_gbps if machine.ram_gbps else rates.doubt,
    )


def _gpu(gpu: Gpu, ram_gbps: float, rates: Rates) -> Processor:
    bandwidth, tflops = ratings(gpu, ram_gbps)
    vendor = rates.vendors.get(gpu.vendor or "", rates.vendors["amd"])
    flops = tflops * 1e12
    is_known = (by_name(rates.gpus, gpu) or (0,))[0] and gpu.vendor in rates.vendors
    return Processor(
        weights=GB * vendor.weights_share * bandwidth,
        kv=GB * vendor.kv_share * bandwidth,
        flops=vendor.flops_share * flops,
        moe_flops=vendor.moe_flops_share * flops,
        attention_flops=vendor.attention_share * flops,
        block_seconds=vendor.block_ms / 1000,
        weight_seconds=vendor.unpack_ops / flops,
        doubt=1 if is_known else rates.doubt,
    )


def rated(machine: Machine, gpus: list[Gpu], rates: Rates = RATES) -> Hardware:
    """Rates the hardware from its facts alone. That is for choices, which must not change with each decode."""
    # A CPU with very many cores has more than two memory channels.
    guessed_gbps = max(rates.cpu.usual_ram_gbps, rates.ram_gbps_by_core * (machine.cpu.cores or 0))
    ram_gbps = machine.ram_gbps or guessed_gbps
    links = [rates.bus_share * gpu.bus_gbps if gpu.bus_gbps else rates.unknown_bus_gbps for gpu in gpus]
    return Hardware(
        cpu=_cpu(machine, ram_gbps, rates),
        gpus=[_gpu(gpu, ram_gbps, rates) for gpu in gpus],
        bus=GB * links[0] if gpus else 0,  # weights in RAM are copied to the first GPU
        handover_seconds=rates.cpu.handover_ms / 1000,
        exchange_seconds=rates.exchange_ms / 1000,
        gains_from_mtp=bool(gpus) and gpus[0].vendor != "apple",
    )


def hardware_of(machine: Machine, gpus: list[Gpu]) -> Hardware:
    """Rates the hardware, corrected by the decodes that were measured on it."""
    hardware = rated(machine, gpus)
    if "cpu_gbps" in machine.speeds:
        factor = _correction(machine, "cpu_gbps", hardware.cpu.weights / GB)
        hardware = hardware._replace(cpu=_faster(hardware.cpu, factor))
    if "gpu_gbps" in machine.speeds and gpus:
        factor = _correction(machine, "gpu_gbps", hardware.gpus[0].weights / GB)
        hardware = hardware._replace(gpus=[_faster(gpu, factor) for gpu in hardware.gpus])
    return hardware


def _as_one(hardware: Hardware) -> Processor:
    """Rates GPUs that each hold an equal part of every layer, and wait for the slowest."""
    slowest = min(hardware.gpus)
    count = len(hardware.gpus)
    return slowest._replace(
        weights=slowest.weights * count,
        kv=slowest.kv * count,
        weight_seconds=slowest.weight_seconds / count,
    )


def _holders(hardware: Hardware, shape: Shape, layout: Layout) -> list[Processor | None]:
    """Lists the GPU that holds each layer, and last the output layer. None stands for the CPU."""
    gpus = [_as_one(hardware)] if layout.tensor_parallel and hardware.gpus else hardware.gpus
    split = layout.split if len(layout.split) == len(gpus) else (1,) * len(gpus)
    return [None if n is None else gpus[n] for n in gpu_of_layers(shape, layout.gpu_layers, split)]


class DecodeTime(NamedTuple):
    """The seconds that one token takes."""

    gpu: float
    cpu: float


def _decode_time(hardware: Hardware, shape: Shape, layout: Layout, depth: int) -> DecodeTime:
    cpu = hardware.cpu
    *holders, head_holder = _holders(hardware, shape, layout)
    experts_in_ram = sum(layer.experts for layer in shape.layers[: layout.cpu_experts])
    missed_share = 1 - min(1, layout.expert_cache / (experts_in_ram or 1))
    exchange = hardware.exchange_seconds if layout.tensor_parallel else 0
    weights_per_byte = 8 / shape.bits
    windowed_depth = min(depth, shape.window)
    on_gpu = on_cpu = 0.0
    for n, (layer, gpu) in enumerate(zip(shape.layers, holders, strict=True)):
        active = layer.experts * shape.active_share
        kv = (windowed_depth if layer.windowed else depth) * (layer.keys + layer.values) * KV_ELEMENT_BYTES
        # A plain layer is one block of kernels. A recurrent state, and routing to experts, each take about as many.
        blocks = 1 + bool(layer.state) + bool(layer.experts)
        on_cpu += layer.on_host * (shape.active_share or 1) / cpu.weights
        if not gpu:
            on_cpu += (layer.dense + active) / cpu.weights + kv / cpu.kv + blocks * cpu.block_seconds
            continue
        missed = active * missed_share if n < layout.cpu_experts else 0
        read = layer.dense + active - missed
        on_gpu += read * (1 / gpu.weights + weights_per_byte * gpu.weight_seconds) + kv / gpu.kv
        on_gpu += blocks * gpu.block_seconds + exchange
        on_cpu += missed / cpu.weights
        if layer.on_host or (missed and not layout.expert_cache):
            on_cpu += hardware.handover_seconds
    if head_holder:
        on_gpu += shape.head_bytes * (1 / head_holder.weights + weights_per_byte * head_holder.weight_seconds)
    else:
        on_cpu += shape.head_bytes / cpu.weights
    return DecodeTime(on_gpu, on_cpu)


def _prefill_time(hardware: Hardware, shape: Shape, layout: Layout, depth: int) -> float:
    """Estimates one token's seconds. Weights in RAM are copied to the first GPU for each micro-batch."""
    first = hardware.gpus[0] if hardware.gpus else hardware.cpu
    weights_per_byte = 8 / shape.bits
    has_experts = shape.has_experts
    seconds = 0.0
    copied = 0
    for n, (layer, gpu) in enumerate(zip(shape.layers, _holders(hardware, shape, layout), strict=False)):
        processor = gpu or first
        weights = (layer.dense + layer.experts * shape.active_share) * weights_per_byte
        seconds += 2 * weights / (processor.moe_flops if has_experts else processor.flops)
        seconds += layer.experts / processor.weights / layout.ubatch
        if layer.keys:
            cells = min(depth, shape.window) if layer.windowed else depth
            seconds += 4 * cells * shape.heads * shape.head_size / processor.attention_flops
        copied += layer.on_host
        if not gpu:
            copied += layer.dense + layer.experts
        elif n < layout.cpu_experts:
            copied += layer.experts
    if hardware.gpus:
        seconds += copied / hardware.bus / layout.ubatch
    return seconds


def _mtp_gain(hardware: Hardware, shape: Shape, layout: Layout) -> float:
    """Returns the factor by which drafting with the MTP head speeds up decode."""
    gain = RATES.mtp_gain[min(layout.mtp_depth, len(RATES.mtp_gain) - 1)] if hardware.gains_from_mtp else 1
    return 1 + (gain - 1) * (RATES.moe_mtp_share if shape.active_share else 1)


def decode_speed(hardware: Hardware, shape: Shape, layout: Layout, depth: int = USUAL_DEPTH) -> float:
    """Estimates the tokens/s of decode, with `depth` tokens already in the context."""
    return _mtp_gain(hardware, shape, layout) / max(1e-6, sum(_decode_time(hardware, shape, layout, depth)))


def decode_range(hardware: Hardware, shape: Shape, layout: Layout, depth: int) -> tuple[float, float] | None:
    """Estimates the slowest and the fastest decode, or returns None if they are close.

    They differ where much of the time goes to hardware that we know little of.
    """
    time = _decode_time(hardware, shape, layout, depth)
    gpu_doubt = max((gpu.doubt for gpu in hardware.gpus), default=1)
    longest = time.gpu * gpu_doubt + time.cpu * hardware.cpu.doubt
    shortest = time.gpu / gpu_doubt + time.cpu / hardware.cpu.doubt
    if longest <= RATES.least_range * shortest:
        return None
    gain = _mtp_gain(hardware, shape, layout)
    return gain / longest, gain / shortest


def estimate(hardware: Hardware, shape: Shape, layout: Layout, depth: int = USUAL_DEPTH) -> Speed:
    """Estimates the speeds of prefill and decode, with `depth` tokens already in the context."""
    prefill = 1 / max(1e-6, _prefill_time(hardware, shape, layout, depth))
    return Speed(prefill, decode_speed(hardware, shape, layout, depth))


def measured_rates(machine: Machine, shape: Shape, layout: Layout, gpus: list[Gpu], tps: float) -> dict[str, float]:
    """Finds what a real decode says about the processor that it mostly waited for.

    Other programs can only slow a decode down, so a rate that was measured before is never lowered.
    """
    hardware = rated(machine, gpus)
    time = _decode_time(hardware, shape, layout, USUAL_DEPTH)
    if max(time) <= 2 / 3 * sum(time):
        return {}
    name, processor = ("gpu_gbps", hardware.gpus[0]) if time.gpu > time.cpu else ("cpu_gbps", hardware.cpu)
    gbps = round(processor.weights / GB * tps * sum(time), 4)
    return {name: max(machine.speeds.get(name, 0), gbps)}
