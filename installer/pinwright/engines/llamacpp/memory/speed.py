"""How fast a layout should decode: the bytes that a token reads, over the rate of the memory that they lie in."""

from pinwright.engines.llamacpp.catalogue import CATALOGUE
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import by_name
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.facts import Gpu, Machine
from pinwright.units import GB

UNKNOWN_GPU, SHARED_MEMORY, RAM, CORE = 400, 100, 45, 4  # GB/s
REACHED_SHARE = 0.7  # of a GPU's rated bandwidth
BUS_SHARE, UNKNOWN_BUS = 0.72, 16  # what pinned copies reach of a link's rating; GB/s
LAYER_MILLISECONDS = 0.05  # launching a layer's kernels, which is what a small model on a GPU waits for


def _read(shape: Shape, layout: Layout, on_gpu: bool) -> tuple[float, float, int]:
    """For one token: GB from the GPUs, GB from RAM, and layers on the GPUs."""
    first = max(0, len(shape.layers) + 1 - layout.gpu_layers) if on_gpu else len(shape.layers) + 1
    parts = [(shape.head_bytes, first <= len(shape.layers))]
    cached = min(1, layout.expert_cache / (sum(layer.experts for layer in shape.layers[: layout.cpu_experts]) or 1))
    for n, layer in enumerate(shape.layers):
        active = layer.experts * shape.active_share
        parts += [
            (layer.dense, n >= first),
            (int(layer.on_host * (shape.active_share or 1)), False),
            (int(active * cached), n >= first),
            (int(active * (1 - cached)), n >= max(first, layout.cpu_experts)),
        ]
    gpu, total = sum(count for count, there in parts if there), sum(count for count, _ in parts)
    return gpu / GB, (total - gpu) / GB, max(0, len(shape.layers) - first)


def _cpu_rate(machine: Machine) -> float:
    return min(RAM, CORE * (machine.cpu.cores or 6))


def bus_outruns_cpu(machine: Machine, gpus: list[Gpu]) -> bool:
    """By rated figures, so that a plan does not change with each decode that is measured."""
    return min(BUS_SHARE * gpu.bus_gbps if gpu.bus_gbps else UNKNOWN_BUS for gpu in gpus) >= _cpu_rate(machine)


def _rates(machine: Machine, gpus: list[Gpu]) -> dict[str, float]:
    rated = [
        gpu.bandwidth_gbps or by_name(CATALOGUE.bandwidths, gpu) or (SHARED_MEMORY if gpu.shares_ram else UNKNOWN_GPU)
        for gpu in gpus
    ]
    return {
        "cpu_gbps": _cpu_rate(machine),
        "gpu_gbps": REACHED_SHARE * min(rated, default=UNKNOWN_GPU),
        "gpu_layer_ms": LAYER_MILLISECONDS,
    } | machine.speeds


def _seconds(rates: dict[str, float], read: tuple[float, float, int]) -> dict[str, float]:
    gpu, cpu, layers = read
    return {
        "gpu_gbps": gpu / rates["gpu_gbps"],
        "cpu_gbps": cpu / rates["cpu_gbps"],
        "gpu_layer_ms": layers * rates["gpu_layer_ms"] / 1000,
    }


def tokens_per_second(machine: Machine, shape: Shape, layout: Layout, gpus: list[Gpu]) -> float:
    return 1 / max(1e-6, sum(_seconds(_rates(machine, gpus), _read(shape, layout, bool(gpus))).values()))


def measured_rates(machine: Machine, shape: Shape, layout: Layout, gpus: list[Gpu], rate: float) -> dict[str, float]:
    """A real decode corrects the one rate that it mostly waited for."""
    rates = _rates(machine, gpus)
    parts = _seconds(rates, _read(shape, layout, bool(gpus)))
    name, slower = max(parts, key=lambda part: parts[part]), 1 / rate / sum(parts.values())
    return {name: round(rates[name] * slower if name == "gpu_layer_ms" else rates[name] / slower, 4)}
