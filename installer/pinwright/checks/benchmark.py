"""Benchmarks configs, and tests whether two really differ. They take turns, because a machine's load varies."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean, median, variance
from typing import NamedTuple

from pinwright.checks import engine_decode, trial
from pinwright.checks.bridge import Event
from pinwright.engines.datatypes import Workload
from pinwright.engines.interface import Plan
from pinwright.engines.questions import read_answer
from pinwright.explain.scan import scan
from pinwright.system.progress import Progress

# By the number of turns, how many standard errors a difference must span. Chance does so about once in 300 benchmarks.
STANDARD_ERRORS = {2: 12, 3: 5.5, 4: 4.3}
STANDARD_ERRORS_BEYOND = 3.8
LEAST_NOISE = 0.005
MOST_TURNS = 7
FINALISTS = 2
LEAST_GAIN = 1.04
WORST_TRADE = 0.85  # the share of each speed that a winner must keep, unless it gains more than that in all
TURNS_IN_A_BUDGET = 30
SECONDS_IN_AN_UPDATE = 6
LABEL = "Benchmarking"
OUT_OF_TIME = "the time ran out first"


class Speed(NamedTuple):
    prompt: float | None  # tokens a second
    decode: float
    seconds: float | None = None  # of a whole conversation

    @property
    def score(self) -> float:
        """A conversation counts by its time, and anything else by the geometric mean of prefill and decode speed."""
        if self.seconds:
            return 1 / self.seconds
        return math.sqrt(self.decode * (self.prompt or self.decode))

    def __str__(self) -> str:
        return f"decodes {self.decode:.1f} tokens/s" + (f" and prefills {self.prompt:.0f}" if self.prompt else "")


@dataclass
class Candidate:
    """A plan under benchmark. A turn is one start of the engine, with one timed workload."""

    plan: Plan
    turns: list[Speed] = field(default_factory=list)
    status: str = "skipped"
    detail: str = OUT_OF_TIME
    seconds: float = 0  # of its last turn
    busy_seconds: float = 0  # the same, without the engine's start

    @property
    def speed(self) -> Speed | None:
        """The median of each speed over the turns so far."""
        prompts = [turn.prompt for turn in self.turns if turn.prompt]
        seconds = [turn.seconds for turn in self.turns if turn.seconds]
        if not self.turns:
            return None
        return Speed(
            prompt=median(prompts) if prompts else None,
            decode=median(turn.decode for turn in self.turns),
            seconds=median(seconds) if seconds else None,
        )

    def take_turn(self, workload: Workload, limit: float = math.inf) -> bool:
        """Starts the engine and times it once. A failure is recorded in `status`."""
        started = time.monotonic()
        run = trial.run(self.plan, lambda _: workload.requests, limit=limit)
        self.seconds = time.monotonic() - started
        speed = _speed(run.answers[1:], workload)  # the first request is a warm-up
        if speed and len(run.answers) == len(workload.requests):
            self.turns.append(speed)
            self.busy_seconds = sum(event["seconds"] for event in run.answers)
            self.status = "measured"
            self.detail = ""
            return True
        cause, self.detail = engine_decode.failure(run.events) or ("", "the engine refused the request")
        self.status = "hung" if cause == "engine_hung" or "hung" in run.events else "failed"
        if {"out_of_memory", "device_alloc", "host_alloc", "killed"} & set(scan([run.log, self.detail]).lines):
            self.status = "out_of_memory"
        return False


def workload_of(plan: Plan, seconds: float) -> Workload:
    """Returns the requests that every candidate gets, sized to take about `seconds`."""
    staged = plan.engine.trial(plan, 0, Path())
    return staged.workload(seconds) if staged.workload else Workload([staged.questions[0].requests] * 2)


def _speed(events: list[Event], workload: Workload) -> Speed | None:
    """Returns the prefill speed of the first prompt, which is the long one, and the decode speed of all answers."""
    with contextlib.suppress(LookupError, TypeError, AttributeError, ZeroDivisionError):
        answers = [read_answer(event["reply"]) for event in events]
        counts: list[int] = [answer.tokens or answer.prompt_tokens for answer in answers]
        times = [
            count / answer.tokens_per_second if answer.tokens_per_second else event["seconds"]
            for count, answer, event in zip(counts, answers, events, strict=True)
        ]
        whole = sum(event["seconds"] for event in events) if workload.is_conversation else None
        if all(event["status"] == 200 for event in events) and any(counts):
            return Speed(answers[0].prompt_per_second, sum(counts) / sum(times), whole)
    return None


def clearly_above(ours: Sequence[float], theirs: Sequence[float], factor: float = 1) -> bool:
    """Whether `ours` exceed `factor` times `theirs` by more than their scatter explains."""
    turns = min(len(ours), len(theirs))
    if turns < 2:
        return False
    one = [*map(math.log, ours)]
    other = [*map(math.log, theirs)]
    error = math.sqrt(variance(one) / len(one) + variance(other) / len(other)) + LEAST_NOISE
    return fmean(one) - fmean(other) - math.log(factor) > STANDARD_ERRORS.get(turns, STANDARD_ERRORS_BEYOND) * error


def _speeds(candidate: Candidate, kind: str = "score") -> list[float]:
    """Returns one field of `Speed` for each turn, with 0 where it was not measured."""
    return [getattr(turn, kind) or 0 for turn in candidate.turns]


def _gain(candidate: Candidate, present: Candidate) -> float:
    """How many times as fast a candidate is as the present config. It is 0 if the candidate gives up too much of
    one speed for the other.
    """
    ours = candidate.speed
    theirs = present.speed
    if candidate.status != "measured" or not ours or not theirs:
        return 0
    gain = ours.score / theirs.score
    if ours.seconds:
        return gain
    least = min(WORST_TRADE, 1 / gain)
    keeps_decode = ours.decode >= least * theirs.decode
    keeps_prefill = (ours.prompt or 0) >= least * (theirs.prompt or 0)
    return gain if keeps_decode and keeps_prefill else 0


@dataclass
class Comparison:
    """Benchmarks candidates against the present config, within a budget of seconds."""

    budget: float
    progress: Progress
    workload: Workload
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        """The seconds that remain of the budget."""
        return self.started + self.budget - time.monotonic()

    def turn(self, candidate: Candidate, like: Candidate) -> bool:
        """Benchmarks a candidate once, unless there is no time left. It gets a few times as long as `like` took."""
        if self.left <= (candidate.seconds or like.seconds):
            return False
        self.progress.advance(LABEL, 1 - self.left / self.budget)
        limit = min(self.left, 10 + 4 * like.seconds) if like.seconds else self.left
        status_before = candidate.status
        out_of_time = limit >= self.left
        if not candidate.take_turn(self.workload, limit) and candidate.status == "hung" and out_of_time:
            candidate.status = status_before
            candidate.detail = OUT_OF_TIME
            return False
        return candidate.status == "measured"

    def fit_workload(self, present: Candidate) -> None:
        """Times the present config, and shortens the prompts if this machine is slower than was estimated."""
        wanted = self.budget / TURNS_IN_A_BUDGET
        if self.turn(present, present) and present.busy_seconds > 2 * wanted:
            self.workload = workload_of(present.plan, wanted * wanted / present.busy_seconds)
            present.turns = []
            present.seconds += wanted - present.busy_seconds

    def winner(self, present: Candidate, candidates: list[Candidate]) -> Candidate | None:
        """Returns the candidate that is clearly faster than the present config, if there is one.

        Each gets one turn. Then the best few take turns with the present config until one is clearly ahead.
        """
        if not present.turns and not self.turn(present, present):
            return None
        for number, candidate in enumerate(candidates):
            if number == 0 or self.left > 3 * present.seconds:  # enough must be left to confirm one
                self.turn(candidate, present)
        gain = partial(_gain, present=present)
        finalists = candidates
        for turns in range(2, MOST_TURNS + 1):
            ahead = [candidate for candidate in finalists if gain(candidate) >= LEAST_GAIN]
            places = FINALISTS if self.left > 2 * (1 + FINALISTS) * present.seconds else 1
            finalists = sorted(ahead, key=gain, reverse=True)[:places]
            if not finalists or not self.turn(present, present):
                return None
            for candidate in finalists:
                self.turn(candidate, present)
            may_decide = turns >= 3 or self.left < 2 * present.seconds
            winners = [
                each
                for each in finalists
                if gain(each) >= LEAST_GAIN and clearly_above(_speeds(each), _speeds(present))
            ]
            if winners and may_decide:
                return max(winners, key=gain)
        return None


def slowdown(old: Plan, new: Plan, allowed: float, progress: Progress) -> tuple[Speed, Speed] | None:
    """Returns the old and the new speed, if the new build is clearly slower than allowed.

    Faster decode can make up for slower prefill.
    """
    before = Candidate(old)
    after = Candidate(new)
    label = "Timing the old and the new build in turns"
    workload = workload_of(new, SECONDS_IN_AN_UPDATE)
    progress.update(label)
    try:
        for turns in range(1, MOST_TURNS + 1):
            if not (before.take_turn(workload) and after.take_turn(workload) and before.speed and after.speed):
                return None
            decode_makes_up = (after.speed.score / before.speed.score) ** 2 >= 1 - allowed
            kinds = ["decode"] if decode_makes_up else ["decode", "prompt"]
            pairs = [(_speeds(before, kind), _speeds(after, kind)) for kind in kinds]
            losing = [(was, now) for was, now in pairs if all(now) and median(now) < (1 - allowed) * median(was)]
            if not losing:
                return None
            if turns >= 3 and any(all(was) and clearly_above(was, now, 1 / (1 - allowed / 2)) for was, now in losing):
                return before.speed, after.speed
        return None
    finally:
        progress.finish(label)
