"""Speculative decoding, with the model's own MTP head or with a draft model that the user names."""

from pinwright.engines.build import Build
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.memory.footprint import DRAFT_WORK
from pinwright.engines.llamacpp.memory.formula import ALL_LAYERS, Layout
from pinwright.engines.llamacpp.memory.gpus import budgets, gpus_for
from pinwright.engines.llamacpp.placement import AGENT_CONTEXTS
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.facts import Machine
from pinwright.request.settings import Choices, Settings

KINDS = {"mtp-": "draft-mtp", "dflash-": "draft-dflash", "eagle3-": "draft-eagle3", "dspark-": "draft-dspark"}
SHORTEST_CONTEXT = 16384


def possible(settings: Settings, build: Build) -> bool:
    """Speculative decoding pays only where checking several tokens costs little more than one, which means on a
    discrete GPU.
    """
    on_device = build.backend in ("cuda", "vulkan", "rocm")
    return settings["model.draft"] is None and on_device and Gates(TEMPLATE, build).has("draft-heads")


def affordable(machine: Machine, settings: Settings, build: Build, shape: Shape, head_bytes: int) -> bool:
    """Whether the whole model still fits in VRAM beside the MTP head."""
    vram_limits = budgets(machine, settings, gpus_for(machine, settings, build.backend, build.devices))
    context = settings["model.context"] or (
        AGENT_CONTEXTS[0] if settings["model.use"] == "coding" else SHORTEST_CONTEXT
    )
    layout = Layout(min(context, shape.trained_context), "q8_0", "q8_0", ALL_LAYERS, split=(1,), few_logits=True)
    return bool(vram_limits) and formula.buffers(shape, layout)[1][0].total + head_bytes + DRAFT_WORK <= sum(
        vram_limits
    )


def flags(facts: Facts, choices: Choices) -> list[str]:
    settings, build, shape, file = facts.settings, facts.build, facts.model.shape, facts.model.sidecars.get("draft")
    if settings["model.draft"] == "off" or {"--model-draft", "--spec-type"} & {
        flag.name for flag in facts.intent.fixed
    }:
        return []
    inside = (
        shape
        and shape.draft_layers
        and possible(settings, build)
        and affordable(facts.machine, settings, build, shape, 0)
    )
    if not file and not inside:
        choices.choose("model.draft", "off", "the model has no draft head that this build and a GPU's memory allow")
        return []
    choices.choose("model.draft", "auto", "the model's own draft head, which fits beside it")
    kind = (
        next((kind for mark, kind in KINDS.items() if mark in file.path.name), "draft-simple") if file else "draft-mtp"
    )
    words = ["--model-draft", str(file.path)] if file else []
    if facts.gates().has("draft-heads"):
        words += ["--spec-type", kind]
    return [*words, "--draft-max", "2", "--draft-p-min", "0"] if kind == "draft-mtp" else words
