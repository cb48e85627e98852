"""From llama-server's flags to what they will take: by the engine's answer where there is one, else by formula."""

from itertools import zip_longest
from typing import NamedTuple

from pinwright.config.flags import Config, Flag, Flags, flags_of
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Footprint, GpuUse, Model, Pin
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.memory.formula import DEVICE_OVERHEAD, Buffers, Layout
from pinwright.engines.llamacpp.memory.gpus import budgets, capacity, gpus_in, shared_with_ram
from pinwright.engines.llamacpp.memory.speed import decode_range, depth_for, hardware_of, measured_rates
from pinwright.engines.llamacpp.memory.speed import estimate as estimate_speed
from pinwright.engines.llamacpp.shape import Shape, overridden
from pinwright.errors import Finding
from pinwright.machine.facts import Gpu
from pinwright.system.text_tools import digest
from pinwright.system.units import MIB

LARGEST_PROMPT_CACHE = 8192  # MiB, the engine's own default
PROJECTOR_WORK = 300 * MIB  # its compute buffer
PROJECTOR_FLAGS = (
    "--no-mmproj-offload",
    "--mmproj-device",
    "--image-min-tokens",
    "--image-max-tokens",
    "--mtmd-batch-max-tokens",
)


class Allowance(NamedTuple):
    """The bytes that a projector or a draft model takes."""

    ram: int = 0
    vram: int = 0  # on the first GPU


class Arrangement(NamedTuple):
    """What a config loads, and where."""

    flags: Flags
    shape: Shape
    layout: Layout
    gpus: list[Gpu]


def arrangement(facts: Facts, config: Config) -> Arrangement:
    """Reads from a config which GPUs it uses, and how it lays the model out on them."""
    flags = flags_in_force(facts.build, flags_of(config, TEMPLATE))
    gpus = gpus_in(facts, flags, config.get("env", {}))
    shape = overridden(facts.model.shape, flags)
    vram: list[float] = [capacity(facts.machine, gpu) for gpu in gpus]
    return Arrangement(flags, shape, formula.layout_of(flags, shape, vram, facts.gates().features), gpus)


def sizes_model_or_draft(flag: Flag) -> bool:
    """Whether a flag affects the memory of the model or of its draft."""
    return flag.name in TEMPLATE.memory_flags or "draft" in flag.name


def sizing_key(facts: Facts, flags: Flags) -> str:
    """Returns a digest of everything that the engine's memory measurement depends on."""
    deciding = [
        str(flag) for flag in flags if sizes_model_or_draft(flag) or flag.name in (*PROJECTOR_FLAGS, "--mmproj")
    ]
    return digest([facts.build.exe, facts.build.version, facts.model.path, deciding])


def projector_allowance(model: Model, flags: Flags, layout: Layout) -> Allowance:
    """Estimates the projector's memory."""
    projector = model.sidecars.get("projector")
    count = projector.bytes + PROJECTOR_WORK if projector and "--mmproj" in flags else 0
    return Allowance(vram=count) if layout.gpu_layers and "--no-mmproj-offload" not in flags else Allowance(ram=count)


def draft_allowance(model: Model, flags: Flags, layout: Layout) -> Allowance:
    """Estimates the memory of the draft model or the MTP head."""
    draft = model.sidecars.get("draft")
    work = formula.mtp_bytes(model.shape, layout)
    if "--model-draft" not in flags:
        count = work if layout.mtp_depth else 0
    elif draft and draft.shape and not drafts_with_head(flags):
        count = formula.buffers(draft.shape, Layout(layout.context, ubatch=layout.ubatch))[0].total
    else:
        count = work + draft.bytes if draft else 0
    return Allowance(vram=count) if layout.gpu_layers and draft_on_gpu(flags) else Allowance(ram=count)


def companions(facts: Facts, flags: Flags, layout: Layout) -> Allowance:
    """Estimates the memory of the projector and the draft together."""
    projector = projector_allowance(facts.model, flags, layout)
    draft = draft_allowance(facts.model, flags, layout)
    return Allowance(projector.ram + draft.ram, projector.vram + draft.vram)


def memory_limits(facts: Facts, gpus: list[Gpu], flags: Flags, layout: Layout) -> list[int]:
    """Returns the RAM that is needed beyond the model's own buffers, then the VRAM that each GPU has left for them."""
    excess = facts.intent.sizing.excess if facts.intent.sizing else []
    in_ram, *on_gpus = map(sum, zip_longest(excess, companions(facts, flags, layout), fillvalue=0))
    vram = budgets(facts.machine, facts.settings, gpus)
    return [in_ram, *(free - taken for free, taken in zip_longest(vram, on_gpus[: len(vram)], fillvalue=0))]


def draft_on_gpu(flags: Flags) -> bool:
    return flags.get("--gpu-layers-draft") != "0" and flags.get("--device-draft") != "none"


def drafts_with_head(flags: Flags) -> bool:
    """Whether the draft works on the model's hidden states, as MTP does, and is not a model of its own."""
    return any(kind.startswith("draft-") and kind != "draft-simple" for kind in flags.get("--spec-type").split(","))


def by_formula(facts: Facts, arranged: Arrangement) -> list[Buffers]:
    """Estimates the host's buffers and then each GPU's, with the projector and the draft."""
    host, on_devices = formula.buffers(arranged.shape, arranged.layout)
    for buffers, count in zip([host, *on_devices], companions(facts, arranged.flags, arranged.layout), strict=False):
        buffers.beside += count
    return [host, *on_devices]


def _buffers(facts: Facts, arranged: Arrangement) -> tuple[list[Buffers], str]:
    """Returns each device's buffers and their source: the engine's measurement if it applies, else the formula."""
    intent = facts.intent
    answer = intent.sizing if intent.mode.installs else intent.measured.sizing
    if answer and answer.of == sizing_key(facts, arranged.flags) and len(answer.buffers) == 1 + len(arranged.gpus):
        return [Buffers(*row) for row in answer.buffers], "engine"
    return by_formula(facts, arranged), "formula"


def flags_in_force(build: Build, flags: Flags) -> Flags:
    """Returns a config's flags, on top of those that the build reads from config.ini."""
    return Flags.parse(build.implied_flags, TEMPLATE).overlaid(flags)


def estimate(facts: Facts, config: Config) -> Footprint:
    """Estimates the RAM, the VRAM and the speed of a config."""
    if facts.model.shape is None:
        context = flags_of(config, TEMPLATE).count("--ctx-size", 0) or 4096
        return Footprint(context, unsized=f"the model {facts.model.id} is not at hand")
    machine = facts.machine
    arranged = arrangement(facts, config)
    flags, shape, layout, gpus = arranged
    (host, *on_devices), sized_by = _buffers(facts, arranged)
    mode = flags.get("--load-mode", "auto")
    mapped = "--no-mmap" not in flags and mode in ("auto", "mmap", "mmap+mlock")
    pins = []
    if facts.build.backend == "cuda" and gpus and layout.gpu_layers:
        if not mapped and "--no-host" not in flags:
            pins.append(Pin("experts", 1, host.model, ["alloc"], required=False))
        pins.append(Pin("compute", 1, host.compute, ["alloc"], required=False))
    cache = flags.count("--cache-ram", LARGEST_PROMPT_CACHE) if facts.gates().has("prompt-cache-limit") else 0
    checkpoint = formula.checkpoint_bytes(shape, layout) * layout.slots
    kv = host.kv + sum(device.kv for device in on_devices)
    # With --fit on the engine places things itself, and a formula follows only some of what -ot can say.
    self_placed = not flags.get("--n-gpu-layers").isdecimal() and flags.get("--fit") != "off"
    self_placed |= "--override-tensor" in flags and sized_by == "formula"
    uses = []
    for gpu, device in zip(gpus, on_devices, strict=True):
        if device.total:
            planned = device.total + DEVICE_OVERHEAD
            uses.append(GpuUse(gpu, planned, needed=0 if self_placed else planned, capacity=capacity(machine, gpu)))
    findings = []
    if layout.context // layout.slots > shape.trained_context:
        message = (
            f"The context is above the trained {shape.trained_context}: the engine caps it, yet allocates all of it."
        )
        findings.append(Finding("context_too_long", "warning", message))
    hardware = hardware_of(machine, gpus if layout.gpu_layers else [])
    depth = depth_for(facts.settings["model.use"], layout.request_context)
    speed = estimate_speed(hardware, shape, layout, depth)
    return Footprint(
        context=layout.request_context,
        kv=kv,
        ram=host.total + shared_with_ram(machine, gpus, on_devices),
        mapped=host.model if mapped and "--mlock" not in flags and "mlock" not in mode else 0,
        growth=(cache * MIB if cache >= 0 else machine.usable_ram) + checkpoint * flags.count("--swa-checkpoints", 32),
        gpus=uses,
        pins=pins,
        sized_by=sized_by,
        prompt_tps=round(speed.prefill),
        decode_tps=None if facts.model.embeds else round(speed.decode, 1),
        decode_range=None if facts.model.embeds else decode_range(hardware, shape, layout, depth),
        findings=findings,
        expected={
            "kv": kv,
            "gpu_model": sum(device.model for device in on_devices),
            "pinned_model": sum(pin.bytes for pin in pins if pin.name == "experts"),
            "cpu_weights": host.model - (shape.embedding_bytes if layout.gpu_layers else 0),
        },
    )


def speeds(facts: Facts, config: Config, decode_tps: float | None) -> dict[str, float]:
    """Returns the memory bandwidth that a measured decode speed implies, or nothing if it would mislead."""
    if not decode_tps or not facts.model.shape or facts.model.embeds:
        return {}
    flags, shape, layout, gpus = arrangement(facts, config)
    if layout.expert_cache or "--spec-type" in flags or "--model-draft" in flags:
        return {}
    return measured_rates(facts.machine, shape, layout, gpus if layout.gpu_layers else [], decode_tps)
