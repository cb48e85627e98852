"""Finds the nearest request that fits, for one that was refused."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, takewhile

from pinwright.engines.datatypes import Measured
from pinwright.engines.interface import Engine, Plan
from pinwright.errors import Failed, Finding
from pinwright.machine.facts import Machine
from pinwright.pipeline import observe
from pinwright.pipeline.plan import plan_or_refusal
from pinwright.planning import capacity
from pinwright.profiles.profile import Profile
from pinwright.request.as_options import as_options
from pinwright.request.request import Request
from pinwright.request.settings import Values
from pinwright.system import home

VRAM_MARGIN_GIB = 0.25  # for the programs that share the GPU


# No other model, context or memory setting changes these causes.
BEYOND_A_REQUEST = (
    "no_usable_gpu", "unsupported_os", "driver_too_old", "cpu_too_old", "no_such_version", "no_usable_build",
    "unsupported_flag", "other_platform",
)  # fmt: skip
# In place of an export's own build: the same version for this system, then from any source, and so on.
OTHER_BUILDS: list[Values] = [
    dict.fromkeys([f"engine.{key}" for key in keys.split()], "auto")
    for keys in ("platform", "cuda", "source", "backend", "source backend", "source backend cuda version")
]


def offer_nearest(
    refusal: Failed,
    fallbacks: Iterable[Values],
    machine: Machine,
    request: Request,
    profile: Profile,
    measured: Measured | None = None,
) -> None:
    """Adds to a refusal the first of the fallbacks that can be planned."""
    for fallback in fallbacks:
        if _plan_with(fallback, machine, request, profile, measured):
            _offer(fallback, refusal)
            return


def longest_context(machine: Machine, name: str, wanted: int) -> int:
    """Returns the longest context, up to `wanted`, that `setup` would accept for a profile, or 0."""
    profile = Profile(name)
    shorter = [count for count in observe.engine_of(Request(), profile).template.contexts if count < wanted]
    for count in [wanted, *reversed(shorter)]:
        if _plan_with({"model.context": count}, machine, Request(), profile):
            return count
    return 0


def offer_what_is_free(busy: Failed, plan: Plan, request: Request, profile: Profile) -> None:
    """Adds the nearest request that fits beside what other programs are using right now."""
    free = [use.gpu.vram_free_gib for use in plan.footprint.gpus if use.gpu.vram_free_gib is not None]
    lacks_vram = any(shortage.gpu for shortage in capacity.shortages(plan.machine, plan.footprint))
    limit: Values = {}
    if free and lacks_vram and "memory.vram_limit_gib" in plan.template.settings:
        limit["memory.vram_limit_gib"] = max(0, math.floor(10 * (min(free) - VRAM_MARGIN_GIB)) / 10)
    asked = {"model.context": plan.footprint.context, "model.id": plan.model.id} | plan.intent.request.values
    for fallback in chain([limit], (step | limit for step in fallbacks_for(plan.engine, asked, "busy"))):
        smaller = fallback and _plan_with(fallback, plan.machine, request, profile)
        if smaller and not capacity.shortages(smaller.machine, smaller.footprint):
            _offer(fallback, busy)
            return


def _plan_with(
    fallback: Values, machine: Machine, request: Request, profile: Profile, measured: Measured | None = None
) -> Plan | None:
    """Plans the request with a fallback's settings. Returns None if that is refused too."""
    plan = plan_or_refusal(machine, replace(request.with_flags(fallback), update=False), profile, measured)
    return None if isinstance(plan, Failed) else plan


def _offer(fallback: Values, refusal: Failed) -> None:
    message = "The nearest request that fits is the same command with these flags at its end."
    refusal.findings.append(Finding("nearest_request", "info", message, home.quote(*as_options(fallback))))
    refusal.nearest = fallback


def fallbacks_for(engine: Engine, asked: Values, cause: str) -> Iterator[Values]:
    """Yields the settings to try in place of a refused request, the smallest change first.

    The order is: one setting left to us, a shorter context, a newer engine, then a smaller model.
    """
    if asked.get("engine.platform", "auto") != "auto":
        yield from OTHER_BUILDS
    if cause in BEYOND_A_REQUEST:
        return
    context = asked.get("model.context") or 0
    shorter: list[Values] = [{"model.context": n} for n in reversed(engine.template.contexts) if n < context]
    if cause == "context_too_long":
        yield from [*shorter, {"model.context": "auto"}]
        return
    stated = [key for key, value in asked.items() if key.startswith("memory.") and value not in (None, "auto")]
    stated.sort(key=lambda key: key == "memory.vram_limit_gib")  # the user's limit is given up last
    automatic: Values = {key: "auto" for key in stated if key != "memory.pin_limit_gib"}
    yield from ({key: "auto"} for key in automatic)
    yield from shorter
    if asked.get("engine.version"):
        yield {"engine.version": engine.template.releases[-1]}
    if automatic:
        yield from (automatic | step for step in shorter)
    use = asked.get("model.use") or "chat"
    named = str(asked.get("model.id")).lower()
    smaller = takewhile(lambda offer: named not in (offer.id.lower(), offer.id.partition(":")[0]), engine.offers())
    for offer in reversed([offer for offer in smaller if use in offer.uses and not offer.superseded]):
        yield {"model.id": offer.id}
        if shorter or automatic:
            yield automatic | {"model.id": offer.id, "model.context": "auto"}
