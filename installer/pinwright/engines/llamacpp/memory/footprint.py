"""From llama-server's flags to what they will take: by the engine's answer where there is one, else by formula."""

from typing import NamedTuple

from pinwright.config.flags import Config, Flag, Flags, flags_of
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Footprint, GpuUse, Pin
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


class Arrangement(NamedTuple):
    flags: Flags
    shape: Shape
    layout: Layout
    gpus: list[Gpu]


def arrangement(facts: Facts, config: Config) -> Arrangement:
    flags = flags_in_force(facts.build, flags_of(config, TEMPLATE))
    gpus = gpus_in(facts, flags, config.get("env", {}))
    shape, vram = overridden(facts.model.shape, flags), [capacity(facts.machine, gpu) for gpu in gpus]
    return Arrangement(flags, shape, formula.layout_of(flags, shape, list(vram), facts.gates().features), gpus)


def sizes_model_or_draft(flag: Flag) -> bool:
    return flag.name in TEMPLATE.memory_flags or "draft" in flag.name


def sizing_key(facts: Facts, flags: Flags) -> str:
    """A digest of everything that the engine's memory measurement depends on."""
    deciding = [
        str(flag) for flag in flags if sizes_model_or_draft(flag) or flag.name in (*PROJECTOR_FLAGS, "--mmproj")
    ]
    return digest([facts.build.exe, facts.build.version, facts.model.path, deciding])


def projector_allowance(facts: Facts, flags: Flags, layout: Layout) -> tuple[int, int]:
    """An estimate of the projector's memory: in RAM, and on the first GPU."""
    projector = facts.model.sidecars.get("projector")
    count = projector.bytes + PROJECTOR_WORK if projector and "--mmproj" in flags else 0
    return (0, count) if layout.gpu_layers and "--no-mmproj-offload" not in flags else (count, 0)


def draft_allowance(facts: Facts, flags: Flags, layout: Layout) -> tuple[int, int]:
    """An estimate of the draft model's memory: in RAM, and on the first GPU."""
    draft, work = facts.model.sidecars.get("draft"), formula.mtp_bytes(facts.model.shape, layout)
    if "--model-draft" not in flags:
        count = work if layout.mtp_depth else 0
    elif draft and draft.shape and not drafts_with_head(flags):
        count = formula.buffers(draft.shape, Layout(layout.context, ubatch=layout.ubatch))[0].total
    else:
        count = work + draft.bytes if draft else 0
    return (0, count) if layout.gpu_layers and draft_on_gpu(flags) else (count, 0)


def companions(facts: Facts, flags: Flags, layout: Layout) -> tuple[int, int]:
    projector, draft = projector_allowance(facts, flags, layout), draft_allowance(facts, flags, layout)
    return projector[0] + draft[0], projector[1] + draft[1]


def memory_limits(facts: Facts, gpus: list[Gpu], flags: Flags, layout: Layout) -> list[int]:
    """First the RAM that is needed beyond the model's own buffers, then the VRAM that each GPU has left for them."""
    excess = [*(facts.intent.sizing.excess if facts.intent.sizing else ()), *[0] * (1 + len(gpus))]
    others = [*companions(facts, flags, layout), *[0] * len(gpus)]
    taken, *on_gpus = (more + other for more, other in zip(excess, others, strict=False))
    return [
        taken,
        *(free - lost for free, lost in zip(budgets(facts.machine, facts.settings, gpus), on_gpus, strict=False)),
    ]


def draft_on_gpu(flags: Flags) -> bool:
    return flags.get("--gpu-layers-draft") != "0" and flags.get("--device-draft") != "none"


def drafts_with_head(flags: Flags) -> bool:
    """Whether the draft works on the model's hidden states, as MTP does, and is not a model of its own."""
    return any(kind.startswith("draft-") and kind != "draft-simple" for kind in flags.get("--spec-type").split(","))


def by_formula(facts: Facts, arranged: Arrangement) -> list[Buffers]:
    """The host's buffers, then each GPU's."""
    host, on_devices = formula.buffers(arranged.shape, arranged.layout)
    for buffers, count in zip([host, *on_devices], companions(facts, arranged.flags, arranged.layout), strict=False):
        buffers.beside += count
    return [host, *on_devices]


def _buffers(facts: Facts, arranged: Arrangement) -> tuple[list[Buffers], str]:
    intent = facts.intent
    answer = intent.sizing if intent.mode.installs else intent.measured.sizing
    if answer and answer.of == sizing_key(facts, arranged.flags) and len(answer.buffers) == 1 + len(arranged.gpus):
        return [Buffers(*row) for row in answer.buffers], "engine"
    return by_formula(facts, arranged), "formula"


def flags_in_force(build: Build, flags: Flags) -> Flags:
    """A config's flags, on top of those that the build reads from config.ini."""
    return Flags.parse(build.implied_flags, TEMPLATE).overlaid(flags)


def estimate(facts: Facts, config: Config) -> Footprint:
    if facts.model.shape is None:
        context = flags_of(config, TEMPLATE).count("--ctx-size", 0) or 4096
        return Footprint(context, unsized=f"the model {facts.model.id} is not at hand")
    machine, features = facts.machine, facts.gates().features
    flags, shape, layout, gpus = arranged = arrangement(facts, config)
    (host, *on_devices), sized_by = _buffers(facts, arranged)
    mode = flags.get("--load-mode", "auto")
    mapped = "--no-mmap" not in flags and mode in ("auto", "mmap", "mmap+mlock")
    pins = []
    if facts.build.backend == "cuda" and gpus and layout.gpu_layers:
        if not mapped and "--no-host" not in flags:
            pins.append(Pin("experts", 1, host.model, ["alloc"], required=False))
        pins.append(Pin("compute", 1, host.compute, ["alloc"], required=False))
    cache = flags.count("--cache-ram", LARGEST_PROMPT_CACHE) if "prompt-cache-limit" in features else 0
    checkpoint = formula.checkpoint_bytes(shape, layout) * layout.slots
    kv = host.kv + sum(device.kv for device in on_devices)
    # With --fit on the engine places things itself, and a formula follows only some of what -ot can say.
    self_placed = not flags.get("--n-gpu-layers").isdecimal() and flags.get("--fit") != "off"
    self_placed |= "--override-tensor" in flags and sized_by == "formula"
    capped = f"The context is above the trained {shape.trained_context}: the engine caps it, yet allocates all of it."
    hardware = hardware_of(machine, gpus if layout.gpu_layers else [])
    depth = depth_for(facts.settings["model.use"], layout.request_context)
    speed = estimate_speed(hardware, shape, layout, depth)
    return Footprint(
        context=layout.request_context,
        kv=kv,
        ram=host.total + shared_with_ram(machine, gpus, on_devices),
        mapped=host.model if mapped and "--mlock" not in flags and "mlock" not in mode else 0,
        growth=(cache * MIB if cache >= 0 else machine.usable_ram) + checkpoint * flags.count("--swa-checkpoints", 32),
        gpus=[
            GpuUse(gpu, total := device.total + DEVICE_OVERHEAD, 0 if self_placed else total, capacity(machine, gpu))
            for gpu, device in zip(gpus, on_devices, strict=True)
            if device.total
        ],
        pins=pins,
        sized_by=sized_by,
        prompt_tps=round(speed.prefill),
        decode_tps=None if facts.model.embeds else round(speed.decode, 1),
        decode_range=None if facts.model.embeds else decode_range(hardware, shape, layout, depth),
        findings=[Finding("context_too_long", "warning", capped)]
        if layout.context // layout.slots > shape.trained_context
        else [],
        expected={
            "kv": kv,
            "gpu_model": sum(device.model for device in on_devices),
            "pinned_model": sum(pin.bytes for pin in pins if pin.name == "experts"),
            "cpu_weights": host.model - (shape.embedding_bytes if layout.gpu_layers else 0),
        },
    )


def speeds(facts: Facts, config: Config, decode_tps: float | None) -> dict[str, float]:
    """What a measured decode speed says about this machine's memory bandwidth."""
    if not decode_tps or not facts.model.shape or facts.model.embeds:
        return {}
    flags, shape, layout, gpus = arrangement(facts, config)
    if layout.expert_cache or "--spec-type" in flags or "--model-draft" in flags:
        return {}
    return measured_rates(facts.machine, shape, layout, gpus if layout.gpu_layers else [], decode_tps)
