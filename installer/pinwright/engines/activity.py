"""What a running server is doing, and what an engine is given to find that out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# The most notable first. `awake` is a server that answers, and of which no more can be learned.
Doing = Literal["hung", "prefilling", "decoding", "loading", "idle", "awake", "asleep", "unloaded"]


@dataclass
class Activity:
    """A figure that the engine does not give is None. An idle server has those of its last request."""

    state: Doing
    model: str | None = None  # under a router
    progress: float | None = None  # of a prefill. This and the other shares run from 0 to 1
    seconds_left: float | None = None
    prefill_tps: float | None = None
    decode_tps: float | None = None
    context_used: int | None = None
    context_size: int | None = None
    cached_share: float | None = None
    draft_acceptance: float | None = None
    active: int | None = None  # requests
    queued: int | None = None


class Watched(NamedTuple):
    get: Callable[[str], Any]  # a route's reply; None for an error. Raises TimeoutError where none comes
    argv: list[str]
    log: str
    log_age: float  # seconds since its last line


def share(part: float | None, whole: float | None) -> float | None:
    return round(min(1, max(0, part / whole)), 3) if part is not None and whole else None
