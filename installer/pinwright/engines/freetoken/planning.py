"""From a request to `ft serve` flags, and from flags to what they will take."""

import math
import re

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines.common_choices import asked_gpus, capability, no_gpu, require_context, select_gpus
from pinwright.engines.datatypes import Footprint, GpuUse, Offer, Pin, Recommendation
from pinwright.engines.freetoken.build import FreeTokenBuild
from pinwright.engines.freetoken.catalogue import ENTRIES, TEMPLATE
from pinwright.engines.freetoken.shape import Checkpoint, Shape
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Facts
from pinwright.errors import Finding, Unmet
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Choices, Settings
from pinwright.system.units import GIB, size

BUDGET_VARIABLE = "FREETOKEN_PIN_BUDGET_GB"
BASE_RAM = 3 * GIB
MEMORY_RATIO = 0.9
HELD_BY_OTHERS = GIB  # the desktop and the CUDA context, before the engine measures what is free
PIN_SHARE = 0.95  # of the ceiling; the engine's small buffers are pinned after the banks
WSL_DEFAULT_SHARE = 0.4
CONTEXTS = (131072, 65536, 32768, 16384, 8192)


def gpu_for(machine: Machine, settings: Settings) -> Gpu:
    """Chooses the GPU, and refuses a machine that FreeToken cannot run on."""
    if machine.platform != "linux-x86_64":
        remedy = "On Windows, use WSL 2, FreeToken's own desktop app, or --engine llama.cpp."
        raise Unmet(
            "unsupported_os",
            f"FreeToken's releases run on x86-64 Linux and WSL 2 only, not on {machine.os} ({machine.arch}).",
            remedy,
        )
    usable = [
        gpu for gpu in machine.nvidia if gpu.visible and gpu.vram_gib and capability(gpu) >= 8 and machine.wsl != 1
    ]
    if not usable:
        raise no_gpu(machine, "FreeToken", "an NVIDIA GPU of compute capability 8.0 (RTX 30) or more")
    if machine.driver_major and machine.driver_major < 580:
        raise Unmet(
            "driver_too_old",
            f"FreeToken needs NVIDIA driver 580 or newer for CUDA 13, and this is {machine.driver}.",
            "Update the driver; under WSL, the one in Windows.",
        )
    return (asked_gpus(settings, usable) or [max(usable, key=_free_vram)])[0]


def shape_of(checkpoint: Checkpoint | None, gates: Gates, flags: Flags) -> Shape | None:
    """The model's shape with this build and these kernels. A build of unknown version counts as the newest."""
    if not checkpoint:
        return None
    kernels = flags.get("--quant-backend") + flags.get("--nvfp4-backend")
    packed = any(name in kernels for name in ("marlin", "b12x", "flashinfer"))
    return checkpoint.shape(gates.features if gates.build.version else TEMPLATE.features, packed)


def least_vram(shape: Shape, context: int, requests: int = 4, slots: int = 0) -> int:
    """The weights, the state pool, the KV cache and the fewest expert slots that the engine will run with."""
    states = (4 * requests + max(4, 2 * requests) + 1) * shape.state_per_slot
    experts = (slots or 2 * shape.experts) * shape.per_expert
    return shape.weights + states + context * shape.kv_per_token + experts


def propose(facts: Facts) -> tuple[Config, Choices]:
    """Chooses the config for a request, and records why."""
    machine = facts.machine
    settings = facts.settings
    model = facts.model
    gates = facts.gates()
    choices = Choices(settings)
    gpu = gpu_for(machine, settings)
    choices.choose("engine.gpus", [gpu.index], "the GPU with the most memory")
    shape = shape_of(model.shape, gates, facts.intent.fixed)
    free = _free_vram(gpu)
    limit = settings["memory.vram_limit_gib"]
    ratio = MEMORY_RATIO
    if limit is not None:
        ratio = min(ratio, max(0.001, math.floor(1000 * limit * GIB / max(1, free)) / 1000))
    context = _context(choices, shape, int(ratio * free))
    if shape and ratio < MEMORY_RATIO and (least := least_vram(shape, context)) > ratio * free:
        raise Unmet(
            "vram_exhausted", f"memory.vram_limit_gib: this model and context need {size(least)}, not {limit:g} GiB."
        )
    args = ["--model-path", str(model.path), "--host", settings["server.host"], "--port", str(settings["server.port"])]
    if model.download or not model.ready:  # the folder is named after a commit
        args += ["--served-model-name", model.id.rpartition("/")[2]]
    # The limit alone gives no context: experts take all the VRAM that is not reserved.
    args += ["--max-seq-len-override", str(context), "--kv-reserve-tokens", str(context)]
    if ratio != MEMORY_RATIO:
        args += ["--memory-ratio", f"{ratio:g}"]
    env = select_gpus([gpu]) if machine.has_gpu_choice else {}
    if isinstance(facts.build, FreeTokenBuild):
        env |= facts.build.env
    if shape and shape.experts:
        unpinned, budget = _pin_budget(machine, gates, choices, shape)
        args += ["--moe-backend", "offload", *unpinned]
        env |= budget
    if settings["server.api_key"]:
        gates.require("api-key")
        env[TEMPLATE.key_variable] = settings["server.api_key"]
    return {"exe": facts.build.exe, "args": args, "env": env}, choices


def _context(choices: Choices, shape: Shape | None, budget: int) -> int:
    if shape is None:
        return choices.choose("model.context", CONTEXTS[-1], "the engine's default: the model is not at hand")
    spare = budget - least_vram(shape, 0)
    fitting = next((n for n in CONTEXTS if n * shape.kv_per_token <= spare / 4), CONTEXTS[-1])
    context = choices.choose(
        "model.context", min(fitting, shape.trained_context), "the longest that leaves most of the VRAM to experts"
    )
    require_context(choices.settings, shape.trained_context)
    return context


def _pin_budget(machine: Machine, gates: Gates, choices: Choices, shape: Shape) -> tuple[list[str], dict[str, str]]:
    """The flags and variables that leave the layers which cannot be pinned to the CPU."""
    settings = choices.settings
    given = settings["memory.cpu_layers"]
    most = ceiling(machine, "register", settings["memory.pin_limit_gib"])
    budget = int(most.bytes * PIN_SHARE)
    per_layer = shape.bank_bytes // shape.layers
    over = shape.bank_bytes > budget and (most.measured or machine.wddm)
    banks = f"{size(shape.bank_bytes)} of expert banks"
    if not gates.has("cpu-layers"):
        if given and settings.asked("memory.cpu_layers"):
            gates.require("cpu-layers")
        if over:
            message = f"This version pins all {banks}, and the pin ceiling is {most}: {gates.why('cpu-layers')}."
            choices.warn("gate_closed", message, gates.remedy("cpu-layers"))
        return [], {}
    if given and given > shape.layers:
        raise Unmet("bad_value", f"memory.cpu_layers: this model has only {shape.layers} layers with experts.")
    unpinned = shape.layers - budget // per_layer if over else 0
    choices.choose(
        "memory.cpu_layers", unpinned, f"{banks} are {'above' if over else 'within'} the pin ceiling of {most}"
    )
    flags = ["--moe-cpu-layers", str(given or "auto")] if given or (over and given is None) else []
    # Under WSL the engine would otherwise guess 40% of the guest's RAM, and refuse banks that fit.
    stated = max(1 / GIB, (budget if flags else max(budget, shape.bank_bytes * 1.02)) / GIB)
    return flags, {BUDGET_VARIABLE: f"{stated:.6g}"} if flags or machine.wsl else {}


def _engine_budget(machine: Machine, env: dict[str, str]) -> float | None:
    """The pin budget in bytes that the engine will go by from 0.1.3."""
    stated = env.get(BUDGET_VARIABLE, "")
    if re.fullmatch(r"\d+\.?\d*(e-\d+)?", stated):
        return float(stated) * GIB
    return WSL_DEFAULT_SHARE * machine.ram_gib * GIB if machine.wsl else None


def _unpinned_layers(shape: Shape, flags: Flags, budget: float) -> int:
    """The layers whose experts the engine leaves to the CPU, under a pin budget."""
    strategy = flags.get("--moe-strategy") or flags.get("--moe-backend")
    spec = flags.get("--moe-cpu-layers")
    if strategy == "cpu" and shape.bank_bytes > budget:
        return shape.layers
    try:
        if spec == "auto":
            return max(0, math.ceil(shape.layers * (1 - budget / shape.bank_bytes)))
        if "," in spec:
            return len(set(spec.split(",")) - {""})
        return round(float(spec) * shape.layers) if "." in spec else int(spec)
    except (ValueError, OverflowError):
        return 0  # there is no such flag, or the config check names its bad value


def estimate(facts: Facts, config: Config) -> Footprint:
    """Works out the memory that a config will take."""
    flags = flags_of(config, TEMPLATE)
    gates = facts.gates()
    context = flags.count("--num-tokens", flags.count("--kv-reserve-tokens", 8192))
    shape = shape_of(facts.model.shape, gates, flags)
    if not shape:
        return Footprint(context, unsized=f"the model {facts.model.id} is not at hand")
    fused = "fused" in (flags.get("--moe-strategy"), flags.get("--moe-backend"))
    pinned = 0 if fused or not shape.experts else shape.layers
    budget = _engine_budget(facts.machine, facts.environ | config.get("env", {}))
    findings = []
    if pinned and budget is not None and gates.has("cpu-layers"):  # with no budget, even the CPU's layers are pinned
        pinned = max(0, pinned - _unpinned_layers(shape, flags, budget))
        if pinned and shape.bank_bytes > budget and "--moe-cpu-layers" not in flags:
            banks = size(shape.bank_bytes)
            message = f"The engine will stop: its pin budget is {size(budget)}, and the banks are {banks}."
            remedy = f"Add --moe-cpu-layers auto, or raise {BUDGET_VARIABLE}."
            findings.append(Finding("pin_budget_exceeded", "error", message, remedy))
    slots = shape.layers * shape.experts if fused else flags.count("--moe-cache-size", 0)
    least = least_vram(shape, context, flags.count("--max-running-requests", 4), slots)
    ratio = min(1, max(0.001, flags.number("--memory-ratio", MEMORY_RATIO)))
    usable = [gpu for gpu in facts.machine.nvidia if gpu.vram_gib]
    gpus = [gpu for gpu in usable if gpu.index in (facts.settings["engine.gpus"] or ())] or usable
    return Footprint(
        min(context, flags.count("--max-seq-len-override", shape.trained_context)),
        kv=context * shape.kv_per_token,
        ram=BASE_RAM + (0 if fused else shape.bank_bytes),
        gpus=[GpuUse(gpu, max(least, int(ratio * _free_vram(gpu))), int(least / ratio)) for gpu in gpus[:1]],
        pins=[
            Pin("experts", pinned, shape.experts * term, ["register"], required=True) for term in shape.banks if pinned
        ],
        expected={"kv_per_token": shape.kv_per_token, "moe_per_expert": 0 if fused else shape.per_expert},
        findings=findings,
    )


def _free_vram(gpu: Gpu) -> int:
    return int((gpu.vram_gib or 0) * GIB) - HELD_BY_OTHERS


def offers() -> list[Offer]:
    return [Offer(entry.id, entry.size, entry.shape().bank_bytes) for entry in ENTRIES]


def recommend(machine: Machine, settings: Settings) -> Recommendation:
    vram = max((gpu.vram_gib or 0 for gpu in machine.nvidia), default=0) * GIB
    for entry in reversed(ENTRIES):
        shape = entry.shape()
        if shape.bank_bytes <= PIN_SHARE * ceiling(machine, "register").bytes and least_vram(shape, 8192) <= 0.6 * vram:
            return Recommendation(entry.id, "the most capable model whose experts can all be pinned")
    return Recommendation(ENTRIES[0].id, "the smallest model")
