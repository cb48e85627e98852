"""From a request to llama-server's flags, and from flags to what they will take."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines import installs
from pinwright.engines.base import Engine
from pinwright.engines.facts import Card, Draft, Footprint, Pin
from pinwright.engines.llamacpp import placement, sizing
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.llamacpp.locate import best_backend
from pinwright.engines.llamacpp.shape import Shape, from_entry
from pinwright.engines.llamacpp.sizing import ALL_LAYERS, DEVICE_OVERHEAD, Layout
from pinwright.errors import Finding, Unmet
from pinwright.machine.ceilings import ceiling, ram_reserve
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Settings
from pinwright.units import MIB, short_tokens, size

CONVERSATIONAL = 10  # tokens a second
LARGEST_PROMPT_CACHE = 8192  # MiB, the engine's own default
CHECKPOINTS = 8


class Best(NamedTuple):
    id: str
    why: str
    converses: bool


def best_model(machine: Machine, settings: Settings) -> Best | None:
    """The most capable model that fits and is quick enough; failing that, the quickest beyond the starter."""
    cards = placement.cards_for(machine, settings, settings["engine.backend"] or best_backend(machine)[0])
    room, fitting = placement.budgets(machine, settings, cards), []
    for entry in CATALOGUE.models[1:]:
        shape = from_entry(entry)
        layout = placement.choose(machine, Settings(), shape, Layout(0), room, None, True)
        host, held = sizing.buffers(shape, layout)
        if host.total + _borrowed(cards, held) <= machine.usable_ram - ram_reserve(machine):
            fitting.append((placement.tokens_per_second(machine, shape, layout, cards), entry.id))
    if not fitting:
        return None
    quick = [option for option in fitting if option[0] >= CONVERSATIONAL]
    speed, name = quick[-1] if quick else max(fitting)
    kind = "the most capable model that fits and stays quick" if quick else "the quickest full-size model here"
    return Best(name, f"{kind}, at an estimated {speed:.0f} tokens/s", bool(quick))


def _borrowed(cards: list[Gpu], held: list[sizing.Buffers]) -> int:
    return sum(buffers.total for gpu, buffers in zip(cards, held, strict=True) if placement.shares_ram(gpu))


def _features(engine: Engine, draft: Draft) -> set[str]:
    return {name for name in TEMPLATE.features if engine.has(name, draft.install)}


def generate(engine: Engine, draft: Draft) -> Config:
    """Flags are written in their oldest spelling. The template's migrations then spell them for the build."""
    machine, settings, backend = draft.machine, draft.settings, draft.install.backend
    cards = placement.cards_for(machine, settings, backend)
    if backend != "cpu" and not cards:
        raise installs.no_gpu(machine, f"llama.cpp's {backend} backend", "a GPU")
    args = ["--model", str(draft.model.path), "--host", settings["server.host"], "--port", str(settings["server.port"])]
    shape: Shape | None = draft.model.shape
    layout = _layout(engine, draft, shape, cards)
    if backend == "cuda":
        # A card that gets no layer is left out, so that it is not even given a context.
        used = [(gpu, share) for gpu, share in zip(cards, layout.split, strict=False) if share]
        if used and not settings["engine.gpus"]:
            cards, layout = [gpu for gpu, _ in used], replace(layout, split=tuple(share for _, share in used))
        settings.choose(
            "engine.gpus", [gpu.index for gpu in cards], "the fewest cards that hold the model, largest first"
        )
    draft.findings.extend(_doubts(draft, cards, layout))
    args += ["--ctx-size", str(layout.context), "--parallel", "1"]
    if threads := machine.cpu.performance_cores or machine.cpu.cores:
        args += ["--threads", str(threads)]
    if layout.k_type != "f16":
        args += ["--cache-type-k", layout.k_type, "--cache-type-v", layout.v_type]
    if "f" not in layout.v_type or (
        cards and not engine.has("flash-by-default", draft.install) and draft.install.version
    ):
        args += ["--flash-attn"]  # a quantised V cache without it crashes the engine
    args += _gpu_flags(draft, shape, layout) if cards else ["--device", "none"]
    if shape and draft.install.version:
        spare = machine.usable_ram - ram_reserve(machine) - sizing.buffers(shape, layout)[0].total
        args += ["--fit", "off", "--cache-ram", str(min(LARGEST_PROMPT_CACHE, max(0, spare // 4 // MIB // 256 * 256)))]
        if any(layer.windowed or layer.state for layer in shape.layers):
            args += ["--ctx-checkpoints", str(CHECKPOINTS)]
    env = installs.select_cards(cards) if backend == "cuda" and len(machine.nvidia) > 1 else {}
    if settings["server.api_key"]:
        env[TEMPLATE.key_variable] = settings[
            "server.api_key"
        ]  # not a flag, which every user of the machine could read
    return {"exe": draft.install.exe, "args": args, "env": env}


def _doubts(draft: Draft, cards: list[Gpu], layout: Layout) -> Iterator[Finding]:
    machine, settings, backend = draft.machine, draft.settings, draft.install.backend
    if backend == "cpu" and not settings.asked("engine.backend") and (machine.nvidia or "gpus" in machine.unknown):
        message = f"This profile runs on the CPU: {settings.table['engine.backend'].why}."
        yield Finding(
            "gpu_unused", "warning", message, "Once the GPU works: pinwright setup --yes --set engine.backend=cuda"
        )
    if cards and not layout.gpu_layers and not settings.asked("memory.gpu_layers"):
        yield Finding(
            "gpu_unused", "warning", f"No layer of this model fits on the {cards[0].name} beside the reserve."
        )
    for gpu in cards:
        if gpu.vram_gib is None and gpu.vendor != "apple":
            message = f"The memory of the {gpu.name} is unknown, so it is planned as sharing half of the RAM."
            yield Finding("vram_unknown", "warning", message, "If it has its own, give that as memory.vram_limit_gib.")
    if backend != "cuda" and settings.asked("engine.gpus"):
        message = f"engine.gpus numbers CUDA cards, and is ignored by the {backend} backend."
        yield Finding("unsupported_setting", "warning", message, "Pass llama.cpp's own --device in extra.args.")


def _layout(engine: Engine, draft: Draft, shape: Shape | None, cards: list[Gpu]) -> Layout:
    machine, settings = draft.machine, draft.settings
    kv_type = engine.kv_type(settings, "", "") if settings["memory.kv_type"] else None
    if not kv_type and Flags.parse(settings["extra.args"] or [], TEMPLATE).get("--flash-attn") == "off":
        kv_type = engine.kv_type(settings, "f16", "a quantised cache needs flash attention")
    if settings.asked("memory.cpu_layers") and settings["memory.cpu_layers"]:
        engine.require("cpu-experts", draft.install)
    if shape is None:
        context = settings.choose("model.context", 4096, "a safe size: the model is not at hand")
        layers = settings["memory.gpu_layers"]
        return Layout(
            context,
            kv_type or "f16",
            kv_type or "f16",
            ALL_LAYERS if layers is None else layers,
            settings["memory.cpu_layers"] or 0,
        )
    if settings.asked("model.context") and settings["model.context"] > shape.trained_context:
        message = (
            f"model.context: {settings['model.context']} is above the {shape.trained_context} tokens that this model "
            "was trained for."
        )
        raise Unmet("context_too_long", message, f"Use --context {short_tokens(shape.trained_context)} or less.")
    features = _features(engine, draft)
    base = Layout(0, flash=bool(cards) or "flash-by-default" in features, latent_values="mla-without-v" not in features)
    room = placement.budgets(machine, settings, cards)
    layout = placement.choose(machine, settings, shape, base, room, kv_type, "cpu-experts" in features)
    limit = (
        "the model's trained length"
        if layout.context == shape.trained_context
        else "the longest usual size that fits"
        if cards
        else "a CPU reads long prompts slowly"
    )
    settings.choose("model.context", layout.context, limit)
    settings.choose(
        "memory.kv_type",
        layout.k_type,
        "full precision fits" if layout.k_type == "f16" else "half the size of f16, which did not fit",
    )
    if cards:
        fits = f"what fits in {size(max(0, sum(room)))} of VRAM, after a reserve"
        settings.choose("memory.gpu_layers", min(layout.gpu_layers, len(shape.layers) + 1), fits)
        if shape.has_experts:
            settings.choose("memory.cpu_layers", layout.cpu_experts, f"the experts beyond {fits}")
    return layout


def _gpu_flags(draft: Draft, shape: Shape | None, layout: Layout) -> list[str]:
    settings = draft.settings
    args = ["--n-gpu-layers", str(layout.gpu_layers)]
    if layout.cpu_experts:
        args += ["--n-cpu-moe", str(layout.cpu_experts)]
    if len(layout.split) > 1:
        args += ["--tensor-split", ",".join(f"{share:g}" for share in layout.split)]
    split = shape and layout.gpu_layers and (layout.cpu_experts or layout.gpu_layers <= len(shape.layers))
    if shape and split and draft.install.backend == "cuda":
        host, most = sizing.buffers(shape, layout)[0], ceiling(draft.machine, "alloc", settings["memory.pin_limit_gib"])
        fits = host.model + host.compute <= 0.9 * most.bytes
        why = (
            f"the {size(host.model)} of weights in RAM are {'within' if fits else 'too near or above'} the pin "
            f"ceiling of {most}"
        )
        settings.choose("memory.pin_experts", "on" if fits else "off", why)
    return args + ["--no-mmap"] * (settings["memory.pin_experts"] == "on")


def footprint(engine: Engine, draft: Draft, config: Config) -> Footprint:
    flags, machine = flags_of(config, TEMPLATE), draft.machine
    shape: Shape | None = draft.model.shape
    if shape is None:
        return Footprint(flags.count("--ctx-size", 0) or 4096, unsized=f"the model {draft.model.id} is not at hand")
    cards = (
        [] if flags.get("--device") == "none" else placement.cards_for(machine, draft.settings, draft.install.backend)
    )
    features = _features(engine, draft)
    layout = sizing.layout_of(flags, shape, [placement.capacity(machine, gpu) for gpu in cards], features)
    host, held = sizing.buffers(shape, layout)
    mode = flags.get("--load-mode", "auto")
    mapped = "--no-mmap" not in flags and mode in ("auto", "mmap", "mmap+mlock")
    pins = []
    if draft.install.backend == "cuda" and cards and layout.gpu_layers:
        if not mapped and "--no-host" not in flags:
            pins.append(Pin("experts", 1, host.model, ["alloc"], required=False))
        pins.append(Pin("compute", 1, host.compute, ["alloc"], required=False))
    cache = flags.count("--cache-ram", LARGEST_PROMPT_CACHE) if "prompt-cache-limit" in features else 0
    checkpoint = sum(sizing.kv_bytes(shape, layer, layout) for layer in shape.layers if layer.windowed or layer.state)
    kv = host.kv + sum(card.kv for card in held)
    # With --fit on or -ot the engine places things itself, so our arithmetic cannot refuse the config.
    self_placed = "--override-tensor" in flags or (
        not flags.get("--n-gpu-layers").isdecimal() and flags.get("--fit") != "off"
    )
    capped = f"The context is above the trained {shape.trained_context}: the engine caps it, yet allocates all of it."
    return Footprint(
        context=layout.context,
        kv=kv,
        ram=host.total + _borrowed(cards, held),
        mapped=host.model if mapped and "--mlock" not in flags and "mlock" not in mode else 0,
        growth=(cache * MIB if cache >= 0 else machine.usable_ram) + checkpoint * flags.count("--swa-checkpoints", 32),
        cards=[
            Card(gpu, total := card.total + DEVICE_OVERHEAD, 0 if self_placed else total)
            for gpu, card in zip(cards, held, strict=True)
            if card.total
        ],
        pins=pins,
        findings=[Finding("context_too_long", "warning", capped)]
        * (layout.context // layout.slots > shape.trained_context),
        expected={
            "kv": kv,
            "gpu_model": sum(card.model for card in held),
            "pinned_model": sum(pin.bytes for pin in pins if pin.name == "experts"),
            "cpu_weights": host.model - (shape.embedding_bytes if layout.gpu_layers else 0),
        },
    )
