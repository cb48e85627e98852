"""Races: of candidates against the present config, and of a new build against the old."""

import math
import time
from dataclasses import dataclass, field
from statistics import median

from pinwright.engines.interface import Plan
from pinwright.measure.timing import Runner, Speed, clearly_above
from pinwright.progress import Progress

MOST_TURNS, FINALISTS = 7, 2
LEAST_GAIN = 1.04
WORST_TRADE = 0.85  # what a winner must keep of each speed, unless it gains more than that in all
LABEL = "Racing"


def _scores(runner: Runner) -> list[float]:
    return [turn.score for turn in runner.turns]


def _gain(runner: Runner, present: Runner) -> float:
    ours, theirs = runner.speed, present.speed
    if runner.status != "measured" or not ours or not theirs:
        return 0
    gain = ours.score / theirs.score
    least = min(WORST_TRADE, 1 / gain)
    return gain if ours.decode >= least * theirs.decode and (ours.prompt or 0) >= least * (theirs.prompt or 0) else 0


@dataclass
class Race:
    budget: float
    progress: Progress
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return self.started + self.budget - time.monotonic()

    def turn(self, runner: Runner, like: Runner) -> bool:
        """Skipped if it cannot end in time. A candidate gets a few times as long as the present config took."""
        if self.left <= (runner.seconds or like.seconds):
            return False
        self.progress.advance(LABEL, 1 - self.left / self.budget)
        limit, before = min(self.left, 10 + 4 * like.seconds if like.seconds else math.inf), runner.status
        out_of_time = limit >= self.left
        if not runner.take_turn(limit) and runner.status == "hung" and out_of_time:
            runner.status, runner.detail = before, "the time ran out first"
            return False
        return runner.status == "measured"

    def winner(self, present: Runner, field_of: list[Runner]) -> Runner | None:
        """One turn each, then the best few in turns with the present config until one is clearly ahead."""
        if not present.turns and not self.turn(present, present):
            return None
        for number, runner in enumerate(field_of):
            if number == 0 or self.left > 3 * present.seconds:  # enough must be left to confirm one
                self.turn(runner, present)
        finalists = field_of
        for turns in range(2, MOST_TURNS + 1):
            ahead = [runner for runner in finalists if _gain(runner, present) >= LEAST_GAIN]
            room = FINALISTS if self.left > 2 * (1 + FINALISTS) * present.seconds else 1
            finalists = sorted(ahead, key=lambda runner: -_gain(runner, present))[:room]
            if not finalists or not self.turn(present, present):
                return None
            for runner in finalists:
                self.turn(runner, present)
            last = turns >= 3 or self.left < 2 * present.seconds
            clear = [
                r for r in finalists if _gain(r, present) >= LEAST_GAIN and clearly_above(_scores(r), _scores(present))
            ]
            if clear and last:
                return max(clear, key=lambda runner: _gain(runner, present))
        return None


def slowdown(old: Plan, new: Plan, allowed: float, progress: Progress) -> tuple[Speed, Speed] | None:
    """Both speeds, where the new build clearly loses more than is allowed. Faster decoding makes up for reading."""
    before, after, label = Runner(old), Runner(new), "Timing the old and the new build in turns"
    progress.update(label)
    try:
        for turns in range(1, MOST_TURNS + 1):
            if not (before.take_turn() and after.take_turn() and before.speed and after.speed):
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
