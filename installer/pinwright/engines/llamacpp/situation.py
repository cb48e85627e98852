"""Turns the facts of a run into the inputs of the search: what memory there is, and what the user has decided."""

from dataclasses import replace

from pinwright.config.flags import Flags
from pinwright.engines import common_choices
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import speculative
from pinwright.engines.llamacpp.catalogue import SEARCH, TEMPLATE
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.memory.footprint import flags_in_force, memory_limits
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import gpus_of
from pinwright.engines.llamacpp.search import Quant, Situation
from pinwright.engines.llamacpp.shape import overridden
from pinwright.machine.ceilings import ram_reserve
from pinwright.request.settings import HAND_EDIT, Choices, Setting, Settings, Values

EMBEDDING_CONTEXT = 2048


def projector_flags(facts: Facts) -> list[str]:
    projector = facts.model.sidecars.get("projector")
    return ["--mmproj", str(projector.path)] if projector and "--mmproj" not in facts.intent.fixed else []


def kv_type(facts: Facts) -> str | None:
    """The KV cache's type, if the user's settings or flags decide it."""
    fixed = facts.intent.fixed
    asked = facts.settings["memory.kv_type"] and common_choices.kv_type(TEMPLATE, Choices(facts.settings), "", "")
    # One half decides the other, since CUDA has attention kernels only for equal pairs.
    if typed := fixed.get("--cache-type-k") or fixed.get("--cache-type-v") or asked:
        return typed
    return "f16" if fixed.get("--flash-attn") == "off" else None  # a quantised cache needs flash attention


def own_quant(facts: Facts) -> Quant:
    """The model's own file, as the only one to search."""
    shape = overridden(facts.model.shape, flags_in_force(facts.build, facts.intent.fixed))
    return Quant(facts.model.quant or "", sum(shape.tensors.values()), shape, speculative.own_mtp_bytes(facts))


def of(facts: Facts) -> Situation:
    machine, fixed, shape, gpus = facts.machine, facts.intent.fixed, own_quant(facts).shape, gpus_of(facts)
    features = facts.gates().features
    ours = ["--parallel", "1", *projector_flags(facts), *speculative.named_flags(facts)]
    given = flags_in_force(
        facts.build, Flags.parse([*ours, "--flash-attn"] if gpus else ours, TEMPLATE).overlaid(fixed)
    )
    base = formula.layout_of(given, shape, [], features)
    decided = _stated(fixed, base, facts.settings)
    if facts.model.embeds:
        decided = {
            "model.context": facts.settings["model.context"] or min(EMBEDDING_CONTEXT, shape.trained_context)
        } | decided
    settings = Settings(
        {**facts.settings.table, **{key: Setting(value, HAND_EDIT, "") for key, value in decided.items()}}
    )
    likely = replace(base, context=settings["model.context"] or SEARCH.uses["chat"].contexts[0], gpu_layers=len(gpus))
    ram_taken, *vram_limits = memory_limits(facts, gpus, given, likely)
    depths = speculative.mtp_depths(facts.settings, features, gpus)
    if own_depth := fixed.count("--spec-draft-n-max", fixed.count("--draft-max", 0)):
        depths = [depth and own_depth for depth in depths]
    return Situation(
        machine=machine,
        gpus=gpus,
        vram_limits=vram_limits,
        ram_limit=machine.usable_ram - ram_reserve(machine) - ram_taken,
        settings=settings,
        features=features,
        base=base,
        kv_type=kv_type(facts),
        mtp_depths=depths,
    )


def _stated(fixed: Flags, layout: Layout, settings: Settings) -> Values:
    """The settings that the user's own flags decide."""
    stated = {}
    if "--parallel" in fixed:
        stated["server.slots"] = layout.slots
    if "--ctx-size" in fixed:
        slots = stated.setdefault("server.slots", settings["server.slots"] or 1)
        stated["model.context"] = replace(layout, slots=slots).request_context
    if fixed.get("--n-gpu-layers").isdecimal():
        stated["memory.gpu_layers"] = fixed.count("--n-gpu-layers", 0)
    if "--cpu-moe" in fixed or "--n-cpu-moe" in fixed:
        stated["memory.cpu_layers"] = layout.cpu_experts
    return stated
