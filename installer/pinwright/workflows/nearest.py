"""When a request cannot be met, the nearest one that can."""

from collections.abc import Iterator
from dataclasses import replace

from pinwright import home
from pinwright.errors import Failed, Finding, Unmet
from pinwright.profiles.profile import Profile
from pinwright.request.settings import Values
from pinwright.units import short_tokens
from pinwright.workflows.order import Order, gather
from pinwright.workflows.planning import Lessons, Proposal, propose

OWN_OPTIONS = {"engine.name": "--engine", "model.id": "--model", "model.context": "--context", "name": "--name"}
# No other model, context or memory setting changes these.
BEYOND_A_REQUEST = (
    "no_usable_gpu",
    "unsupported_os",
    "driver_too_old",
    "cpu_too_old",
    "no_such_version",
    "unsupported_flag",
)


def as_words(values: Values) -> list[str]:
    words = []
    for key, value in values.items():
        text = short_tokens(value) if key == "model.context" and isinstance(value, int) else str(value)
        words += [OWN_OPTIONS[key], text] if key in OWN_OPTIONS else ["--set", f"{key}={text}"]
    return words


def _retreats(order: Order, profile: Profile, cause: str) -> Iterator[Values]:
    """Smaller steps first: one setting left to us, a shorter context, a newer engine, then a smaller model."""
    request = gather(order, profile)
    asked, engine = request.values, request.engine(profile)
    freed: Values = {
        key: "auto"
        for key, value in asked.items()
        if key.startswith("memory.") and value not in (None, "auto") and key != "memory.pin_limit_gib"
    }
    shorter: list[Values] = [
        {"model.context": n} for n in reversed(engine.contexts) if n < (asked.get("model.context") or 0)
    ]
    newer: list[Values] = [{"engine.version": engine.template.releases[-1]}] if asked.get("engine.version") else []
    if cause == "context_too_long":
        yield from [*shorter, {"model.context": "auto"}]
        return
    yield from ({key: "auto"} for key in freed)
    yield from [*shorter, *newer, *(freed | step for step in shorter if freed)]
    models = [offer.id for offer in engine.offers()]
    lowered = [model.lower() for model in models]
    wanted = str(asked.get("model.id", "")).lower()
    for model in reversed(models[: lowered.index(wanted)] if wanted in lowered else models):
        yield {"model.id": model}
        if shorter or freed:
            yield freed | {"model.id": model, "model.context": "auto"}


def propose_or_retreat(
    order: Order, profile: Profile, online: bool = False, lessons: Lessons | None = None
) -> Proposal:
    try:
        return propose(order, profile, online, lessons)
    except Unmet as refusal:
        for retreat in _retreats(order, profile, refusal.cause) if refusal.cause not in BEYOND_A_REQUEST else ():
            try:
                propose(replace(order, flags=order.flags | retreat, update=False), profile, False, lessons)
            except Failed:
                continue
            refusal.nearest = retreat
            flags = home.quote(*as_words(retreat))
            refusal.findings.append(
                Finding(
                    "nearest_request",
                    "info",
                    "The nearest request that fits is the same command with these flags at its end.",
                    flags,
                )
            )
            break
        raise
