"""The one planner. Judging a config as it stands is planning with no change allowed."""

from collections.abc import Iterator
from dataclasses import replace

from pinwright.engines.interface import Facts, Plan
from pinwright.errors import Finding, Unmet
from pinwright.planning import capacity, exposure, holding, tuning
from pinwright.planning.intent import learned_pin_limit, outranked
from pinwright.planning.merging import Reconciled, reconcile
from pinwright.profiles.record import State
from pinwright.texts import digest

NO_REQUEST_TO_CHANGE = {"engine.name", "engine.version", "server.allow_unauthenticated"}


def plan(facts: Facts) -> Plan:
    intent, pin_limit = facts.intent, learned_pin_limit(facts.intent)
    findings = [*facts.build.findings, *facts.model.findings, *_version_findings(facts)]
    if intent.mode == "judge":
        merged = Reconciled(intent.on_disk, intent.previous)
    else:
        generated = None
        if pin_limit is not None:
            learned = {"memory.pin_limit_gib": (pin_limit, "the engine refused to pin more")}
            facts = replace(facts, settings=facts.settings.recommending(learned))
        if intent.mode == "change" or intent.changed - NO_REQUEST_TO_CHANGE:
            generated, choices = intent.engine.propose(facts)
            facts = replace(facts, settings=choices.settings)
            findings += choices.findings
        tuned = tuning.standing(facts, _settled(facts, intent.previous, pin_limit))
        if generated and tuned:
            facts, generated = tuning.laid_over(facts, generated, tuned)
        merged = reconcile(facts, generated, held := holding.is_held(intent))
        if held and generated:
            kept = holding.settings_as_held(facts.settings, generated, merged.config, intent.engine.template)
            facts = replace(facts, settings=kept)
        recorded: dict[str, object] = {"tuning": tuned}
        if intent.mode == "change":
            recorded["planned_for"] = holding.inputs_of(intent, merged.state, merged.config)
        merged = replace(merged, state=merged.state.model_copy(update=recorded))
        findings += [*outranked(intent), *merged.findings]
    state = _settled(facts, merged.state, pin_limit)
    footprint = intent.engine.estimate(facts, merged.config)
    return _judged(
        Plan(
            **vars(facts),
            config=merged.config,
            footprint=footprint,
            findings=findings,
            changes=merged.changes,
            state=state,
        )
    )


def _settled(facts: Facts, state: State, pin_limit: float | None) -> State:
    intent, build, model = facts.intent, facts.build, facts.model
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
        "keyless": exposure.is_keyless(facts.settings) or (intent.mode == "judge" and state.keyless),
        "sizing": intent.sizing,
        "members": {name: member.state.fingerprint(member.config) for name, member in intent.members.items()},
    })  # fmt: skip


def _version_findings(facts: Facts) -> Iterator[Finding]:
    template, build, wanted = facts.intent.engine.template, facts.build, facts.intent.settings["engine.version"]
    if build.version is None:
        message = f"The engine's version is unknown: {build.why}. Nothing gated is turned on."
        yield Finding("unknown_version", "warning", message)
    elif not template.reaches(build.version, template.min_engine):
        message = f"Pinwright needs {build.engine} {template.min_engine} or newer, and this is {build.version}."
        if facts.intent.mode == "change":
            raise Unmet("engine_too_old", message, facts.gates().remedy())
        yield Finding("engine_too_old", "error", message, facts.gates().remedy())
    elif not build.managed and not template.satisfies(build.version, wanted):
        message = f"engine.version says {wanted}, but the install is {build.version} ({build.why})."
        yield Finding("version_differs", "warning", message)


def _judged(plan: Plan) -> Plan:
    """Arithmetic refuses a new config. About one that is already in use it only warns."""
    intent, previous = plan.intent, plan.intent.previous
    # A config kept in git is read on machines that will never run it.
    elsewhere = intent.mode == "judge" and not (intent.machine.file or previous.model_path or plan.model.ready)
    findings = [
        *(() if elsewhere else capacity.findings(plan)),
        *capacity.unused_settings(plan),
        *plan.footprint.findings,
        *(finding for finding in plan.findings if finding.cause != "too_little_ram"),
        *exposure.judged(plan),
    ]
    if elsewhere:
        plan = replace(plan, footprint=replace(plan.footprint, unsized=f"the model {plan.model.id} is not at hand"))
    resized = plan.config != intent.on_disk and any(
        key.startswith(("model.", "memory.", "extra.")) for key in intent.changed
    )
    in_use = intent.on_disk and (previous.adopted or previous.validation) and not resized
    if intent.mode == "judge":
        in_use = bool(previous.model_path) and intent.may_run  # it is about to be tried, which is worth more
    if in_use or intent.mode == "adopt":
        findings = [finding.as_warning() for finding in findings]
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors and intent.mode == "change":
        raise Unmet.of(errors + [finding for finding in findings if finding.cause == "gate_closed"])
    return replace(plan, findings=findings)
