"""Whether two plans compute the same: their probabilities for the next token of a fixed text, at several depths."""

import math
from statistics import fmean
from typing import Any, NamedTuple

from pinwright.checks import trial
from pinwright.checks.bridge import Event
from pinwright.checks.long_context import filler, text_requests
from pinwright.engines.interface import Plan
from pinwright.system.progress import Progress

LABEL = "Comparing the old and the new results"
PATH = "/completion"
DEPTHS = (256, 1024, 4096, 16384)
SAMPLES = 16  # successive words at each depth
TOKENS_A_WORD = 1.2
PREFILL_SECONDS = 60  # for each plan, by the estimate
LIMIT = 0.1  # docs/measurements.md has the figures of healthy and faulty builds
IMPOSSIBLE = -30.0  # as a log-probability
Distribution = dict[int, float]  # the log-probability of each of the likeliest tokens


class Divergence(NamedTuple):
    tokens: int
    mean_kl: float


def is_measurable(plan: Plan) -> bool:
    return PATH in text_requests(plan)


def depths_for(*plans: Plan, seconds: float = PREFILL_SECONDS) -> list[int]:
    """Returns the depths that fit each plan's context, and that do not take too long."""
    context = min(plan.footprint.context or DEPTHS[0] for plan in plans)
    affordable = max(DEPTHS[1], seconds * (plans[-1].footprint.prompt_tps or 100))
    return sorted({min(depth, int(0.85 * context) - 2 * SAMPLES) for depth in DEPTHS if depth <= affordable})


def sample(plan: Plan, depths: list[int], progress: Progress) -> list[Event]:
    """Starts the engine and returns its answers, up to the first that has no probabilities.

    Each prompt extends the one before it, so all of them together cost one prefill.
    """
    words = " ".join(filler(depths[-1])).split()
    lengths = [max(1, int(depth / TOKENS_A_WORD)) + more for depth in depths for more in range(SAMPLES)]
    body: dict[str, Any] = {"n_predict": 1, "n_probs": 20, "temperature": 0, "cache_prompt": True}
    # Half a character comes without probabilities. They are taken before the grammar applies.
    body |= {"grammar": "root ::= [ -~]+"}
    requests = [[{"path": PATH, "body": body | {"prompt": " ".join(words[:length])}}] for length in lengths]
    progress.update(LABEL)
    run = trial.run(plan, lambda staged: requests, enough=lambda answers: not _distribution(answers[-1]["reply"]))
    progress.finish(LABEL)
    return [answer for answer in run.answers if _distribution(answer["reply"])]


def _distribution(reply: Any) -> Distribution:
    try:
        likeliest = reply["completion_probabilities"][0]["top_logprobs"]
        return {each["id"]: IMPOSSIBLE if each["logprob"] is None else each["logprob"] for each in likeliest}
    except (LookupError, TypeError):
        return {}


def _kl(old: Distribution, new: Distribution) -> float:
    """Estimates the KL divergence. A token that the new list lacks is taken to be as likely as its last."""
    floor = min(new.values())
    total = 0.0
    for token, before in old.items():
        after = new.get(token, min(floor, before))
        # The last two terms add up to nothing over a whole vocabulary, and keep each of a part's above 0.
        total += math.exp(before) * (before - after) - math.exp(before) + math.exp(after)
    return total


def between(old: list[Event], new: list[Event]) -> list[Divergence]:
    """Returns the divergence at each depth that both have reached."""
    found = []
    for end in range(SAMPLES, min(len(old), len(new)) + 1, SAMPLES):
        pairs = zip(old[end - SAMPLES : end], new[end - SAMPLES : end], strict=True)
        each = [_kl(_distribution(before["reply"]), _distribution(after["reply"])) for before, after in pairs]
        found.append(Divergence(old[end - 1]["reply"]["tokens_evaluated"], fmean(each)))
    return found
