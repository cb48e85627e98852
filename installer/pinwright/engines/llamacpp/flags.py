"""From a request to llama-server's flags."""

from dataclasses import replace
from itertools import compress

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
from pinwright.request.settings import Choices, Settings
from pinwright.system.units import MIB, size

CHECKPOINTS = 8
MOST_CHECKPOINTS = 32
REUSED_CHUNK = 256  # tokens
CACHE_STEP = 256 * MIB
FIRST_LAZY_MODE = "11669"


def propose(facts: Facts) -> tuple[Config, Choices]:
    """Returns a config for the request, and the reason for each value.

    Flags are written in their oldest spelling. The template's migrations then spell them for the build.
    """
    machine = facts.machine
    settings = facts.settings
    backend = facts.build.backend
    choices = Choices(settings)
    gpus = gpus_of(facts)
    if backend != "cpu" and not gpus:
        raise no_gpu(machine, f"llama.cpp's {backend} backend", "a GPU")
    if settings.asked("memory.cpu_layers") and settings["memory.cpu_layers"]:
        facts.gates().require("cpu-experts")

    choice = _searched(facts, choices) if facts.model.shape else None
    shape = choice.quant.shape if choice else None
    layout = choice.layout if choice else _unsized_layout(facts, choices)
    if choice:
        gpus = choice.devices.gpus
        choices.findings.extend(doubts.about_choice(facts, choice))
    if gpus and backend != "metal":
        # A GPU that gets no layer is left out, so that it is not even given a context.
        if any(layout.split) and not settings["engine.gpus"]:
            gpus = list(compress(gpus, layout.split))
            layout = replace(layout, split=tuple(share for share in layout.split if share))
        choices.choose("engine.gpus", [gpu.index for gpu in gpus], "where this model scores best, in filling order")
    choices.findings.extend(doubts.about_devices(facts, gpus, layout))

    args = ["--model", str(facts.model.path), "--host", settings["server.host"], "--port", str(settings["server.port"])]
    args += _layout_flags(facts, choices, layout, bool(gpus))
    if gpus:
        args += _gpu_flags(facts, choices, shape, layout, gpus)
    args += device_flags(backend, gpus) + situation.projector_flags(facts) + speculative.flags(facts, choices, choice)
    if shape and not gpus:
        args += attention.cpu_flags(facts, choices, shape, layout)
    args += _use_flags(facts, layout)
    if shape and facts.build.version:
        args += ["--fit", "off", *_prompt_cache_flags(facts, shape, layout, gpus)]
    env = select_gpus(gpus) if gpus and backend == "cuda" and machine.has_gpu_choice else {}
    if settings["server.api_key"]:
        # Not a flag, which every user of the machine could read.
        env[TEMPLATE.key_variable] = settings["server.api_key"]
    return {"exe": facts.build.exe, "args": args, "env": env}, choices


def _layout_flags(facts: Facts, choices: Choices, layout: Layout, has_gpus: bool) -> list[str]:
    """Returns the flags for the context, the threads, the batches and the KV cache."""
    args = ["--ctx-size", str(layout.context), "--parallel", str(layout.slots)]
    if threads := facts.machine.cpu.fast_cores:
        why = "one for each performance core that may be used; more than that can collapse decoding"
        args += ["--threads", str(choices.choose_flag("--threads", threads, why))]
    if "--ubatch-size" in choices.settings.table:
        args += ["--ubatch-size", str(layout.ubatch)]
        if layout.ubatch > formula.DEFAULT_BATCH:
            args += ["--batch-size", str(choices.choose_flag("--batch-size", layout.ubatch, "it caps the micro-batch"))]
    if layout.k_type != "f16":
        args += ["--cache-type-k", layout.k_type, "--cache-type-v", layout.v_type]
    is_flash_off_by_default = facts.build.version and not facts.gates().has("flash-by-default")
    if search.is_quantised(layout.v_type) or (has_gpus and is_flash_off_by_default):
        args.append("--flash-attn")  # a quantised V cache without it crashes the engine
    return args


def _use_flags(facts: Facts, layout: Layout) -> list[str]:
    """Returns the flags for embedding, or else those for sampling and the chat template."""
    if facts.model.embeds:  # an input must fit one micro-batch
        return ["--embedding", "--batch-size", str(layout.context), "--ubatch-size", str(layout.context)]
    sampling = CATALOGUE.sampling_flags(facts.model.id, facts.settings["model.use"])
    template = facts.settings["model.chat_template"]
    template_flags = ["--chat-template-file", str(facts.machine.path(template))] if template else []
    return [*sampling, *facts.model.flags, *template_flags]


def _prompt_cache_flags(facts: Facts, shape: Shape, layout: Layout, gpus: list[Gpu]) -> list[str]:
    """Sizes the prompt cache from the spare RAM. A conversation that a side request displaces survives only there."""
    machine = facts.machine
    host, on_gpus = formula.buffers(shape, layout)
    has_missed = facts.intent.measured.cache_missed
    count = MOST_CHECKPOINTS if has_missed else CHECKPOINTS
    checkpoints = count * formula.checkpoint_bytes(shape, layout)
    spare = machine.usable_ram - ram_reserve(machine) - host.total - checkpoints * layout.slots
    if len(gpus) == len(on_gpus):
        spare -= shared_with_ram(machine, gpus, on_gpus)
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
    """Returns a layout from the settings alone, for a model whose header cannot be read."""
    settings = facts.settings
    kv_type = situation.kv_type(facts) or "f16"
    context = choices.choose("model.context", 4096, "a safe size: the model is not at hand")
    slots = settings["server.slots"] or 1
    return Layout(
        context=context * slots,
        k_type=kv_type,
        v_type=kv_type,
        gpu_layers=ALL_LAYERS if settings["memory.gpu_layers"] is None else settings["memory.gpu_layers"],
        cpu_experts=settings["memory.cpu_layers"] or 0,
        slots=slots,
    )


def _searched(facts: Facts, choices: Choices) -> search.Choice:
    """Finds the best layout for the model's own file, and records the reason for each of its values."""
    require_context(facts.settings, facts.model.shape.trained_context)
    given = situation.of(facts)
    own = situation.own_quant(facts)
    searcher = search.Search(given, own.shape)
    choice: search.Choice | None = facts.model.choice
    # A quant's sizes are only scaled from another's until its own header has been read.
    is_same_file = choice and choice.quant.shape.layers == own.shape.layers
    if not (choice and is_same_file) or (choice.layout.mtp_depth and own.mtp_bytes is None):
        choice = searcher.best([own])
    if choice.layout.ubatch == situation.GEMMA_4_IMAGE_BATCH and "--ubatch-size" not in facts.intent.fixed:
        choices.choose_flag("--ubatch-size", choice.layout.ubatch, "a smaller one would cut this model's images short")
    if choice.devices.gpus:
        for improved in (offload.with_micro_batch, offload.with_expert_cache):
            layout = improved(facts, choices, given.settings, choice)
            choice = searcher.scored(choice.devices, choice.quant, layout, choice.vram_limits)
        _record_offload(choices, given.settings, choice)
    layout = choice.layout
    choices.choose("model.context", layout.request_context, _why_this_context(facts, given, choice))
    why = "full precision fits" if layout.k_type == "f16" else "a larger KV cache would not fit beside the rest"
    choices.choose("memory.kv_type", layout.k_type, why)
    if layout.slots > 1:
        choices.choose("server.slots", layout.slots, "an agent's side requests need not wait, and the VRAM is there")
    return choice


def _record_offload(choices: Choices, settings: Settings, choice: search.Choice) -> None:
    """Records how many layers go to the GPU and how many layers' experts stay in RAM, each with its reason."""
    layout = choice.layout
    shape = choice.quant.shape
    why_layers = f"what fits in {size(max(0, sum(choice.vram_limits)))} of VRAM, after a reserve"
    why_experts = f"the experts beyond {why_layers}"
    if layout.expert_cache:
        why_experts = "the GPU caches the most used experts"
    elif offload.is_vram_left_unused(choice, settings):
        why_layers = why_experts = "this GPU is slower than the CPU at decode, so it is not filled"
    choices.choose("memory.gpu_layers", min(layout.gpu_layers, len(shape.layers) + 1), why_layers)
    if shape.has_experts:
        choices.choose("memory.cpu_layers", layout.cpu_experts, why_experts)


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
    """Returns the flags that say what goes on which GPU, and what stays in RAM."""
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
    if shape and facts.build.backend == "cuda":
        _choose_pinning(facts, choices, shape, layout)
    if choices.settings["memory.pin_experts"] == "on":
        args.append("--no-mmap")
    return args


def _choose_pinning(facts: Facts, choices: Choices, shape: Shape, layout: Layout) -> None:
    """Pins the weights that a split model keeps in RAM, if they are well within the pin ceiling."""
    if not placement.is_partly_in_ram(shape, layout):
        return
    host = formula.buffers(shape, layout)[0]
    most = ceiling(facts.machine, "alloc", facts.settings["memory.pin_limit_gib"])
    fits = host.model + host.compute <= placement.PINNED_SHARE * most.bytes
    relation = "within" if fits else "too near or above"
    why = f"the {size(host.model)} of weights in RAM are {relation} the pin ceiling of {most}"
    choices.choose("memory.pin_experts", "on" if fits else "off", why)
