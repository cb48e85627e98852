"""llama.cpp as an engine."""

from functools import partial
from pathlib import Path

from pinwright.config.flags import Config
from pinwright.engines.fetching import needs_of
from pinwright.engines.interface import Engine, Facts, Plan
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
    routed,
    routing,
    selection,
    sources,
    templating,
)
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.trials import on_loopback
from pinwright.engines.values import Footprint, Trial
from pinwright.models import elsewhere
from pinwright.request.settings import Choices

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
    config, context = on_loopback(TEMPLATE, plan.config, port, *verbose, without=NOT_IN_TRIALS), plan.footprint.context
    if routed.is_router(plan):
        return Trial(config, TEMPLATE.health, routed.questions_for(plan), (review.CHAT_PAGE,))
    asked = questions.for_model(plan.flags, plan.model.shape, context, plan.settings["validation.check_answer"])
    timed = [] if plan.model.embeds else questions.timed(context, bool(plan.footprint.cards))
    return Trial(config, TEMPLATE.health, asked, (review.CHAT_PAGE,), timed=timed)


def propose(facts: Facts) -> tuple[Config, Choices]:
    return routing.propose(facts) if facts.intent.members else planning.propose(facts)


def estimate(facts: Facts, config: Config) -> Footprint:
    return routing.estimate(facts, config) if facts.intent.members else estimating.estimate(facts, config)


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
    propose=propose,
    estimate=estimate,
    candidates=candidates.candidates,
    size=asking.size,
    launch=routed.launch,
    mend_template=templating.mend,
    refusal=binary.refusal,
    trial=trial,
    read_run=review.read_run,
    speeds=estimating.speeds,
)
