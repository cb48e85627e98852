"""Which of the catalogue's models suits a machine."""

from pinwright import versions
from pinwright.engines.llamacpp import placement
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import best_backend, budgets, gpus_for, shared_with_ram
from pinwright.engines.llamacpp.memory.speed import tokens_per_second
from pinwright.engines.llamacpp.shape import from_entry
from pinwright.engines.values import Offer
from pinwright.machine.ceilings import ram_reserve
from pinwright.machine.facts import Machine
from pinwright.request.settings import Settings

CONVERSATIONAL = 10  # tokens a second


def offers() -> list[Offer]:
    return [Offer(entry.id, entry.bytes, uses=entry.uses, superseded=entry.superseded) for entry in CATALOGUE.models]


def recommend(machine: Machine, settings: Settings) -> tuple[str, str]:
    """The most capable model that fits and is quick enough; failing that, the quickest beyond the starter."""
    use = settings["model.use"] or "chat"
    suited = [entry for entry in CATALOGUE.models[1:] if use in entry.uses and not entry.superseded]
    gpus = gpus_for(machine, settings, settings["engine.backend"] or best_backend(machine)[0])
    vram_limits, fitting, version = budgets(machine, settings, gpus), [], settings["engine.version"]
    for entry in suited:
        shape = from_entry(entry)
        layout = placement.choose(machine, Settings(), shape, Layout(0), vram_limits, None, True)
        host, on_devices = formula.buffers(shape, layout)
        too_new = versions.exact(version) and not TEMPLATE.reaches(version, CATALOGUE.first_builds[entry.architecture])
        if host.total + shared_with_ram(gpus, on_devices) <= machine.usable_ram - ram_reserve(machine) and not too_new:
            fitting.append((tokens_per_second(machine, shape, layout, gpus), entry.id))
    if not fitting:
        return (CATALOGUE.models if use == "chat" else suited)[0].id, "no larger model fits"
    quick = [option for option in fitting if option[0] >= CONVERSATIONAL]
    speed, name = quick[-1] if quick else max(fitting)
    kind = "the most capable model that fits and stays quick" if quick else "the quickest full-size model here"
    return (
        name,
        f"the catalogue's {use} model" if use == "embedding" else f"{kind}, at an estimated {speed:.0f} tokens/s",
    )
