"""Which of the catalogue's models suits a machine and a use."""

from dataclasses import replace
from typing import NamedTuple

from pinwright.engines.datatypes import Offer, Recommendation
from pinwright.engines.llamacpp import search, speculative
from pinwright.engines.llamacpp.catalogue import CATALOGUE, SEARCH, TEMPLATE, Entry
from pinwright.engines.llamacpp.memory import speed
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import best_backend, budgets, gpus_for
from pinwright.engines.llamacpp.models import quants
from pinwright.engines.llamacpp.search import Situation
from pinwright.machine.ceilings import ram_reserve
from pinwright.machine.facts import Machine
from pinwright.request.settings import Settings
from pinwright.system import versions
from pinwright.system.units import GB, GIB, short_tokens

OFFLOADED_MICRO_BATCH = 2048  # what a plan with experts in RAM usually gets


def offers() -> list[Offer]:
    return [
        Offer(entry.id, entry.bytes, uses=entry.uses, superseded=entry.superseded, about=entry.about)
        for entry in CATALOGUE.models
    ]


class Rating(NamedTuple):
    """How well a model serves a use, in the order in which these count. Each is 1 where it is good enough."""

    context: float
    on_gpu: float
    decode: float
    prefill: float


class Rated(NamedTuple):
    entry: Entry
    rating: Rating
    context: int
    decode_tps: float


def recommend(machine: Machine, settings: Settings) -> Recommendation:
    """The most capable model that serves the use well and is no giant; failing that, the one that comes nearest."""
    use, version = settings["model.use"] or "chat", versions.exact(settings["engine.version"]) or TEMPLATE.releases[-1]
    # What was recommended for another model does not bind this one.
    settings = Settings({key: each for key, each in settings.table.items() if each.is_asked or "engine." in key})
    suited = [entry for entry in CATALOGUE.models[1:] if use in entry.uses and not entry.superseded]
    if use == "embedding":
        return Recommendation(suited[0].id, "the catalogue's embedding model")
    found: list[Rated] = []
    for entry in reversed(suited):
        loads = TEMPLATE.reaches(version, CATALOGUE.first_builds[entry.architecture])
        if loads and (rated := _rated(entry, machine, settings, version)):
            found.append(rated)
            if min(rated.rating) == 1 and not _is_giant(entry):
                break
    if not (modest := [rated for rated in found if not _is_giant(rated.entry)]):
        return Recommendation((CATALOGUE.models if use == "chat" else suited)[0].id, "no larger model fits")
    best = max(modest, key=lambda rated: rated.rating)  # among equals the first, which is the most capable
    giants = [
        each for each in found[: found.index(best)] if _is_giant(each.entry) and each.rating[:3] >= best.rating[:3]
    ]
    kind = "the most capable model that fits and stays quick" if best.rating.decode == 1 else "the quickest real model"
    why = f"{kind}: about {best.decode_tps:.0f} tokens/s, with {short_tokens(best.context)} of context"
    return Recommendation(best.entry.id, why, giants[0].entry.id if giants else None)


def _is_giant(entry: Entry) -> bool:
    return entry.bytes > SEARCH.giant_gib * GIB


def _rated(entry: Entry, machine: Machine, settings: Settings, version: str) -> Rated | None:
    gpus = gpus_for(machine, settings, settings["engine.backend"] or best_backend(machine)[0])
    limits, ram = budgets(machine, settings, gpus), machine.usable_ram - ram_reserve(machine)
    if entry.bytes - entry.lookup_gb * GB > 1.5 * (ram + sum(limits)):
        return None  # no quant that we would recommend is so much smaller
    if limits and settings["model.use"] == "vision":
        limits[0] -= int(entry.projector_gb * GB)
    features = {name for name, feature in TEMPLATE.features.items() if TEMPLATE.reaches(version, feature.min_engine)}
    base = Layout(0, few_logits="few-logits" in features)
    depths = speculative.mtp_depths(settings, features, gpus)
    given = Situation(machine, gpus, limits, ram, settings, features, base, mtp_depths=depths)
    ladder = [quant for quant in quants.of_entry(entry) if quant.shape.bits >= SEARCH.low_bits]
    choice = search.Search(given).best(ladder)
    layout, shape = choice.layout, choice.quant.shape
    is_tight = choice.ram > SEARCH.most_ram_share * machine.usable_ram and not _is_giant(entry)
    if choice.excess or is_tight or layout.request_context > shape.trained_context:
        return None
    if choice.is_split:
        layout = replace(layout, ubatch=OFFLOADED_MICRO_BATCH)
    prefill, decode = speed.estimate(speed.hardware_of(machine, gpus), shape, layout)
    needed = settings["model.context"] or min(
        given.use.needed, given.use.contexts[0] if gpus else given.use.cpu_contexts[0]
    )
    rating = Rating(
        context=min(1, layout.request_context / needed),
        on_gpu=not (choice.spills or (choice.is_split and gpus[0].shares_ram)),
        decode=min(1, decode / SEARCH.usable_tps),
        prefill=prefill >= given.use.usable_prefill_tps,
    )
    return Rated(entry, rating, layout.request_context, decode)
