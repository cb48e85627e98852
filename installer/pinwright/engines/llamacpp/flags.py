"""From a request to llama-server's flags."""

from dataclasses import replace

from pinwright.config.flags import Config
from pinwright.engines.common_choices import no_gpu, require_context, select_gpus
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import attention, doubts, offload, placement, search, situation, speculative
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.llamacpp.memory import formula
from pinwright.engines.llamacpp.memory.footprint import LARGEST_PROMPT_CACHE
from pinwright.engines.llamacpp.memory.formula import ALL_LAYERS, Layout
from pinwright.engines.llamacpp.memory.gpus import device_flags, gpus_of, shared_with_ram
from pinwright.engines.llamacpp.shape import Shape
from pinwright.machine.ceilings import ceiling, ram_reserve
from pinwright.machine.facts import Gpu
from pinwright.request.settings import Choices
from pinwright.system.units import MIB, size

CHECKPOINTS, MOST_CHECKPOINTS = 8, 32
REUSED_CHUNK = 256  # tokens
CACHE_STEP = 256 * MIB
FIRST_LAZY_MODE = "11669"


def propose(facts: Facts) -> tuple[Config, Choices]:
    """Flags are written in their oldest spelling. The template's migrations then spell them for the build."""
    machine, settings, backend = facts.machine, facts.settings, facts.build.backend
    choices, gpus = Choices(settings), gpus_of(facts)
    if backend != "cpu" and not gpus:
        raise no_gpu(machine, f"llama.cpp's {backend} backend", "a GPU")
    args = ["--model", str(facts.model.path), "--host", settings["server.host"], "--port", str(settings["server.port"])]
    if settings.asked("memory.cpu_layers") and settings["memory.cpu_layers"]:
        facts.gates().require("cpu-experts")
    choice = _searched(facts, choices) if facts.model.shape else None
    shape, layout = (choice.quant.shape, choice.layout) if choice else (None, _unsized_layout(facts, choices))
    if choice:
        gpus = choice.devices.gpus
        choices.findings.extend(doubts.about_choice(facts, choice))
    if gpus and backend != "metal":
        # A GPU that gets no layer is left out, so that it is not even given a context.
        used = [(gpu, share) for gpu, share in zip(gpus, layout.split, strict=False) if share]
        if used and not settings["engine.gpus"]:
            gpus, layout = [gpu for gpu, _ in used], replace(layout, split=tuple(share for _, share in used))
        choices.choose(
            "engine.gpus",
            [gpu.index for gpu in gpus],
            "where this model scores best, in filling order",
        )
    choices.findings.extend(doubts.about_devices(facts, gpus, layout))
    args += ["--ctx-size", str(layout.context), "--parallel", str(layout.slots)]
    if threads := machine.cpu.fast_cores:
        why = "one for each performance core that may be used; more than that can collapse decoding"
        args += ["--threads", str(choices.choose_flag("--threads", threads, why))]
    if "--ubatch-size" in choices.settings.table:
        args += ["--ubatch-size", str(layout.ubatch)]
        if layout.ubatch > formula.DEFAULT_BATCH:
            args += ["--batch-size", str(choices.choose_flag("--batch-size", layout.ubatch, "it caps the micro-batch"))]
    if layout.k_type != "f16":
        args += ["--cache-type-k", layout.k_type, "--cache-type-v", layout.v_type]
    if "f" not in layout.v_type or (gpus and not facts.gates().has("flash-by-default") and facts.build.version):
        args += ["--flash-attn"]  # a quantised V cache without it crashes the engine
    args += _gpu_flags(facts, choices, shape, layout, gpus) if gpus else []
    args += device_flags(backend, gpus) + situation.projector_flags(facts) + speculative.flags(facts, choices, choice)
    args += attention.cpu_flags(facts, choices, shape, layout) if shape and not gpus else []
    args += _use_flags(facts, layout)
    if shape and facts.build.version:
        args += ["--fit", "off", *_prompt_cache_flags(facts, shape, layout, gpus)]
    env = select_gpus(gpus) if gpus and backend == "cuda" and machine.has_gpu_choice else {}
    if settings["server.api_key"]:
        # Not a flag, which every user of the machine could read.
        env[TEMPLATE.key_variable] = settings["server.api_key"]
    return {"exe": facts.build.exe, "args": args, "env": env}, choices


def _use_flags(facts: Facts, layout: Layout) -> list[str]:
    if facts.model.embeds:  # an input must fit one micro-batch
        return ["--embedding", "--batch-size", str(layout.context), "--ubatch-size", str(layout.context)]
    sampling = CATALOGUE.sampling_flags(facts.model.id, facts.settings["model.use"])
    template = facts.settings["model.chat_template"]
    template_flags = ["--chat-template-file", str(facts.machine.path(template))] if template else []
    return [*sampling, *facts.model.flags, *template_flags]


def _prompt_cache_flags(facts: Facts, shape: Shape, layout: Layout, gpus: list[Gpu]) -> list[str]:
    """A side request displaces the conversation, which then survives only in the prompt cache."""
    machine, (host, on_gpus) = facts.machine, formula.buffers(shape, layout)
    has_missed = facts.intent.measured.cache_missed
    count = MOST_CHECKPOINTS if has_missed else CHECKPOINTS
    checkpoints = count * formula.checkpoint_bytes(shape, layout)
    spare = machine.usable_ram - ram_reserve(machine) - host.total - checkpoints * layout.slots
    spare -= shared_with_ram(machine, gpus, on_gpus) if len(gpus) == len(on_gpus) else 0
    wanted = spare // 4
    is_coding = facts.settings["model.use"] == "coding"
    if is_coding or has_missed:  # as much as one whole conversation takes, if there is that much
        conversation = sum(formula.kv_by_layer(shape, layout)) // layout.slots + checkpoints
        wanted = max(wanted, min(spare, conversation + CACHE_STEP))
    if has_missed:  # that is worth a part of the reserve
        wanted = max(wanted, ram_reserve(machine) // 2, CACHE_STEP)
    mib = min(LARGEST_PROMPT_CACHE, max(0, wanted // CACHE_STEP * CACHE_STEP // MIB))
    if checkpoints:
        return ["--cache-ram", str(mib), "--ctx-checkpoints", str(count)]
    # This recovers text that has moved, as when an agent compacts its history. The KV cache must be able to shift.
    can_shift = is_coding and "projector" not in facts.model.sidecars
    return ["--cache-ram", str(mib), *(["--cache-reuse", str(REUSED_CHUNK)] if can_shift else [])]


def _unsized_layout(facts: Facts, choices: Choices) -> Layout:
    settings, kv_type = facts.settings, situation.kv_type(facts) or "f16"
    context, slots = (
        choices.choose("model.context", 4096, "a safe size: the model is not at hand"),
        settings["server.slots"] or 1,
    )
    layers = ALL_LAYERS if settings["memory.gpu_layers"] is None else settings["memory.gpu_layers"]
    return Layout(context * slots, kv_type, kv_type, layers, settings["memory.cpu_layers"] or 0, slots=slots)


def _searched(facts: Facts, choices: Choices) -> search.Choice:
    require_context(facts.settings, facts.model.shape.trained_context)
    given = situation.of(facts)
    own = situation.own_quant(facts)
    choice: search.Choice | None = facts.model.choice
    # A quant's sizes are only scaled from another's until its own header has been read.
    is_same_file = choice and choice.quant.shape.layers == own.shape.layers
    if not (choice and is_same_file) or (choice.layout.mtp_depth and own.mtp_bytes is None):
        choice = search.Search(given, own.shape).best([own])
    shape, layout, settings = choice.quant.shape, choice.layout, given.settings
    if layout.ubatch == situation.GEMMA_4_IMAGE_BATCH and "--ubatch-size" not in facts.intent.fixed:
        choices.choose_flag("--ubatch-size", layout.ubatch, "a smaller one would cut this model's images short")
    if gpus := choice.devices.gpus:
        limits = choice.vram_limits
        layout = offload.with_micro_batch(facts, choices, settings, shape, layout, limits)
        layout = offload.with_expert_cache(facts, choices, settings, shape, layout, gpus, limits)
        fits = f"what fits in {size(max(0, sum(limits)))} of VRAM, after a reserve"
        choices.choose("memory.gpu_layers", min(layout.gpu_layers, len(shape.layers) + 1), fits)
        if shape.has_experts:
            why = "the GPU caches the most used experts" if layout.expert_cache else f"the experts beyond {fits}"
            choices.choose("memory.cpu_layers", layout.cpu_experts, why)
    choices.choose("model.context", layout.request_context, _why_this_context(facts, given, choice))
    why = "full precision fits" if layout.k_type == "f16" else "a larger KV cache would not fit beside the rest"
    choices.choose("memory.kv_type", layout.k_type, why)
    if layout.slots > 1:
        choices.choose("server.slots", layout.slots, "an agent's side requests need not wait, and the VRAM is there")
    return choice._replace(layout=layout)


def _why_this_context(facts: Facts, given: search.Situation, choice: search.Choice) -> str:
    context = choice.layout.request_context
    longest = max(given.use.contexts)
    if facts.model.embeds:
        return "one input, which is read in one batch"
    if context == choice.quant.shape.trained_context:
        return "the model's trained length"
    if facts.settings["model.use"] == "coding":
        return "what coding agents need" if context == longest else "the most that fits of what agents need"
    if not choice.devices.gpus and context == given.use.longest_on_cpu:
        return "prefill is slow on a CPU"
    if context == longest:
        return "enough for most uses, and a longer one slows the engine"
    return "a longer one would cost more in memory and speed than it gives"


def _gpu_flags(facts: Facts, choices: Choices, shape: Shape | None, layout: Layout, gpus: list[Gpu]) -> list[str]:
    settings = facts.settings
    args = ["--n-gpu-layers", str(layout.gpu_layers)]
    if layout.cpu_experts:
        args += ["--n-cpu-moe", str(layout.cpu_experts)]
    if "--moe-cache-mib" in choices.settings.table:
        args += ["--moe-cache-mib", str(layout.expert_cache // MIB)]
    if layout.tensor_parallel:
        why = "both GPUs work on every layer at once; if that fails its check, each takes whole layers"
        args += ["--split-mode", choices.choose_flag("--split-mode", "tensor", why)]
    has_lazy_mode = TEMPLATE.reaches(facts.build.version or "0", FIRST_LAZY_MODE)
    if shape and shape.lookup_bytes > formula.LAZY_ABOVE and gpus[0].shares_ram and has_lazy_mode:
        args += ["--lazy-mode", "on"]  # on an integrated GPU the engine would otherwise load the whole table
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
