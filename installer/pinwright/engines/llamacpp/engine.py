"""llama.cpp as an engine."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pinwright.config.flags import Config
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Discovered, Footprint, Trial
from pinwright.engines.installs import needs_of
from pinwright.engines.interface import Engine, Facts, Intent, Plan
from pinwright.engines.llamacpp import (
    activity,
    binary,
    checks,
    effort,
    flags,
    levers,
    model_choice,
    quant_choice,
    router,
    workloads,
)
from pinwright.engines.llamacpp.builds import locate, managed, portable
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.memory import by_engine, footprint
from pinwright.engines.llamacpp.models import other_programs, resolve
from pinwright.engines.questions import on_loopback
from pinwright.request.settings import Choices

# A trial keeps its own log, and speaks plain HTTP at the root.
NOT_IN_TRIALS = (
    "--log-file", "--log-disable", "--verbosity", "--log-colors", "--ssl-key-file", "--ssl-cert-file", "--api-prefix",
)  # fmt: skip


def trial(plan: Plan, port: int, log: Path) -> Trial:
    """Returns the config that a trial runs on loopback, and what it asks the engine."""
    verbose = ["--verbosity", "4"] if plan.gates.has("quiet-log") else []
    config = on_loopback(TEMPLATE, plan.config, port, *verbose, without=NOT_IN_TRIALS)
    checks_answer = plan.settings["validation.check_answer"]
    if router.is_router(plan.config):
        asked = router.questions_for(plan.config, plan.intent.members, checks_answer, router.unchanged(plan))
        return Trial(config, TEMPLATE.health, asked, (checks.CHAT_PAGE,))
    asked = checks.for_model(plan.flags, plan.model.shape, plan.footprint.context, checks_answer)
    timed = partial(workloads.workload, plan.footprint, plan.settings["model.use"] == "coding")
    return Trial(config, TEMPLATE.health, asked, (checks.CHAT_PAGE,), workload=None if plan.model.embeds else timed)


def propose(facts: Facts) -> tuple[Config, Choices]:
    if facts.intent.members:
        return router.propose(facts)
    config, choices = flags.propose(facts)
    return config | {"args": [*config["args"], *effort.flags(facts)]}, choices


def estimate(facts: Facts, config: Config) -> Footprint:
    return router.estimate(facts, config) if facts.intent.members else footprint.estimate(facts, config)


def find_build(intent: Intent) -> Build:
    build = locate.find_build(intent)
    findings = router.preset_findings(TEMPLATE.for_build(build.version, build.listed), intent.config)
    return replace(build, findings=[*build.findings, *findings])


ENGINE = Engine(
    template=TEMPLATE,
    find_build=find_build,
    read_model=resolve.read_model,
    read_chosen=resolve.read_chosen,
    read_config=resolve.read_config,
    discover=lambda: Discovered(models=other_programs.every()),
    needs=lambda plan: needs_of(plan.build, plan.model, partial(managed.install, plan.facts), resolve.download_files),
    offers=model_choice.offers,
    recommend=model_choice.recommend,
    choose_quant=quant_choice.choose,
    propose=propose,
    estimate=estimate,
    levers=levers.levers,
    launch=activity.launch,
    preflight=binary.refusal,
    measure_memory=by_engine.measure,
    trial=trial,
    read_run=checks.read_run,
    read_activity=activity.read,
    portable=portable.portable,
    relocate=portable.relocate,
)
