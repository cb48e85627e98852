"""Which of the catalogue's models suits a machine and a use, and why."""

from typing import NamedTuple

from pinwright.engines.datatypes import Offer, Recommendation
from pinwright.engines.llamacpp import devices, situation
from pinwright.engines.llamacpp.catalogue import CATALOGUE, SEARCH, TEMPLATE, Entry
from pinwright.engines.llamacpp.devices import Devices
from pinwright.engines.llamacpp.memory import speed
from pinwright.engines.llamacpp.memory.footprint import PROJECTOR_WORK
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import backends_of, candidates_for
from pinwright.engines.llamacpp.models import quants
from pinwright.engines.llamacpp.score import Score
from pinwright.engines.llamacpp.search import Choice, Search, Situation
from pinwright.machine.facts import Machine
from pinwright.request.settings import Settings
from pinwright.system import versions
from pinwright.system.units import GB, GIB, short_tokens

WORTH_SAYING = 1.05  # times the other's share


def offers() -> list[Offer]:
    return [
        Offer(entry.id, entry.bytes, uses=entry.uses, superseded=entry.superseded, about=entry.about, score=entry.score)
        for entry in CATALOGUE.models
    ]


class Rated(NamedTuple):
    entry: Entry
    choice: Choice

    @property
    def total(self) -> float:
        return self.choice.score.total


def recommend(machine: Machine, settings: Settings) -> Recommendation:
    """Finds the model whose best plan has the highest score.

    A very large download is never the winner. It is only named, where it would score higher.
    """
    use = settings["model.use"] or "chat"
    suited = [entry for entry in CATALOGUE.models[1:] if use in entry.uses and not entry.superseded]
    if use == "embedding":
        return Recommendation(suited[0].id, "the catalogue's usual embedding model")
    version = versions.exact(settings["engine.version"]) or TEMPLATE.releases[-1]
    loadable = [entry for entry in suited if TEMPLATE.reaches(version, CATALOGUE.first_builds[entry.architecture])]
    loadable.sort(key=lambda entry: -entry.score)  # the likeliest first, so that the others are ruled out early
    features = {name for name, feature in TEMPLATE.features.items() if TEMPLATE.reaches(version, feature.min_engine)}
    # What was recommended for another model does not bind this one.
    settings = Settings({key: each for key, each in settings.table.items() if each.is_asked or "engine." in key})
    every = _devices(machine, settings, features)

    def best_above(floor: float, entry: Entry) -> Choice | None:
        return _best_above(floor, entry, machine, settings, features, every) if entry.score > floor else None

    leaders: list[Rated] = []
    for entry in loadable:
        if _is_large_download(entry):
            continue
        to_beat = leaders[1].total if len(leaders) > 1 else 0
        if choice := best_above(to_beat, entry):
            leaders = _first_two([*leaders, Rated(entry, choice)])
    if not leaders:
        return Recommendation((CATALOGUE.models if use == "chat" else suited)[0].id, "no larger model fits")
    winner, *others = leaders
    stronger = (entry for entry in loadable if _is_large_download(entry) and entry.score > winner.entry.score)
    larger = next((entry.id for entry in stronger if best_above(winner.total, entry)), None)
    used = winner.choice.devices
    backend = used.backend if used.gpus else None
    decode_tps = _shown_decode_speed(machine, winner.choice, use)
    return Recommendation(winner.entry.id, _why(winner, *others), larger, backend, decode_tps)


def _shown_decode_speed(machine: Machine, choice: Choice, use: str) -> float:
    """Estimates decode as a plan does, with the speeds measured here. The choice itself rests on ratings alone."""
    hardware = speed.hardware_of(machine, choice.devices.gpus)
    depth = speed.depth_for(use, choice.layout.request_context)
    return speed.decode_speed(hardware, choice.quant.shape, choice.layout, depth)


def _is_large_download(entry: Entry) -> bool:
    return entry.bytes > SEARCH.very_large_gib * GIB


def _first_two(found: list[Rated]) -> list[Rated]:
    """Keeps the winner and the runner-up. The editions of one model count once."""
    by_model: dict[str, Rated] = {}
    for each in sorted(found, key=lambda each: -each.total):
        by_model.setdefault(each.entry.model_name, each)
    return list(by_model.values())[:2]


def _devices(machine: Machine, settings: Settings, features: set[str]) -> list[Devices]:
    """Lists the sets of devices to search, on every backend that the settings allow."""
    found = []
    asked = settings["engine.backend"]
    backends = [asked] if asked else backends_of(machine)
    for backend in backends:
        if gpus := candidates_for(machine, settings, backend):
            found += devices.on_gpus(machine, settings, backend, gpus, "tensor-split" in features)
    if not found or not situation.asks_for_gpu(settings):
        found.append(devices.of(machine, settings, "cpu", []))
    return found


def _best_above(
    floor: float, entry: Entry, machine: Machine, settings: Settings, features: set[str], every: list[Devices]
) -> Choice | None:
    """Finds a model's best plan, if one scores above `floor`."""
    ladder = quants.of_entry(entry)
    shape = ladder[0].known
    if (settings["model.context"] or 0) > shape.trained_context:
        return None
    has_projector = settings["model.use"] == "vision"
    given = Situation(
        machine=machine,
        devices=every,
        settings=settings,
        features=features,
        base=Layout(0, few_logits="few-logits" in features, ubatch=situation.micro_batch(shape, has_projector)),
        entry=entry,
        kv_type=TEMPLATE.kv_types.get(settings["memory.kv_type"]),
        beside_on_gpu=int(entry.projector_gb * GB) + PROJECTOR_WORK if has_projector else 0,
    )
    return Search(given, shape).above(ladder, floor)


def _why(winner: Rated, runner_up: Rated | None = None) -> str:
    """Says in what the winner leads the runner-up by the most, and in what the runner-up leads."""
    choice = winner.choice
    context = f"with {short_tokens(choice.layout.request_context)} of context"
    if not runner_up:
        return f"the only real model that fits, {context}"
    other = runner_up.choice
    ratios = {name: getattr(choice.score, name) / getattr(other.score, name) for name in Score._fields}
    lead = max(ratios, key=ratios.__getitem__)
    lag = min(ratios, key=ratios.__getitem__)
    why = f"the best here, {context}: it beats {runner_up.entry.id} because it {_advantages(winner, runner_up)[lead]}"
    if 1 / ratios[lag] < WORTH_SAYING:
        return why
    return f"{why}, though that one {_advantages(runner_up, winner)[lag]}"


def _advantages(one: Rated, other: Rated) -> dict[str, str]:
    """Describes, for each part of the score, how `one` would lead `other` in it."""
    context, other_context = (short_tokens(each.choice.layout.request_context) for each in (one, other))
    seconds, other_seconds = (round(each.choice.turn_seconds) for each in (one, other))
    capable = f"is more capable (score {one.entry.score:g} against {other.entry.score:g})"
    return {
        "capability": capable if one.entry.score > other.entry.score else "has a score that is not inferred",
        "precision": "loses less to quantisation",
        "context": "gets a second slot" if context == other_context else f"gets {context} against {other_context}",
        "speed": f"answers sooner (about {seconds} s a turn against {other_seconds} s)",
        "spare_ram": "leaves more RAM free",
        "devices": "makes better use of the GPUs",
    }
