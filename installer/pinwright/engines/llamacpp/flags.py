"""From a request to llama-server's flags."""

from collections.abc import Iterator
from dataclasses import replace

from pinwright.config.flags import Config, Flags
from pinwright.engines import choosing
from pinwright.engines.choosing import no_gpu, require_context, select_gpus
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import offload, placement, speculative
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.memory.footprint import LARGEST_PROMPT_CACHE, flags_in_force, memory_limits
from pinwright.engines.llamacpp.memory.formula import ALL_LAYERS, Layout
from pinwright.engines.llamacpp.memory.gpus import capacity, device_flags, gpus_of
from pinwright.engines.llamacpp.shape import Shape, overridden
from pinwright.errors import Finding, hint
from pinwright.machine.ceilings import ceiling, ram_reserve
from pinwright.machine.facts import Gpu
from pinwright.request.settings import HAND_EDIT, Choices, Setting, Settings, Values
from pinwright.units import GIB, MIB, short_tokens, size

CHECKPOINTS = 8


def propose(facts: Facts) -> tuple[Config, Choices]:
    """Flags are written in their oldest spelling. The template's migrations then spell them for the build."""
    machine, settings, backend = facts.machine, facts.settings, facts.build.backend
    choices, gpus = Choices(settings), gpus_of(facts)
    if backend != "cpu" and not gpus:
        raise no_gpu(machine, f"llama.cpp's {backend} backend", "a GPU")
    args = ["--model", str(facts.model.path), "--host", settings["server.host"], "--port", str(settings["server.port"])]
    shape = facts.model.shape and overridden(facts.model.shape, flags_in_force(facts.build, facts.intent.fixed))
    companions = _projector_flags(facts) + speculative.flags(facts, choices)
    layout = _layout(facts, choices, shape, gpus, companions)
    if gpus and backend != "metal":
        # A GPU that gets no layer is left out, so that it is not even given a context.
        used = [(gpu, share) for gpu, share in zip(gpus, layout.split, strict=False) if share]
        if used and not settings["engine.gpus"]:
            gpus, layout = [gpu for gpu, _ in used], replace(layout, split=tuple(share for _, share in used))
        choices.choose("engine.gpus", [gpu.index for gpu in gpus], "the fewest GPUs that hold the model, largest first")
    choices.findings.extend(_doubts(facts, gpus, layout))
    args += ["--ctx-size", str(layout.context), "--parallel", "1"]
    if threads := machine.cpu.fast_cores:
        why = "one for each performance core that may be used; more than that can collapse decoding"
        args += ["--threads", str(choices.choose("--threads", threads, why))]
    if "--ubatch-size" in choices.settings.table:
        args += ["--ubatch-size", str(layout.ubatch)]
        if layout.ubatch > formula.DEFAULT_BATCH:
            args += ["--batch-size", str(choices.choose("--batch-size", layout.ubatch, "it caps the micro-batch"))]
    if layout.k_type != "f16":
        args += ["--cache-type-k", layout.k_type, "--cache-type-v", layout.v_type]
    if "f" not in layout.v_type or (gpus and not facts.gates().has("flash-by-default") and facts.build.version):
        args += ["--flash-attn"]  # a quantised V cache without it crashes the engine
    args += _gpu_flags(facts, choices, shape, layout) if gpus else []
    args += device_flags(backend, gpus) + companions + _use_flags(facts, layout)
    if shape and facts.build.version:
        spare = machine.usable_ram - ram_reserve(machine) - formula.buffers(shape, layout)[0].total
        args += ["--fit", "off", "--cache-ram", str(min(LARGEST_PROMPT_CACHE, max(0, spare // 4 // MIB // 256 * 256)))]
        if any(layer.windowed or layer.state for layer in shape.layers):
            args += ["--ctx-checkpoints", str(CHECKPOINTS)]
    env = select_gpus(gpus) if backend == "cuda" and machine.has_gpu_choice else {}
    if settings["server.api_key"]:
        env[TEMPLATE.key_variable] = settings[
            "server.api_key"
        ]  # not a flag, which every user of the machine could read
    return {"exe": facts.build.exe, "args": args, "env": env}, choices


def _use_flags(facts: Facts, layout: Layout) -> list[str]:
    if facts.model.embeds:  # an input must fit one micro-batch
        return ["--embedding", "--batch-size", str(layout.context), "--ubatch-size", str(layout.context)]
    entry = CATALOGUE.entry(facts.model.id)
    name = entry.sampling if entry else ""
    sampling = CATALOGUE.sampling.get(f"{name}:{facts.settings['model.use']}") or CATALOGUE.sampling.get(name, "")
    template = facts.settings["model.chat_template"]
    return [*sampling.split(), *(["--chat-template-file", str(facts.machine.path(template))] if template else [])]


def _projector_flags(facts: Facts) -> list[str]:
    projector = facts.model.sidecars.get("projector")
    return ["--mmproj", str(projector.path)] if projector and "--mmproj" not in facts.intent.fixed else []


def _doubts(facts: Facts, gpus: list[Gpu], layout: Layout) -> Iterator[Finding]:
    machine, settings, backend = facts.machine, facts.settings, facts.build.backend
    if backend == "cpu" and not settings.asked("engine.backend") and (machine.nvidia or "gpus" in machine.unknown):
        message = f"This profile runs on the CPU: {settings.table['engine.backend'].why}."
        yield Finding(
            "gpu_unused",
            "warning",
            message,
            hint("Once the GPU works", "setup", "--yes", "--set", "engine.backend=cuda"),
        )
    if gpus and not layout.gpu_layers and not settings.asked("memory.gpu_layers"):
        yield Finding("gpu_unused", "warning", f"No layer of this model fits on the {gpus[0].name} beside the reserve.")
    if settings["model.use"] == "coding" and layout.context < placement.AGENT_CONTEXTS[-1]:
        message = f"Coding agents need a context of 32K or more, and this profile has {short_tokens(layout.context)}."
        yield Finding(
            "short_context", "warning", message, hint("To see what each model gets", "models", "--use", "coding")
        )
    for gpu in gpus:
        if gpu.vram_gib is None and gpu.vendor != "apple":
            message = (
                f"The memory of the {gpu.name} is unknown, so {size(capacity(machine, gpu))} is assumed until a build "
                "is installed."
            )
            yield Finding("vram_unknown", "warning", message)


def _layout(facts: Facts, choices: Choices, shape: Shape | None, gpus: list[Gpu], companions: list[str]) -> Layout:
    machine, settings = facts.machine, facts.settings
    kv_type = choosing.kv_type(TEMPLATE, choices, "", "") if settings["memory.kv_type"] else None
    fixed = facts.intent.fixed
    if shape and facts.model.embeds:
        choices.choose("model.context", min(2048, shape.trained_context), "one input, which is read in one batch")
        settings = choices.settings
    if typed := fixed.get("--cache-type-k") or fixed.get("--cache-type-v"):
        kv_type = typed  # the other half follows, since CUDA has attention kernels only for equal pairs
    elif not kv_type and fixed.get("--flash-attn") == "off":
        kv_type = choosing.kv_type(TEMPLATE, choices, "f16", "a quantised cache needs flash attention")
    if settings.asked("memory.cpu_layers") and settings["memory.cpu_layers"]:
        facts.gates().require("cpu-experts")
    if shape is None:
        context = choices.choose("model.context", 4096, "a safe size: the model is not at hand")
        layers = settings["memory.gpu_layers"]
        return Layout(
            context,
            kv_type or "f16",
            kv_type or "f16",
            ALL_LAYERS if layers is None else layers,
            settings["memory.cpu_layers"] or 0,
        )
    require_context(settings, shape.trained_context)
    features = facts.gates().features
    ours = Flags.parse(["--parallel", "1", *companions, *(["--flash-attn"] if gpus else [])], TEMPLATE)
    given = flags_in_force(facts.build, ours.overlaid(fixed))
    base = formula.layout_of(given, shape, [], features)
    settings = Settings(
        {**settings.table, **{key: Setting(value, HAND_EDIT, "") for key, value in _stated(fixed, base).items()}}
    )
    likely = replace(base, context=settings["model.context"] or placement.GPU_CONTEXTS[0], gpu_layers=len(gpus))
    taken, *vram_limits = memory_limits(facts, gpus, given, likely)
    smaller = machine.model_copy(update={"ram_gib": max(0.001, machine.usable_ram_gib - taken / GIB)})
    layout = placement.choose(smaller, settings, shape, base, vram_limits, kv_type, "cpu-experts" in features)
    if gpus:
        layout = offload.with_micro_batch(facts, choices, settings, shape, layout, vram_limits)
        layout = offload.with_expert_cache(facts, choices, settings, shape, layout, gpus, vram_limits)
    if layout.context == shape.trained_context:
        limit = "the model's trained length"
    elif settings["model.use"] == "coding":
        limit = "the most that fits of what coding agents need"
    elif not gpus:
        limit = "prefill is slow on a CPU"
    elif layout.context == placement.GPU_CONTEXTS[0]:
        limit = "enough for most uses, and a longer one slows the engine"
    else:
        limit = "a longer one would crowd the weights off the GPU"
    choices.choose("model.context", layout.context, limit)
    choices.choose(
        "memory.kv_type",
        layout.k_type,
        "full precision fits" if layout.k_type == "f16" else "half the size of f16, which did not fit",
    )
    if gpus:
        fits = f"what fits in {size(max(0, sum(vram_limits)))} of VRAM, after a reserve"
        choices.choose("memory.gpu_layers", min(layout.gpu_layers, len(shape.layers) + 1), fits)
        if shape.has_experts:
            why = "the GPU caches the most used experts" if layout.expert_cache else f"the experts beyond {fits}"
            choices.choose("memory.cpu_layers", layout.cpu_experts, why)
    return layout


def _stated(fixed: Flags, layout: Layout) -> Values:
    """The settings that the user's own flags decide."""
    stated = {}
    if "--ctx-size" in fixed:
        stated["model.context"] = layout.context
    if fixed.get("--n-gpu-layers").isdecimal():
        stated["memory.gpu_layers"] = fixed.count("--n-gpu-layers", 0)
    if "--cpu-moe" in fixed or "--n-cpu-moe" in fixed:
        stated["memory.cpu_layers"] = layout.cpu_experts
    return stated


def _gpu_flags(facts: Facts, choices: Choices, shape: Shape | None, layout: Layout) -> list[str]:
    settings = facts.settings
    args = ["--n-gpu-layers", str(layout.gpu_layers)]
    if layout.cpu_experts:
        args += ["--n-cpu-moe", str(layout.cpu_experts)]
    if "--moe-cache-mib" in choices.settings.table:
        args += ["--moe-cache-mib", str(layout.expert_cache // MIB)]
    if len(layout.split) > 1:
        args += ["--tensor-split", ",".join(f"{share:g}" for share in layout.split)]
    moved = shape and (layout.gpu_layers <= len(shape.layers) or any(layer.on_host for layer in shape.layers))
    split = layout.gpu_layers and (layout.cpu_experts or moved)
    if shape and split and facts.build.backend == "cuda":
        host, most = (
            formula.buffers(shape, layout)[0],
            ceiling(facts.machine, "alloc", settings["memory.pin_limit_gib"]),
        )
        fits = host.model + host.compute <= placement.PINNED_SHARE * most.bytes
        why = (
            f"the {size(host.model)} of weights in RAM are {'within' if fits else 'too near or above'} the pin "
            f"ceiling of {most}"
        )
        choices.choose("memory.pin_experts", "on" if fits else "off", why)
    if choices.settings["memory.pin_experts"] == "on":
        args.append("--no-mmap")
    return args
