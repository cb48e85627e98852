"""The one planner. Checking a config as it stands is planning with no change allowed."""

from collections.abc import Iterator
from dataclasses import replace

from pinwright.config.flags import Config
from pinwright.engines.interface import Engine, Facts, Intent, Plan
from pinwright.errors import Finding, Unmet, errors_in
from pinwright.planning import capacity, exposure, frozen, kept_cache, tuned_flags
from pinwright.planning.intent import learned_pin_limit, outranked
from pinwright.planning.passthrough import with_passed_settings
from pinwright.planning.reconcile import Reconciled, reconcile
from pinwright.profiles.record import State
from pinwright.request.settings import BEST, RECOMMENDED, Setting, Settings
from pinwright.system.text_tools import digest

NO_REQUEST_TO_CHANGE = {"engine.name", "engine.version", "server.allow_unauthenticated"}


def choose_model(engine: Engine, facts: Facts) -> Facts:
    """Names the model where the request and the profile do not: the starter, or else the recommended one."""
    intent = facts.intent
    settings = facts.settings
    if settings["model.id"] != BEST:
        keeps_own_config = intent.config and "model.id" not in intent.changed
        if settings["model.id"] or intent.members or keeps_own_config:
            return facts
        if intent.template.starter and settings["model.use"] in (None, "chat", "coding"):
            why = "the starter: a small download that proves the set-up"
            return replace(facts, settings=with_model_id(settings, intent.template.starter, why))
    # A new profile's backend is chosen with its model, since a machine may have GPUs of two makers.
    is_backend_open = not (settings.asked("engine.backend") or intent.previous.backend or settings["engine.path"])
    decided = {key: each for key, each in settings.table.items() if key != "engine.backend" or not is_backend_open}
    recommended = engine.recommend(intent.machine, Settings(decided))
    if recommended.backend not in (None, facts.build.backend):
        settings = settings.recommending({"engine.backend": (recommended.backend, "for the GPU that scores best")})
    return replace(facts, settings=with_model_id(settings, recommended.id, recommended.why), recommended=recommended)


def with_model_id(settings: Settings, model_id: str, why: str) -> Settings:
    """Fills in the model. Where the user asked for `best`, it still counts as asked for."""
    layer = settings.table["model.id"].layer if settings["model.id"] else RECOMMENDED
    return Settings({**settings.table, "model.id": Setting(model_id, layer, why)})


def plan(engine: Engine, facts: Facts) -> Plan:
    """Generates the flags, merges them with the user's edits, and judges whether the result fits."""
    intent = facts.intent
    pin_limit = learned_pin_limit(intent)
    engine = replace(engine, template=intent.template)
    findings = [*facts.build.findings, *facts.model.findings, *_version_findings(facts)]
    merged = Reconciled(intent.on_disk, intent.previous)
    if not intent.mode.keeps_config:
        facts, merged = _replanned(engine, facts, pin_limit)
    footprint = engine.estimate(facts, merged.config)
    state = _new_state(facts, merged.state, pin_limit)
    return _with_verdict(
        Plan(engine, facts, merged.config, footprint, findings + merged.findings, merged.changes, state)
    )


def _replanned(engine: Engine, facts: Facts, pin_limit: float | None) -> tuple[Facts, Reconciled]:
    """Generates flags and merges them with the config on disk. The returned facts have every setting decided."""
    intent = facts.intent
    generated = None
    findings = []
    if pin_limit is not None:
        learned = {"memory.pin_limit_gib": (pin_limit, "the engine refused to pin more")}
        facts = replace(facts, settings=facts.settings.recommending(learned))
    if intent.mode.replans or intent.changed - NO_REQUEST_TO_CHANGE:
        facts = kept_cache.decided(facts)
        generated, choices = engine.propose(facts)
        facts = replace(facts, settings=choices.settings)
        findings = choices.findings
        generated = with_passed_settings(facts, generated)
    tuned = tuned_flags.standing(facts, _new_state(facts, intent.previous, pin_limit))
    if generated and tuned:
        facts, generated = tuned_flags.laid_over(facts, generated, tuned)
    is_frozen = frozen.is_frozen(intent)
    merged = reconcile(facts, generated, is_frozen)
    if is_frozen and generated:
        settings = frozen.settings_as_frozen(facts.settings, generated, merged.config, intent.template)
        facts = replace(facts, settings=settings)
    state = merged.state.model_copy(update={"tuning": tuned})
    if intent.mode.replans:
        state.planned_for = frozen.inputs_of(intent, merged.state, merged.config)
    return facts, replace(merged, state=state, findings=[*findings, *outranked(intent), *merged.findings])


def _new_state(facts: Facts, state: State, pin_limit: float | None) -> State:
    """Returns the state with this run's build, model and request in it."""
    intent = facts.intent
    build = facts.build
    model = facts.model
    return state.model_copy(update={
        "version": build.version,
        "backend": build.backend,
        "source": build.source,
        "install": str(build.root) if build.managed else None,
        "model_id": facts.settings["model.id"] and model.id,
        "model_path": str(model.path),
        "download": model.download,
        "requested": {key: digest(value) for key, value in intent.request.values.items()},
        "adopted": state.adopted and bool(intent.on_disk),
        "pin_limit_gib": pin_limit,
        "keyless": exposure.is_keyless(facts.settings) or (intent.mode.keeps_config and state.keyless),
        "sizing": intent.sizing,
        "members": frozen.member_fingerprints(intent),
    })  # fmt: skip


def _version_findings(facts: Facts) -> Iterator[Finding]:
    """Reports an engine version that is unknown, too old, or not the requested one."""
    template = facts.intent.template
    build = facts.build
    wanted = facts.intent.settings["engine.version"]
    if build.version is None:
        message = f"The engine's version is unknown: {build.why}. Nothing gated is turned on."
        yield Finding("unknown_version", "warning", message)
    elif not template.reaches(build.version, template.min_engine):
        message = f"Pinwright needs {build.engine} {template.min_engine} or newer, and this is {build.version}."
        if facts.intent.mode.replans:
            raise Unmet("engine_too_old", message, facts.gates().remedy())
        yield Finding("engine_too_old", "error", message, facts.gates().remedy())
    elif not build.managed and not template.satisfies(build.version, wanted):
        message = f"engine.version says {wanted}, but the install is {build.version} ({build.why})."
        yield Finding("version_differs", "warning", message)


def _with_verdict(plan: Plan) -> Plan:
    """Adds all findings to a plan. A new config that does not fit is refused, and one in use only gets warnings."""
    intent = plan.intent
    mode = plan.mode
    # A config that is kept in git is also read on machines that will never run it.
    is_for_elsewhere = mode.keeps_config and mode.is_local and not (intent.previous.model_path or plan.model.ready)
    findings = [
        *(() if is_for_elsewhere else capacity.findings(plan)),
        *capacity.unused_settings(plan.settings, plan.template),
        *plan.footprint.findings,
        *(finding for finding in plan.findings if finding.cause != "too_little_ram"),
        *exposure.findings(plan),
    ]
    if is_for_elsewhere:
        plan = replace(plan, footprint=replace(plan.footprint, unsized=f"the model {plan.model.id} is not at hand"))
    if _is_in_use(intent, plan.config):
        findings = [finding.as_warning() for finding in findings]
    errors = errors_in(findings)
    if mode.replans and errors:
        raise Unmet.of(errors + [finding for finding in findings if finding.cause == "gate_closed"])
    return replace(plan, findings=findings)


def _is_in_use(intent: Intent, config: Config) -> bool:
    """Tells whether a config counts as already in use, so that an estimate is no reason to refuse it."""
    previous = intent.previous
    if intent.mode.keeps_config:  # it is about to be run, which tells more than arithmetic
        return bool(previous.model_path) and intent.mode.runs_programs
    if not intent.mode.replans:
        return True
    asks_for_memory = any(key.startswith(("model.", "memory.", "extra.")) for key in intent.changed)
    is_resized = asks_for_memory and config != intent.on_disk
    return bool(intent.on_disk and (previous.adopted or previous.validation)) and not is_resized
