"""Suggests other models: the recommended one, a much larger one, another engine's, or a newer upload."""

from collections.abc import Iterator

from pinwright.engines import registry
from pinwright.engines.datatypes import Offer, Recommendation
from pinwright.engines.interface import Engine, Plan
from pinwright.errors import Failed, Finding, hint
from pinwright.machine.facts import Machine
from pinwright.pipeline.plan import trial_plan
from pinwright.request.as_options import as_options
from pinwright.request.settings import BEST, Values
from pinwright.store import hub
from pinwright.system.units import short_tokens, size

CLEARLY_FASTER = 1.5
QUICK_TPS = 20


def _summary(plan: Plan) -> str:
    footprint = plan.footprint
    speed = f" at about {footprint.decode_tps:.0f} tokens/s" if footprint.decode_tps else ""
    download = f", after a download of {size(plan.model.download_bytes)}" if plan.model.download_bytes else ""
    return f"{plan.model.id}{speed} with {short_tokens(footprint.context)} of context{download}"


def _plan(machine: Machine, engine: Engine, asked: Values) -> Plan | None:
    """Plans these settings on an engine. Returns None if the model cannot run here from memory."""
    plan = trial_plan(machine, {"engine.name": engine.template.name} | asked)
    return None if isinstance(plan, Failed) or plan.footprint.from_disk else plan


def _other_engines(machine: Machine, engine: Engine, asked: Values) -> Iterator[Plan]:
    """Yields the plans of the other engines' recommended models, if they are estimated to be fast enough."""
    for other in registry.every():
        plan = other.template.name != engine.template.name and _plan(machine, other, asked | {"model.id": BEST})
        if plan and (plan.footprint.decode_tps or 0) >= QUICK_TPS:
            yield plan


def _offer(cause: str, message: str, plan: Plan, asked: Values) -> Finding:
    options = as_options({"engine.name": plan.build.engine, "model.id": plan.model.id} | asked)
    return Finding(cause, "info", message, hint("", "plan", *options))


def _listed(engine: Engine, model_id: str) -> Offer:
    return next(offer for offer in engine.offers() if offer.id == model_id)


def stronger_elsewhere(machine: Machine, engine: Engine, model_id: str, asked: Values) -> Plan | None:
    """Finds another engine's plan that serves a more capable model than this one, and at least as fast."""
    own = _plan(machine, engine, asked | {"model.id": model_id})
    if not own or asked.get("model.use") not in (None, "chat", "coding"):
        return None
    for other in _other_engines(machine, engine, asked):
        is_stronger = _listed(other.engine, other.model.id).score > _listed(engine, model_id).score
        if is_stronger and (other.footprint.decode_tps or 0) >= (own.footprint.decode_tps or 0):
            return other
    return None


def beyond(machine: Machine, engine: Engine, recommended: Recommendation, asked: Values) -> Iterator[Finding]:
    """Yields notes on models that are more capable than the recommended one, but very large, as all of Strata's are."""
    larger = _plan(machine, engine, asked | {"model.id": recommended.larger}) if recommended.larger else None
    if larger:
        yield _offer("larger_model", f"More capable, but much larger: {_summary(larger)}.", larger, asked)
    own_bytes = _listed(engine, recommended.id).download_bytes
    larger_tps = (larger and larger.footprint.decode_tps) or 0
    if asked.get("model.use") in (None, "chat", "coding"):
        for other in _other_engines(machine, engine, asked):
            is_larger = _listed(other.engine, other.model.id).download_bytes > own_bytes
            if is_larger and (other.footprint.decode_tps or 0) >= CLEARLY_FASTER * larger_tps:
                message = f"For a very large model, {other.build.engine} serves this machine better: {_summary(other)}."
                yield _offer("other_engine", message, other, asked)


def for_plan(plan: Plan) -> list[Finding]:
    """Names the recommended model beside the starter, or the larger models where the user asked for the best."""
    settings = plan.settings
    asked = {key: settings[key] for key in ("model.use", "model.context") if settings.asked(key)}
    if plan.facts.recommended and settings.asked("model.id"):
        return list(beyond(plan.machine, plan.engine, plan.facts.recommended, asked))
    if plan.model.id != plan.template.starter or settings.asked("model.id"):
        return []
    recommended = plan.engine.recommend(plan.machine, settings)
    if recommended.id == plan.model.id:
        return []
    speed = f" (about {recommended.decode_tps:.0f} tokens/s)" if recommended.decode_tps else ""
    message = f"This small model only proves the set-up. {recommended.id}{speed} is {recommended.why}."
    use = as_options({key: value for key, value in asked.items() if key == "model.use"})
    return [Finding("recommended_model", "info", message, hint("To take it", "setup", "--yes", "--model", BEST, *use))]


def for_refusal(machine: Machine, engine: Engine, values: Values) -> list[Finding]:
    """Names the other engines that can give a long context which this one refused."""
    context = values.get("model.context")
    if not isinstance(context, int) or context <= engine.template.contexts[-3]:
        return []
    asked = {"model.context": context}
    return [
        _offer("other_engine", f"{other.build.engine} can run {_summary(other)}.", other, asked)
        for other in _other_engines(machine, engine, asked)
    ]


def newer_upload(plan: Plan) -> list[Finding]:
    """Returns a note if the hub has another version of the plan's model. Only the listing is read.

    Publishers upload a model again, under the same name, to fix its chat template.
    """
    download = plan.model.download
    if not download or not plan.mode.looks_up_versions or plan.model.id == plan.template.starter:
        return []
    asked = plan.settings["model.revision"]
    hashes = {file.name: file.sha256 for file in download.files if file.sha256}
    if not hashes:
        return []
    try:
        branch = None if asked == download.revision else asked
        now = hub.resolve(download.repo, branch, lambda files: [f for f in files if f.name in hashes] or files[:1])
    except (Failed, IndexError):  # an update does not depend on the hub
        return []
    changed = [file.name for file in now.files if file.sha256 not in (None, hashes.get(file.name, file.sha256))]
    if not changed:
        return []
    message = f"The hub now has a different {changed[0]} in {download.repo}. The profile keeps the one that it has."
    take = hint(
        f"To download and check it ({size(now.size)})", "setup", "--update", "--set", f"model.revision={now.revision}"
    )
    return [Finding("newer_upload", "info", message, take)]
