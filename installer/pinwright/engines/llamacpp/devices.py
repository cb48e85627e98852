"""The sets of devices that a model can run on: the CPU alone, each GPU alone, and GPUs together."""

from collections.abc import Hashable, Iterator
from itertools import permutations
from typing import NamedTuple

from pinwright.engines.common_choices import capability
from pinwright.engines.llamacpp.catalogue import SEARCH
from pinwright.engines.llamacpp.memory import speed
from pinwright.engines.llamacpp.memory.gpus import budgets, capacity, carve_out
from pinwright.engines.llamacpp.memory.speed import Hardware, Processor
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Settings

BLACKWELL = 12  # its compute capability
LEAST_PAIRED_GIB = 7.5
MOST_PERMUTED = 4  # GPUs. More are taken fastest first


class Devices(NamedTuple):
    backend: str
    gpus: list[Gpu]  # they are filled in this order; with none the CPU runs alone
    budgets: list[int]
    hardware: Hardware
    ideal: Hardware  # no placement on these devices is faster than the same layers would be on this
    tensor_parallel: bool
    deepest_mtp: int
    shares_ram: bool
    own_memory: int  # the most that these devices hold outside the RAM

    def without_order(self) -> Hashable:
        """Returns what the search's upper bounds depend on. Most orders of the same GPUs give the same."""
        speeds = (self.ideal.bus, self.ideal.gains_from_mtp, *sorted(self.ideal.gpus))
        return (
            speeds,
            tuple(sorted(self.budgets)),
            self.tensor_parallel,
            self.deepest_mtp,
            self.own_memory,
            self.shares_ram,
        )

    def kept(self, is_split: bool) -> float:
        """Returns the share of a plan's score that these devices keep."""
        if not self.gpus:
            return SEARCH.cpu_alone
        if self.shares_ram and is_split:
            return SEARCH.split_shared_ram
        return SEARCH.each_further_gpu ** (len(self.gpus) - 1)


def of(machine: Machine, settings: Settings, backend: str, gpus: list[Gpu], tensor_parallel: bool = False) -> Devices:
    """Rates these GPUs, in this order, and works out the VRAM that each may give."""
    hardware = speed.rated(machine, gpus)
    vram = budgets(machine, settings, gpus)
    own = [carve_out(machine, gpu) if gpu.shares_ram else max(0, free) for gpu, free in zip(gpus, vram, strict=True)]
    return Devices(
        backend=backend,
        gpus=gpus,
        budgets=vram,
        hardware=hardware,
        ideal=_ideal(hardware) if gpus and not tensor_parallel else hardware,
        tensor_parallel=tensor_parallel,
        deepest_mtp=deepest_mtp(gpus),
        shares_ram=any(gpu.shares_ram for gpu in gpus),
        own_memory=sum(own),
    )


def _ideal(hardware: Hardware) -> Hardware:
    """Makes up one GPU that is as fast as any of these, and on which no layer is slower than on the CPU."""
    cpu = hardware.cpu
    gpu = _best_of(hardware.gpus)
    seconds_for_byte = 1 / gpu.weights + 8 / SEARCH.least_bits * gpu.weight_seconds
    if seconds_for_byte > 1 / cpu.weights:
        gpu = gpu._replace(weights=max(gpu.weights, cpu.weights), weight_seconds=0)
    return hardware._replace(gpus=[gpu._replace(kv=max(gpu.kv, cpu.kv))])


def _best_of(gpus: list[Processor]) -> Processor:
    columns = zip(Processor._fields, zip(*gpus, strict=True), strict=True)
    return Processor(*(min(values) if name.endswith("_seconds") else max(values) for name, values in columns))


def on_gpus(machine: Machine, settings: Settings, backend: str, gpus: list[Gpu], may_pair: bool) -> list[Devices]:
    """Lists the ways to use these GPUs. With `may_pair`, two of them may also divide every layer."""
    sets = [gpus] if settings["engine.gpus"] else list(_sets(machine, gpus))
    found = [of(machine, settings, backend, each) for each in sets]
    if may_pair and backend == "cuda":
        # They need not be equal, or replacing one of two with a better one would give a worse plan.
        pairs = [each for each in sets if len(each) == 2 and min(gpu.vram_gib or 0 for gpu in each) >= LEAST_PAIRED_GIB]
        found += [of(machine, settings, backend, each, tensor_parallel=True) for each in pairs]
    return found


def _sets(machine: Machine, gpus: list[Gpu]) -> Iterator[list[Gpu]]:
    """Yields the smaller sets first, and only one of those that are alike. An integrated GPU is used only alone."""
    discrete = sorted((gpu for gpu in gpus if not gpu.shares_ram), key=speed.ratings, reverse=True)
    sets: list[tuple[Gpu, ...]] = [(gpu,) for gpu in gpus]
    for count in range(2, len(discrete) + 1):
        if len(discrete) <= MOST_PERMUTED:
            sets += permutations(discrete, count)
        else:
            sets.append(tuple(discrete[:count]))
    seen = set()
    for each in sets:
        kinds = tuple((gpu.name, capacity(machine, gpu), gpu.bandwidth_gbps, gpu.bus_gbps) for gpu in each)
        if kinds not in seen:
            seen.add(kinds)
            yield list(each)


def deepest_mtp(gpus: list[Gpu]) -> int:
    """Returns the most tokens that an MTP head should draft at a time on these GPUs."""
    if gpus and min(speed.ratings(gpu)[0] for gpu in gpus) >= SEARCH.fast_gbps:
        return SEARCH.fast_mtp_depth
    is_blackwell = gpus and all(gpu.vendor == "nvidia" and capability(gpu) >= BLACKWELL for gpu in gpus)
    return SEARCH.blackwell_mtp_depth if is_blackwell else SEARCH.mtp_depth
