"""The one score by which plans are compared: a model's capability, times the shares of it that a plan keeps."""

import math
from itertools import pairwise
from typing import NamedTuple

from pinwright.engines.llamacpp.catalogue import SEARCH, Entry, Use
from pinwright.engines.llamacpp.memory.speed import Speed
from pinwright.system.units import GIB

TABLE_PARAMETERS = 8e9  # of the model that `loss_by_bits` was measured on
FEWEST_PARAMETERS = 1e9


class Score(NamedTuple):
    capability: float
    precision: float  # of the weights and the KV cache
    context: float  # with the slots
    speed: float
    spare_ram: float
    devices: float

    @property
    def total(self) -> float:
        return math.prod(self)


def _divergence(bits: float) -> float:
    """Estimates the KL divergence of a quant from its full model."""
    for (fewer, worse), (more, better) in pairwise(SEARCH.loss_by_bits):
        if bits <= more:
            return worse + (better - worse) * (bits - fewer) / (more - fewer)
    return SEARCH.loss_by_bits[-1][1]


def capability_of(entry: Entry | None) -> float:
    """Returns the catalogue's score, or 1 for an unknown model, which is only ever compared with itself."""
    if not entry or not entry.score:
        return 1
    return entry.score * (SEARCH.inferred_score if entry.score_inferred else 1)


def kept_by_quant(bits: float, parameters: float) -> float:
    """Returns the share that a quant keeps. A larger model loses less."""
    size_factor = (TABLE_PARAMETERS / max(parameters, FEWEST_PARAMETERS)) ** (1 / 3)
    return math.exp(-SEARCH.loss_weight * size_factor * _divergence(bits))


def kept_by_kv_type(kv_type: str, entry: Entry | None) -> float:
    """Returns the share that a KV type keeps.

    Some models were measured to lose far more than is usual, and a smaller type then loses at least as much.
    """
    usual = SEARCH.kv_loss.get(kv_type, 0)
    measured = max(entry.kv_loss.values(), default=0) if entry and usual else 0
    return math.exp(-SEARCH.kv_loss_weight * (usual + measured))


def kept_by_context(use: Use, context: int) -> float:
    """Returns the share that a context keeps, between the points that the use lists."""
    points = [(0, 0.0), *sorted(use.contexts.items())]
    for (shorter, less), (longer, more) in pairwise(points):
        if context <= longer:
            return less + (more - less) * (context - shorter) / (longer - shorter)
    return 1


def turn_seconds(use: Use, speed: Speed, reasons: bool) -> float:
    """Estimates how long the user waits for one answer."""
    written = use.answer_tokens + (use.reasoning_tokens if reasons else 0)
    return use.prompt_tokens / speed.prefill + written / speed.decode


def kept_by_wait(use: Use, seconds: float) -> float:
    """Returns the share that a turn of this length keeps."""
    return use.patience_seconds / (use.patience_seconds + seconds)


def kept_by_ram(taken: int, usable: int) -> float:
    """Returns the share that a plan keeps, by the RAM that it leaves for other programs."""
    spare = max(0, usable - taken)
    wanted = min(SEARCH.spare_ram_gib * GIB, SEARCH.spare_ram_share * usable)
    return spare**3 / (spare**3 + wanted**3)
