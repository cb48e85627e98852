"""When a request cannot be met, the ones nearest to it."""

from collections.abc import Iterator

from pinwright.engines.interface import Engine
from pinwright.request.settings import Values

# No other model, context or memory setting changes these.
BEYOND_A_REQUEST = (
    "no_usable_gpu",
    "unsupported_os",
    "driver_too_old",
    "cpu_too_old",
    "no_such_version",
    "no_usable_build",
    "unsupported_flag",
)


def retreats(engine: Engine, asked: Values, cause: str) -> Iterator[Values]:
    """Smaller steps first: one setting left to us, a shorter context, a newer engine, then a smaller model."""
    if cause in BEYOND_A_REQUEST:
        return
    freed: Values = {
        key: "auto"
        for key, value in asked.items()
        if key.startswith("memory.") and value not in (None, "auto") and key != "memory.pin_limit_gib"
    }
    freed = dict(sorted(freed.items(), key=lambda pair: pair[0] == "memory.vram_limit_gib"))  # a limit goes last
    contexts = reversed(engine.template.contexts)
    shorter: list[Values] = [{"model.context": n} for n in contexts if n < (asked.get("model.context") or 0)]
    if cause == "context_too_long":
        yield from [*shorter, {"model.context": "auto"}]
        return
    yield from ({key: "auto"} for key in freed)
    yield from shorter
    if asked.get("engine.version"):
        yield {"engine.version": engine.template.releases[-1]}
    yield from (freed | step for step in shorter if freed)
    use, named = asked.get("model.use") or "chat", str(asked.get("model.id")).lower()
    models = [o.id for o in engine.offers() if o.id.lower() == named or (use in o.uses and not o.superseded)]
    lowered, wanted = [model.lower() for model in models], named
    for model in reversed(models[: lowered.index(wanted)] if wanted in lowered else models):
        yield {"model.id": model}
        if shorter or freed:
            yield freed | {"model.id": model, "model.context": "auto"}
