"""One search through quant, context, KV type, MTP, slots and placement together. It is a pure function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

from pinwright.engines.llamacpp import placement
from pinwright.engines.llamacpp.catalogue import SEARCH, Use
from pinwright.engines.llamacpp.memory import formula, speed
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import shared_with_ram
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Settings


class Quant(NamedTuple):
    """One of the files that a model comes in."""

    tag: str
    bytes: int
    shape: Shape
    mtp_bytes: int | None  # of its MTP head: 0 if that is inside the file, and None if there is none


@dataclass(frozen=True)
class Situation:
    """The machine, and whatever is already decided. A setting or a field that has a value is not searched."""

    machine: Machine
    gpus: list[Gpu]
    vram_limits: list[int]
    ram_limit: int
    settings: Settings
    features: set[str]
    base: Layout
    kv_type: str | None = None
    mtp_depths: Sequence[int] = (0,)

    @property
    def use(self) -> Use:
        return SEARCH.uses.get(self.settings["model.use"], SEARCH.uses["chat"])


class Choice(NamedTuple):
    quant: Quant
    layout: Layout
    decode_tps: float
    ram: int
    excess: int  # the bytes of RAM and VRAM by which it does not fit
    spills: bool  # some layers run on the CPU, although there is a GPU
    is_split: bool  # some layers or experts lie in RAM, although there is a GPU
    crowding: float  # how far its KV cache pushes weights off the GPU

    @property
    def is_low_bit(self) -> bool:
        return self.quant.shape.bits < SEARCH.low_bits

    @property
    def loss(self) -> float:
        return quality_loss(self.quant.shape.bits) + SEARCH.kv_loss.get(self.layout.k_type, 0)


class Search:
    """Searches one model's quants. Each is placed only once, however many of them are compared in turn."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self._hardware = speed.rated(situation.machine, situation.gpus)
        self._found: dict[tuple[str, bool], list[Choice]] = {}

    def best(self, quants: Sequence[Quant]) -> Choice:
        """First what the use needs, then enough speed, then quality. If nothing fits, it is the nearest miss."""
        use = self.situation.use
        choices = list(self._choices(quants))
        most_needs = max(_needs_met(use, choice) for choice in choices)
        choices = [choice for choice in choices if _needs_met(use, choice) == most_needs]
        enough = min(SEARCH.enough_tps, SEARCH.enough_share * max(choice.decode_tps for choice in choices))
        return max((choice for choice in choices if choice.decode_tps >= enough), key=_quality)

    def _choices(self, quants: Sequence[Quant]) -> Iterator[Choice]:
        ladder = sorted(quants, key=lambda quant: quant.shape.bits)
        ladder = [quant for quant in ladder if SEARCH.least_bits <= quant.shape.bits <= SEARCH.most_bits] or ladder
        sound = [quant for quant in ladder if quant.shape.bits >= SEARCH.low_bits] or ladder[-1:]
        usual = next((quant for quant in sound if quant.shape.bits >= SEARCH.usual_bits), sound[-1])
        for quant in ladder if self.situation.gpus else sound:
            # A very small quant is only for staying on the GPU, and a large one only for memory that would lie idle.
            may_split = sound[0].shape.bits <= quant.shape.bits <= usual.shape.bits
            if (quant.tag, may_split) not in self._found:
                self._found[quant.tag, may_split] = list(self._placements(quant, may_split))
            yield from self._found[quant.tag, may_split]

    def _placements(self, quant: Quant, may_split: bool) -> Iterator[Choice]:
        for number, layout in enumerate(_layouts(self.situation, quant)):
            if choice := _placed(self.situation, self._hardware, quant, layout, may_split):
                yield choice
                if number == 0 and not (choice.is_split or choice.excess):
                    break  # it holds the most of everything, so this quant has nothing better


def _needs_met(use: Use, choice: Choice) -> tuple[float, ...]:
    context = choice.layout.request_context
    return (
        -choice.excess,
        min(context, use.least),
        context >= use.needed and choice.decode_tps >= SEARCH.usable_tps and not choice.is_low_bit,
        not choice.spills,
        min(choice.quant.shape.bits, SEARCH.low_bits),
        min(context, use.needed),
        -choice.crowding,
    )


def _quality(choice: Choice) -> tuple[float, ...]:
    layout = choice.layout
    return (
        -max(choice.loss, SEARCH.good_loss),
        layout.mtp_depth,
        -layout.request_context if choice.spills else layout.request_context,
        layout.slots,
        -choice.loss,
        layout.k_type == "f16",
        choice.decode_tps,
    )


def quality_loss(bits: float) -> float:
    """The KL divergence to expect from a quant."""
    for (fewer, worse), (more, better) in pairwise(SEARCH.loss_by_bits):
        if bits <= more:
            return worse + (better - worse) * (bits - fewer) / (more - fewer)
    return SEARCH.loss_by_bits[-1][1]


def _layouts(situation: Situation, quant: Quant) -> Iterator[Layout]:
    """From the most demanding to the least."""
    settings, use, shape, base = situation.settings, situation.use, quant.shape, situation.base
    contexts = [min(n, shape.trained_context) for n in (use.contexts if situation.gpus else use.cpu_contexts)]
    if settings["model.context"]:
        contexts = [settings["model.context"]]
    kinds = list(SEARCH.kv_loss) if settings["model.context"] else use.kv_types
    if not situation.gpus or "rotated-kv" not in situation.features:
        kinds = kinds[:2]
    if shape.head_size % 32 or shape.latent:
        kinds = ["f16"]
    if situation.kv_type:
        kinds = [situation.kv_type]
    depths = [base.mtp_depth] if quant.mtp_bytes is None else situation.mtp_depths
    slots = [settings["server.slots"]] if settings["server.slots"] else use.slots if situation.gpus else [1]
    for context, kind, depth, count in product(dict.fromkeys(contexts), kinds, depths, slots):
        # Each slot gets a whole context. On a shared KV cache, two long conversations at once both fail.
        cells = context if base.unified else context * count
        flash = base.flash or "f" not in kind
        yield replace(base, context=cells, slots=count, k_type=kind, v_type=kind, flash=flash, mtp_depth=depth)


def limits_beside_mtp(situation: Situation, quant: Quant, layout: Layout) -> list[int]:
    """The VRAM that is left for the model's own buffers."""
    if not layout.mtp_depth or quant.mtp_bytes is None or not situation.gpus:
        return situation.vram_limits
    first, *others = situation.vram_limits
    return [first - quant.mtp_bytes - formula.mtp_bytes(quant.shape, layout), *others]


def _is_optional(situation: Situation, layout: Layout) -> bool:
    """Whether the layout has something that is worth having only while all of the model is on the GPU."""
    return (
        (layout.mtp_depth > 0 and 0 in situation.mtp_depths and not situation.base.mtp_depth)
        or (layout.slots > 1 and not situation.settings["server.slots"])
        or (layout.k_type == "q4_0" and not situation.kv_type)
    )


def _placed(
    situation: Situation, hardware: speed.Hardware, quant: Quant, wanted: Layout, may_split: bool
) -> Choice | None:
    shape, settings, limits = quant.shape, situation.settings, limits_beside_mtp(situation, quant, wanted)
    must_be_whole = bool(situation.gpus) and (not may_split or _is_optional(situation, wanted))
    if must_be_whole and formula.least_vram(shape, wanted) > sum(limits):
        return None
    layout = placement.fit(shape, wanted, limits, settings, "cpu-experts" in situation.features)
    has_layers_in_ram = bool(situation.gpus) and layout.gpu_layers <= len(shape.layers)
    is_split = has_layers_in_ram or layout.cpu_experts > 0
    host, on_gpus = formula.buffers(shape, layout)
    ram = host.total + shared_with_ram(situation.machine, situation.gpus, on_gpus)
    vram_excess = sum(max(0, each.total - max(0, limit)) for each, limit in zip(on_gpus, limits, strict=True))
    if must_be_whole and (is_split or vram_excess):
        return None
    kv_share = (host.kv + sum(each.kv for each in on_gpus)) / max(1, sum(limits)) if is_split else 0
    return Choice(
        quant=quant,
        layout=layout,
        decode_tps=speed.decode_speed(hardware, shape, layout),
        ram=ram,
        excess=max(0, ram - situation.ram_limit) + vram_excess,
        spills=has_layers_in_ram and settings["memory.gpu_layers"] is None,
        is_split=is_split,
        crowding=max(0, kv_share - SEARCH.kv_share_of_vram) if layout.gpu_layers else 0,
    )
