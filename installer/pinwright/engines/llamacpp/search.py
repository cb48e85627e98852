"""One search through quant, context, KV type, MTP, slots, devices and placement together. It is pure.

It returns the highest score among all candidates. More hardware only adds candidates or makes them faster, so it never
lowers that score. To stay quick, the search skips whatever an upper bound shows cannot win.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

from pinwright.engines.llamacpp import placement, score
from pinwright.engines.llamacpp.catalogue import SEARCH, Entry, Use
from pinwright.engines.llamacpp.devices import Devices
from pinwright.engines.llamacpp.memory import formula, speed
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import shared_with_ram
from pinwright.engines.llamacpp.score import Score
from pinwright.engines.llamacpp.shape import Shape, resized
from pinwright.machine.ceilings import ram_reserve
from pinwright.machine.facts import Machine
from pinwright.request.settings import Settings
from pinwright.system.units import GIB

RATED_MICRO_BATCH = 2048  # what a plan with weights in RAM usually gets
STRIDE = 5  # layers. With several GPUs, or one that shares the RAM, trying every placement takes too long


@dataclass(frozen=True)
class Quant:
    """One of the files that a model comes in."""

    tag: str
    bytes: int
    mtp_bytes: int | None  # of its MTP head: 0 if that is inside the file, and None if there is none
    known: Shape  # of this quant or of another one
    scale: float = 1  # how many times as large as that one it is

    @property
    def bits(self) -> float:
        return self.known.bits * self.scale

    @cached_property
    def kept(self) -> float:
        """The share of the model's capability that this quant keeps."""
        return score.kept_by_quant(self.bits, 8 * self.bytes / self.bits)

    @cached_property
    def shape(self) -> Shape:
        return resized(self.known, self.scale)


@dataclass(frozen=True, kw_only=True)
class Situation:
    """The machine, and whatever is already decided. A setting or a field that has a value is not searched."""

    machine: Machine
    devices: list[Devices]
    settings: Settings
    features: set[str]
    base: Layout
    entry: Entry | None  # what the catalogue knows of the model
    kv_type: str | None = None
    mtp_depth: int = 0  # the user's own, for where MTP is used
    beside_in_ram: int = 0  # a projector, a draft model, and what the engine measured beyond the formula
    beside_on_gpu: int = 0  # a projector and a draft model, which go to the first GPU
    measured_excess: Sequence[int] = ()  # on each GPU

    @property
    def use(self) -> Use:
        return SEARCH.uses.get(self.settings["model.use"], SEARCH.uses["chat"])


class Choice(NamedTuple):
    quant: Quant
    layout: Layout
    devices: Devices
    vram_limits: list[int]  # for the model's own buffers
    score: Score
    speed: speed.Speed
    turn_seconds: float
    ram: int
    excess: int  # the bytes of RAM and VRAM by which it does not fit
    spills: bool  # some layers run on the CPU, although there is a GPU
    is_split: bool  # some layers or experts are in RAM, although there is a GPU


class Option(NamedTuple):
    """A layout before it is placed."""

    context: int  # of one request
    kv_type: str
    slots: int
    mtp_depth: int
    kept: float  # the share of the score


class Search:
    """Searches the quants of one model."""

    def __init__(self, situation: Situation, shape: Shape) -> None:
        self.situation = situation
        self._shape = shape  # of any quant
        self._layer_bytes = sum(layer.dense + layer.experts for layer in shape.layers)
        entry = situation.entry
        self._capability = score.capability_of(entry)
        self._reasons = (not entry or entry.reasons) and situation.settings["model.reasoning"] != "off"
        self._ram_limit = situation.machine.usable_ram - ram_reserve(situation.machine)
        # All contexts are rated at one depth, or a shorter one would seem faster.
        self._depth = speed.depth_for(situation.settings["model.use"], max(self._contexts(has_gpus=True)))
        self._speeds: dict[tuple[object, ...], speed.Speed] = {}
        self._known_options: dict[tuple[object, ...], list[Option]] = {}

    def best(self, quants: Sequence[Quant]) -> Choice:
        """Finds the choice with the highest score or, if nothing fits, the nearest miss."""
        return self.above(quants, 0) or self._nearest_miss(_ladder(quants))

    def above(self, quants: Sequence[Quant], floor: float) -> Choice | None:
        """Finds the choice with the highest score, if any fits and scores above `floor`."""
        ladder = _ladder(quants)
        least_split_bits = min(SEARCH.low_bits, ladder[-1].bits)  # a smaller quant must be wholly on GPUs
        best = None
        bounds = self._bounds(ladder, least_split_bits, floor)
        for most, quant, devices in sorted(bounds, key=lambda each: -each[0]):
            for option in self._options(devices, quant):
                if most * option.kept <= floor:
                    break
                wanted = self._layout(devices, option)
                if choice := self._placed(devices, quant, wanted, quant.bits >= least_split_bits, floor):
                    best = choice
                    floor = choice.score.total
        return best

    def _bounds(
        self, ladder: list[Quant], least_split_bits: float, floor: float
    ) -> Iterator[tuple[float, Quant, Devices]]:
        """Yields an upper bound on the score of each quant on each set of devices."""
        known: dict[Hashable, list[tuple[float, Quant]]] = {}
        for devices in self.situation.devices:
            if devices.tensor_parallel and self._shape.architecture not in SEARCH.tensor_split_architectures:
                continue
            key = devices.without_order()
            if key not in known:
                known[key] = list(self._bounds_on(devices, ladder, least_split_bits, floor))
            for most, quant in known[key]:
                yield most, quant, devices

    def _bounds_on(
        self, devices: Devices, ladder: list[Quant], least_split_bits: float, floor: float
    ) -> Iterator[tuple[float, Quant]]:
        """Yields the score that each quant would reach on these devices if its context took no memory."""
        bare = replace(self.situation.base, context=0, tensor_parallel=devices.tensor_parallel)
        kept_by_size = 1.0  # a larger quant is no faster, and leaves no more RAM
        for quant in ladder:
            most = self._capability * quant.kept
            may_split = quant.bits >= least_split_bits
            if most * kept_by_size <= floor:
                continue
            if not may_split and self._weights(quant) > sum(devices.budgets):
                continue
            step = next(self._steps(devices, quant, bare, devices.budgets, may_split=True), None)
            if not step:
                break
            depths = self._mtp_depths(devices, quant)
            is_split = _is_split(devices, quant.shape, step)
            step = replace(step, mtp_depth=min(depths) if is_split else max(depths))
            kept_by_size = self._kept_by_speed(devices.ideal, quant, step) * self._most_kept_by_ram(devices, quant)
            if may_split or not is_split:
                yield most * kept_by_size * devices.kept(is_split), quant

    def _most_kept_by_ram(self, devices: Devices, quant: Quant) -> float:
        """Bounds the share that the spare RAM keeps, by the weights that the devices' own memory cannot hold."""
        return score.kept_by_ram(max(0, self._weights(quant) - devices.own_memory), self.situation.machine.usable_ram)

    def _weights(self, quant: Quant) -> int:
        """Returns the bytes in a quant's layers, without the cost of working out its shape."""
        return int(self._layer_bytes * quant.bits / self._shape.bits)

    def _contexts(self, has_gpus: bool) -> list[int]:
        use = self.situation.use
        if asked := self.situation.settings["model.context"]:
            return [asked]
        usual = [context for context in use.contexts if has_gpus or context <= use.longest_on_cpu]
        return list(dict.fromkeys(min(context, self._shape.trained_context) for context in usual))

    def _kv_types(self, has_gpus: bool) -> list[str]:
        situation = self.situation
        if situation.kv_type:
            return [situation.kv_type]
        if self._shape.head_size % 32 or self._shape.latent:
            return ["f16"]
        kinds = list(SEARCH.kv_loss) if situation.settings["model.context"] else situation.use.kv_types
        return kinds if has_gpus and "rotated-kv" in situation.features else kinds[:2]

    def _mtp_depths(self, devices: Devices, quant: Quant) -> list[int]:
        """Lists the depths to search, where 0 is off. Published runs show no gain on Metal, and none on a CPU."""
        situation = self.situation
        asked = situation.settings["model.draft"]
        if quant.mtp_bytes is None:
            return [situation.base.mtp_depth]
        deepest = situation.mtp_depth or devices.deepest_mtp
        if asked == "mtp":
            return [deepest]
        pays = devices.hardware.gains_from_mtp and (not situation.entry or situation.entry.mtp_pays)
        if asked or not pays or "draft-heads" not in situation.features:
            return [0]
        return [*range(deepest, (situation.mtp_depth or SEARCH.mtp_depth) - 1, -1), 0]

    def _options(self, devices: Devices, quant: Quant) -> list[Option]:
        """Lists the options, from the one that keeps the most of the score to the one that keeps the least."""
        has_gpus = bool(devices.gpus)
        depths = self._mtp_depths(devices, quant)
        key = (has_gpus, *depths)
        if key not in self._known_options:
            asked_slots = self.situation.settings["server.slots"]
            usual_slots = list(self.situation.use.slots) if has_gpus else [1]
            slots = [asked_slots] if asked_slots else usual_slots
            options = []
            for context, kv_type, count in product(self._contexts(has_gpus), self._kv_types(has_gpus), slots):
                kept = self._kept_by_kv_type(kv_type) * self._kept_by_context(context, count)
                options += [Option(context, kv_type, count, depth, kept) for depth in depths]
            self._known_options[key] = sorted(options, key=lambda option: -option.kept)
        return self._known_options[key]

    def _layout(self, devices: Devices, option: Option) -> Layout:
        base = self.situation.base
        return replace(
            base,
            # Each slot gets a whole context. On a shared KV cache, two long conversations at once both fail.
            context=option.context if base.unified else option.context * option.slots,
            slots=option.slots,
            k_type=option.kv_type,
            v_type=option.kv_type,
            flash=base.flash or is_quantised(option.kv_type),
            mtp_depth=option.mtp_depth,
            tensor_parallel=devices.tensor_parallel,
        )

    def _kept_by_kv_type(self, kv_type: str) -> float:
        return score.kept_by_kv_type(kv_type, self.situation.entry)

    def _kept_by_context(self, context: int, slots: int) -> float:
        use = self.situation.use
        return score.kept_by_context(use, context) * use.slots.get(slots, 1)

    def _speed(self, hardware: speed.Hardware, quant: Quant, layout: Layout) -> speed.Speed:
        processors = (layout.tensor_parallel, hardware.bus, *hardware.gpus)  # all else is the same throughout a search
        key = (processors, quant.tag, layout.gpu_layers, layout.cpu_experts, layout.split, layout.mtp_depth)
        if key not in self._speeds:
            rated = replace(layout, ubatch=RATED_MICRO_BATCH)
            self._speeds[key] = speed.estimate(hardware, quant.shape, rated, self._depth)
        return self._speeds[key]

    def _kept_by_speed(self, hardware: speed.Hardware, quant: Quant, layout: Layout) -> float:
        use = self.situation.use
        return score.kept_by_wait(use, score.turn_seconds(use, self._speed(hardware, quant, layout), self._reasons))

    def _vram_limits(self, devices: Devices, quant: Quant, layout: Layout) -> list[int]:
        """Returns the VRAM that is left for the model's own buffers."""
        limits = list(devices.budgets)
        for number, excess in enumerate(self.situation.measured_excess[: len(limits)]):
            limits[number] -= excess
        if limits:
            limits[0] -= self.situation.beside_on_gpu
            if layout.mtp_depth and quant.mtp_bytes is not None:
                limits[0] -= quant.mtp_bytes + formula.mtp_bytes(quant.shape, layout)
        return limits

    def _is_optional(self, layout: Layout) -> bool:
        """Whether the layout has something that is worth having only while all of the model is on GPUs."""
        situation = self.situation
        is_mtp_asked = situation.settings["model.draft"] == "mtp" or situation.base.mtp_depth
        return (
            (layout.mtp_depth > 0 and not is_mtp_asked)
            or (layout.slots > 1 and not situation.settings["server.slots"])
            or (layout.k_type == "q4_0" and not situation.kv_type)
        )

    def _searches_fewer_than(self, devices: Devices) -> bool:
        """Whether smaller sets of GPUs are searched too. They are not where the user named the GPUs."""
        return any(0 < len(each.gpus) < len(devices.gpus) for each in self.situation.devices)

    def _steps(
        self, devices: Devices, quant: Quant, wanted: Layout, limits: list[int], may_split: bool
    ) -> Iterator[Layout]:
        """Yields the placements that may fit, from the one with the most on the GPUs to the one with the least."""
        situation = self.situation
        if not devices.gpus:
            yield wanted
            return
        # Weights in RAM beside three GPUs or more are only for a very large model, or where those GPUs were asked for.
        is_crowded = (
            len(devices.gpus) > 2 and quant.bytes < SEARCH.very_large_gib * GIB and self._searches_fewer_than(devices)
        )
        must_be_whole = devices.tensor_parallel or is_crowded or not may_split
        if must_be_whole and formula.least_vram(quant.shape, wanted) > sum(limits):
            return
        has_cpu_alone = any(not each.gpus for each in situation.devices)
        can_keep_experts = "cpu-experts" in situation.features
        stride = STRIDE if devices.shares_ram or len(devices.gpus) > 1 else 1
        for step in placement.steps(quant.shape, wanted, limits, situation.settings, can_keep_experts, stride):
            if (must_be_whole and _is_split(devices, quant.shape, step)) or (has_cpu_alone and not step.gpu_layers):
                return
            yield step

    def _placed(self, devices: Devices, quant: Quant, wanted: Layout, may_split: bool, floor: float) -> Choice | None:
        """Finds the best placement that scores above `floor`. With a slow GPU that need not be the fullest."""
        limits = self._vram_limits(devices, quant, wanted)
        most = self._capability * quant.kept * self._kept_by_kv_type(wanted.k_type)
        most *= self._kept_by_context(wanted.request_context, wanted.slots)
        kept_by_ram = self._most_kept_by_ram(devices, quant)  # a later step takes no less
        best = None
        for step in self._steps(devices, quant, wanted, limits, may_split and not self._is_optional(wanted)):
            kept = kept_by_ram * devices.kept(_is_split(devices, quant.shape, step))
            if most * kept * self._kept_by_speed(devices.ideal, quant, step) <= floor:
                break
            layout = placement.spread(quant.shape, step, limits)
            if not layout:
                continue
            if 0 in layout.split and self._searches_fewer_than(devices):
                break  # fewer GPUs hold it, and they are searched too
            choice = self.scored(devices, quant, layout, limits)
            if choice.excess:
                break
            kept_by_ram = choice.score.spare_ram
            if choice.score.total > floor:
                best = choice
                floor = choice.score.total
        return best

    def scored(self, devices: Devices, quant: Quant, layout: Layout, limits: list[int]) -> Choice:
        """Works out the memory, the speed and the score of a layout that has been placed."""
        situation = self.situation
        host, on_gpus = formula.buffers(quant.shape, layout)
        ram = host.total + shared_with_ram(situation.machine, devices.gpus, on_gpus) + situation.beside_in_ram
        if not devices.gpus or devices.shares_ram:
            ram += situation.beside_on_gpu
        vram_excess = sum(max(0, each.total - max(0, limit)) for each, limit in zip(on_gpus, limits, strict=True))
        is_split = _is_split(devices, quant.shape, layout)
        rated = self._speed(devices.hardware, quant, layout)
        seconds = score.turn_seconds(situation.use, rated, self._reasons)
        return Choice(
            quant=quant,
            layout=layout,
            devices=devices,
            vram_limits=limits,
            score=Score(
                capability=self._capability,
                precision=quant.kept * self._kept_by_kv_type(layout.k_type),
                context=self._kept_by_context(layout.request_context, layout.slots),
                speed=score.kept_by_wait(situation.use, seconds),
                spare_ram=score.kept_by_ram(ram, situation.machine.usable_ram),
                devices=devices.kept(is_split),
            ),
            speed=rated,
            turn_seconds=seconds,
            ram=ram,
            excess=max(0, ram - self._ram_limit) + vram_excess,
            spills=is_split and layout.gpu_layers <= len(quant.shape.layers),
            is_split=is_split,
        )

    def _nearest_miss(self, ladder: list[Quant]) -> Choice:
        """Places the smallest quant that is not low-bit, so that it exceeds the memory by the least."""
        situation = self.situation
        quant = next((each for each in ladder if each.bits >= SEARCH.low_bits), ladder[-1])
        devices = max(situation.devices, key=lambda each: sum(each.budgets))
        can_keep_experts = "cpu-experts" in situation.features
        misses = []
        for option in self._options(devices, quant):
            wanted = self._layout(devices, option)
            if not self._is_optional(wanted):
                limits = self._vram_limits(devices, quant, wanted)
                layout = placement.fit(quant.shape, wanted, limits, situation.settings, can_keep_experts)
                misses.append(self.scored(devices, quant, layout, limits))
        return min(misses, key=lambda choice: choice.excess)


def is_quantised(kv_type: str) -> bool:
    """Whether a KV type is none of f16, bf16 and f32. Such a cache needs flash attention."""
    return "f" not in kv_type


def _ladder(quants: Sequence[Quant]) -> list[Quant]:
    """Sorts the quants by size, without the extreme ones if there are others."""
    ladder = sorted(quants, key=lambda quant: quant.bits)
    return [quant for quant in ladder if SEARCH.least_bits <= quant.bits <= SEARCH.most_bits] or ladder


def _is_split(devices: Devices, shape: Shape, layout: Layout) -> bool:
    return bool(devices.gpus) and (layout.gpu_layers <= len(shape.layers) or layout.cpu_experts > 0)
