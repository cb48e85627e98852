"""llama.cpp as an engine."""

from functools import partial
from pathlib import Path

from pinwright.engines.fetching import needs_of
from pinwright.engines.interface import Engine, Plan
from pinwright.engines.llamacpp import (
    ambient,
    asking,
    binary,
    candidates,
    estimating,
    locate,
    planning,
    questions,
    recommending,
    review,
    selection,
    sources,
)
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.trials import on_loopback
from pinwright.engines.values import Trial
from pinwright.models import elsewhere

# A trial keeps its own log, and speaks plain HTTP at the root.
NOT_IN_TRIALS = (
    "--log-file",
    "--log-disable",
    "--verbosity",
    "--log-colors",
    "--ssl-key-file",
    "--ssl-cert-file",
    "--api-prefix",
)


def trial(plan: Plan, port: int, log: Path) -> Trial:
    verbose = ["--verbosity", "4"] if plan.gates().has("quiet-log") else []
    return Trial(
        on_loopback(TEMPLATE, plan.config, port, *verbose, without=NOT_IN_TRIALS),
        {"path": "/health", "ready": {"status": "ok"}},
        questions.for_model(
            plan.flags, plan.model.shape, plan.footprint.context, plan.settings["validation.check_answer"]
        ),
        timed=() if plan.model.embeds else questions.timed(plan.footprint.context, bool(plan.footprint.cards)),
    )


ENGINE = Engine(
    template=TEMPLATE,
    find_build=locate.find_build,
    read_model=sources.read_model,
    read_config=sources.read_config,
    ambient_files=ambient.paths,
    found_models=elsewhere.every,
    needs=lambda plan: needs_of(plan, partial(selection.fetch, plan), sources.fetch),
    offers=recommending.offers,
    recommend=recommending.recommend,
    propose=planning.propose,
    estimate=estimating.estimate,
    candidates=candidates.candidates,
    size=asking.size,
    refusal=binary.refusal,
    trial=trial,
    read_run=review.read_run,
    speeds=estimating.speeds,
)
