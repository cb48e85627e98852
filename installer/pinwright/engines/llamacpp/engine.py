"""llama.cpp as an engine."""

from functools import partial
from pathlib import Path

from pinwright.engines.fetching import needs_of
from pinwright.engines.interface import Engine, Plan
from pinwright.engines.llamacpp import binary, locate, planning, recommending, review, sources
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.trials import counting, on_loopback
from pinwright.engines.values import Trial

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
    per_slot = plan.footprint.context // max(1, plan.flags.count("--parallel", 1))
    body = {"n_predict": 16, "temperature": 0, "cache_prompt": False}
    return Trial(
        on_loopback(TEMPLATE, plan.config, port, *verbose, without=NOT_IN_TRIALS),
        {"path": "/health", "ready": {"status": "ok"}},
        counting("/completion", body, plan.flags.count("--ubatch-size", 512), per_slot),
    )


ENGINE = Engine(
    template=TEMPLATE,
    find_build=locate.find_build,
    read_model=sources.read_model,
    read_config=sources.read_config,
    needs=lambda plan: needs_of(plan, partial(locate.fetch, plan), sources.fetch),
    offers=recommending.offers,
    recommend=recommending.recommend,
    propose=planning.propose,
    estimate=planning.estimate,
    refusal=binary.refusal,
    trial=trial,
    read_run=review.read_run,
)
