"""How fast a config runs, and whether two really differ. Noise comes in spells, so they take turns."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median, variance
from typing import Any, NamedTuple

from pinwright.diagnosis.scan import scan
from pinwright.engines.interface import Plan
from pinwright.engines.trials import read_answer
from pinwright.engines.values import Trial
from pinwright.measure import decode, running_trial
from pinwright.measure.bridge import Event

# By the number of turns, how many standard errors a difference must span. Chance does so about once in 300 races.
CLEAR = {2: 12, 3: 5.5, 4: 4.3}
CLEAR_BEYOND, LEAST_NOISE = 3.8, 0.005


class Speed(NamedTuple):
    prompt: float | None  # tokens a second
    decode: float

    @property
    def score(self) -> float:
        """Reading and writing count alike."""
        return math.sqrt(self.decode * (self.prompt or self.decode))

    def __str__(self) -> str:
        return f"{self.decode:.1f} tokens/s" + (f" and reads {self.prompt:.0f}" if self.prompt else "")


@dataclass
class Runner:
    plan: Plan
    turns: list[Speed] = field(default_factory=list)
    status: str = "skipped"
    detail: str = "the time ran out first"
    seconds: float = 0  # of its last turn

    @property
    def speed(self) -> Speed | None:
        prompts = [turn.prompt for turn in self.turns if turn.prompt]
        return Speed(median(prompts) if prompts else None, median(t.decode for t in self.turns)) if self.turns else None

    def take_turn(self, limit: float = math.inf) -> bool:
        """Starts the engine anew. One that fails is a result."""
        started = time.monotonic()
        run = running_trial.run(self.plan, _requests, limit=limit)
        self.seconds = time.monotonic() - started
        if speeds := [speed for event in run.answers if (speed := _speed(event))]:
            self.turns.append(Speed(max(s.prompt or 0 for s in speeds) or None, max(s.decode for s in speeds)))
            self.status, self.detail = "measured", ""
            return True
        cause, self.detail = decode.failure(run.events) or ("", "the engine refused the request")
        self.status = "hung" if cause == "engine_hung" or "hung" in run.events else "failed"
        if {"out_of_memory", "device_alloc", "host_alloc", "killed"} & set(scan([run.log, self.detail]).lines):
            self.status = "out_of_memory"
        return False


def _requests(trial: Trial) -> list[list[dict[str, Any]]]:
    """Two asks, of which the first also warms the engine up."""
    return list(trial.timed) or [list(trial.questions[0].requests)] * 2


def _speed(event: Event) -> Speed | None:
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        answer = read_answer(event["reply"])
        if event["status"] == 200 and (count := answer.tokens or answer.prompt_tokens):
            return Speed(answer.prompt_per_second, answer.tokens_per_second or count / event["seconds"])
    return None


def clearly_above(ours: Sequence[float], theirs: Sequence[float], factor: float = 1) -> bool:
    """Whether `ours` exceed `factor` times `theirs` by more than their scatter explains."""
    turns = min(len(ours), len(theirs))
    if turns < 2:
        return False
    one, other = ([math.log(value) for value in values] for values in (ours, theirs))
    error = math.sqrt(variance(one) / len(one) + variance(other) / len(other)) + LEAST_NOISE
    return fmean(one) - fmean(other) - math.log(factor) > CLEAR.get(turns, CLEAR_BEYOND) * error
