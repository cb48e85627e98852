"""How fast configs run, and whether two really differ. They take turns, because a machine's load comes and goes."""

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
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
CLEAR = {2: 12, 3: 5.5, 4: 4.3}
CLEAR_BEYOND, LEAST_NOISE = 3.8, 0.005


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
    plan: Plan
    turns: list[Speed] = field(default_factory=list)
    status: str = "skipped"
    detail: str = "the time ran out first"
    seconds: float = 0  # of its last turn
    busy_seconds: float = 0  # the same, without the engine's start

    @property
    def speed(self) -> Speed | None:
        prompts = [turn.prompt for turn in self.turns if turn.prompt]
        seconds = [turn.seconds for turn in self.turns if turn.seconds]
        if not self.turns:
            return None
        return Speed(
            median(prompts) if prompts else None,
            median(t.decode for t in self.turns),
            median(seconds) if seconds else None,
        )

    def take_turn(self, workload: Workload, limit: float = math.inf) -> bool:
        """Starts the engine and times it once. A failure is recorded in `status`."""
        started = time.monotonic()
        run = trial.run(self.plan, lambda _: workload.requests, limit=limit)
        self.seconds = time.monotonic() - started
        if len(run.answers) == len(workload.requests) and (speed := _speed(run.answers[1:], workload)):
            self.turns.append(speed)
            self.busy_seconds = sum(event["seconds"] for event in run.answers)
            self.status, self.detail = "measured", ""
            return True
        cause, self.detail = engine_decode.failure(run.events) or ("", "the engine refused the request")
        self.status = "hung" if cause == "engine_hung" or "hung" in run.events else "failed"
        if {"out_of_memory", "device_alloc", "host_alloc", "killed"} & set(scan([run.log, self.detail]).lines):
            self.status = "out_of_memory"
        return False


def workload_of(plan: Plan, seconds: float) -> Workload:
    """Every candidate gets the same requests, which should take about this long."""
    staged = plan.engine.trial(plan, 0, Path())
    return staged.workload(seconds) if staged.workload else Workload([staged.questions[0].requests] * 2)


def _speed(events: list[Event], workload: Workload) -> Speed | None:
    """Prefill is that of the first prompt, which is the long one. Decode is that of all the answers together."""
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
    one, other = ([math.log(value) for value in values] for values in (ours, theirs))
    error = math.sqrt(variance(one) / len(one) + variance(other) / len(other)) + LEAST_NOISE
    return fmean(one) - fmean(other) - math.log(factor) > CLEAR.get(turns, CLEAR_BEYOND) * error


MOST_TURNS, FINALISTS = 7, 2
LEAST_GAIN = 1.04
WORST_TRADE = 0.85  # what a winner must keep of each speed, unless it gains more than that in all
LABEL = "Benchmarking"
TURNS_IN_A_BUDGET, SECONDS_IN_AN_UPDATE = 30, 6


def _scores(candidate: Candidate) -> list[float]:
    return [turn.score for turn in candidate.turns]


def _gain(candidate: Candidate, present: Candidate) -> float:
    """How many times as fast a candidate is as the present config. It is 0 if the candidate gives up too much of
    one speed for the other.
    """
    ours, theirs = candidate.speed, present.speed
    if candidate.status != "measured" or not ours or not theirs:
        return 0
    gain = ours.score / theirs.score
    if ours.seconds:
        return gain
    least = min(WORST_TRADE, 1 / gain)
    return gain if ours.decode >= least * theirs.decode and (ours.prompt or 0) >= least * (theirs.prompt or 0) else 0


@dataclass
class Comparison:
    """Benchmarks candidates against the present config, within a budget of seconds."""

    budget: float
    progress: Progress
    workload: Workload
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return self.started + self.budget - time.monotonic()

    def turn(self, candidate: Candidate, like: Candidate) -> bool:
        """Benchmarks a candidate once, unless there is no time left. It gets a few times as long as `like` took."""
        if self.left <= (candidate.seconds or like.seconds):
            return False
        self.progress.advance(LABEL, 1 - self.left / self.budget)
        limit, before = min(self.left, 10 + 4 * like.seconds if like.seconds else math.inf), candidate.status
        out_of_time = limit >= self.left
        if not candidate.take_turn(self.workload, limit) and candidate.status == "hung" and out_of_time:
            candidate.status, candidate.detail = before, "the time ran out first"
            return False
        return candidate.status == "measured"

    def fit_workload(self, present: Candidate) -> None:
        """Times the present config, and shortens the prompts if this machine is slower than was estimated."""
        wanted = self.budget / TURNS_IN_A_BUDGET
        if self.turn(present, present) and present.busy_seconds > 2 * wanted:
            self.workload = workload_of(present.plan, wanted * wanted / present.busy_seconds)
            present.turns, present.seconds = [], present.seconds - present.busy_seconds + wanted

    def winner(self, present: Candidate, candidates: list[Candidate]) -> Candidate | None:
        """One turn each, then the best few in turns with the present config until one is clearly ahead."""
        if not present.turns and not self.turn(present, present):
            return None
        for number, candidate in enumerate(candidates):
            if number == 0 or self.left > 3 * present.seconds:  # enough must be left to confirm one
                self.turn(candidate, present)
        finalists = candidates
        for turns in range(2, MOST_TURNS + 1):
            ahead = [candidate for candidate in finalists if _gain(candidate, present) >= LEAST_GAIN]
            room = FINALISTS if self.left > 2 * (1 + FINALISTS) * present.seconds else 1
            finalists = sorted(ahead, key=lambda candidate: -_gain(candidate, present))[:room]
            if not finalists or not self.turn(present, present):
                return None
            for candidate in finalists:
                self.turn(candidate, present)
            last = turns >= 3 or self.left < 2 * present.seconds
            clear = [
                r for r in finalists if _gain(r, present) >= LEAST_GAIN and clearly_above(_scores(r), _scores(present))
            ]
            if clear and last:
                return max(clear, key=lambda candidate: _gain(candidate, present))
        return None


def slowdown(old: Plan, new: Plan, allowed: float, progress: Progress) -> tuple[Speed, Speed] | None:
    """The old and the new speed, if the new build is clearly slower than allowed. Faster decode can make up for
    slower prefill.
    """
    before, after, label = Candidate(old), Candidate(new), "Timing the old and the new build in turns"
    workload = workload_of(new, SECONDS_IN_AN_UPDATE)
    progress.update(label)
    try:
        for turns in range(1, MOST_TURNS + 1):
            if not (before.take_turn(workload) and after.take_turn(workload) and before.speed and after.speed):
                return None
            made_up = (after.speed.score / before.speed.score) ** 2 >= 1 - allowed
            kinds = ["decode"] if made_up else ["decode", "prompt"]
            pairs = [[[getattr(turn, kind) or 0 for turn in each.turns] for each in (before, after)] for kind in kinds]
            losing = [(was, now) for was, now in pairs if all(now) and median(now) < (1 - allowed) * median(was)]
            if not losing:
                return None
            if turns >= 3 and any(all(was) and clearly_above(was, now, 1 / (1 - allowed / 2)) for was, now in losing):
                return before.speed, after.speed
        return None
    finally:
        progress.finish(label)
