"""Turns the facts of a run into the inputs of the search: what memory there is, and what the user has decided."""

from dataclasses import replace

from pinwright.config.flags import Flags
from pinwright.engines import common_choices
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import devices, speculative
from pinwright.engines.llamacpp.catalogue import CATALOGUE, SEARCH, TEMPLATE
from pinwright.engines.llamacpp.devices import Devices
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.memory.footprint import companions, flags_in_force
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.memory.gpus import candidates_for, gpus_in, gpus_of
from pinwright.engines.llamacpp.search import Quant, Situation
from pinwright.engines.llamacpp.shape import Shape, overridden
from pinwright.request.settings import HAND_EDIT, Choices, Setting, Settings, Values

EMBEDDING_CONTEXT = 2048
GEMMA_4_IMAGE_BATCH = 1280  # an image has up to 1,120 tokens, and is cut to fit one micro-batch
PLACING_FLAGS = ("--device", "--tensor-split", "--split-mode", "--main-gpu")
GPU_FLAGS = ("--n-gpu-layers", "--override-tensor", "--moe-cache-mib")


def projector_flags(facts: Facts) -> list[str]:
    projector = facts.model.sidecars.get("projector")
    return ["--mmproj", str(projector.path)] if projector and "--mmproj" not in facts.intent.fixed else []


def kv_type(facts: Facts) -> str | None:
    """Returns the KV cache's type, if the user's settings or flags decide it."""
    fixed = facts.intent.fixed
    asked = facts.settings["memory.kv_type"] and common_choices.kv_type(TEMPLATE, Choices(facts.settings), "", "")
    # One half decides the other, since CUDA has attention kernels only for equal pairs.
    if typed := fixed.get("--cache-type-k") or fixed.get("--cache-type-v") or asked:
        return typed
    return "f16" if fixed.get("--flash-attn") == "off" else None  # a quantised cache needs flash attention


def own_quant(facts: Facts) -> Quant:
    """Returns the model's own file, as the only one to search."""
    shape = overridden(facts.model.shape, flags_in_force(facts.build, facts.intent.fixed))
    return Quant(facts.model.quant or "", sum(shape.tensors.values()), speculative.own_mtp_bytes(facts), shape)


def micro_batch(shape: Shape, has_projector: bool) -> int:
    """Returns the micro-batch that a model needs at the least."""
    return GEMMA_4_IMAGE_BATCH if has_projector and shape.architecture == "gemma4" else Layout.ubatch


def asks_for_gpu(settings: Settings) -> bool:
    """Whether the settings name a backend or a placement, so that the CPU alone is no candidate."""
    placing = ("engine.gpus", "memory.gpu_layers", "memory.cpu_layers")
    return settings.asked("engine.backend") or any(settings.value_of(key) is not None for key in placing)


def _devices(facts: Facts, settings: Settings, base: Layout) -> list[Devices]:
    """Lists the sets of devices to search. There is only one where the user's flags place the model."""
    machine = facts.machine
    backend = facts.build.backend
    fixed = facts.intent.fixed
    gpus = candidates_for(machine, settings, backend, facts.build.devices)
    if not gpus or any(name in fixed for name in PLACING_FLAGS):
        return [devices.of(machine, settings, backend, gpus and gpus_in(facts, fixed, {}))]
    may_pair = base.flash and facts.gates().has("tensor-split") and not facts.intent.measured.tensor_split_failed
    has_gpu_flags = any(name in fixed for name in GPU_FLAGS)
    found = devices.on_gpus(machine, settings, backend, gpus, may_pair and not has_gpu_flags)
    if not has_gpu_flags and not asks_for_gpu(settings):
        found.append(devices.of(machine, settings, backend, []))
    return found


def of(facts: Facts) -> Situation:
    """Builds the search's inputs. What the user's own flags decide becomes a setting, so that it is not searched."""
    machine = facts.machine
    fixed = facts.intent.fixed
    shape = own_quant(facts).shape
    gpus = gpus_of(facts)
    features = facts.gates().features
    ours = ["--parallel", "1", *projector_flags(facts), *speculative.named_flags(facts)]
    rows = micro_batch(shape, "projector" in facts.model.sidecars)
    if rows != Layout.ubatch:
        ours += ["--ubatch-size", str(rows)]
    if gpus:
        ours.append("--flash-attn")
    given = flags_in_force(facts.build, Flags.parse(ours, TEMPLATE).overlaid(fixed))
    base = formula.layout_of(given, shape, [], features)
    decided = _stated(fixed, base, facts.settings)
    if facts.model.embeds:
        context = facts.settings["model.context"] or min(EMBEDDING_CONTEXT, shape.trained_context)
        decided.setdefault("model.context", context)
    edits = {key: Setting(value, HAND_EDIT, "") for key, value in decided.items()}
    settings = Settings({**facts.settings.table, **edits})
    likely = replace(base, context=settings["model.context"] or max(SEARCH.uses["chat"].contexts), gpu_layers=len(gpus))
    in_ram, on_gpu = companions(facts, given, likely)
    excess = facts.intent.sizing.excess if facts.intent.sizing else []
    return Situation(
        machine=machine,
        devices=_devices(facts, settings, base),
        settings=settings,
        features=features,
        base=base,
        entry=CATALOGUE.original(facts.model.id),
        kv_type=kv_type(facts),
        mtp_depth=fixed.count("--spec-draft-n-max", fixed.count("--draft-max", 0)),
        beside_in_ram=in_ram + sum(excess[:1]),
        beside_on_gpu=on_gpu,
        measured_excess=excess[1:],
    )


def _stated(fixed: Flags, layout: Layout, settings: Settings) -> Values:
    """Returns the settings that the user's own flags decide."""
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
