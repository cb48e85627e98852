"""From a request to `ft serve` flags, and from flags to what they will take."""

import math
import re

from pinwright.config.flags import Config, Flags, flags_of
from pinwright.engines.choosing import asked_gpus, capability, no_gpu, require_context, select_gpus
from pinwright.engines.freetoken.catalogue import ENTRIES, TEMPLATE
from pinwright.engines.freetoken.shape import Checkpoint, Shape
from pinwright.engines.interface import Facts
from pinwright.engines.values import Footprint, GpuUse, Offer, Pin, Recommendation
from pinwright.errors import Finding, Unmet
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Gpu, Machine
from pinwright.request.settings import Choices, Settings
from pinwright.units import GIB, size

BUDGET_VARIABLE = "FREETOKEN_PIN_BUDGET_GB"
BASE_RAM = 3 * GIB
MEMORY_RATIO = 0.9
HELD_BY_OTHERS = GIB  # the desktop and the CUDA context, before the engine measures what is free
PIN_SHARE = 0.95  # of the ceiling; the engine's small buffers are pinned after the banks
WSL_DEFAULT_SHARE = 0.4
CONTEXTS = (131072, 65536, 32768, 16384, 8192)


def gpu_for(machine: Machine, settings: Settings) -> Gpu:
    if machine.os != "linux" or machine.arch not in ("x86_64", "amd64"):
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
    return (asked_gpus(settings, usable) or [max(usable, key=lambda gpu: gpu.vram_gib or 0)])[0]


def shape_of(facts: Facts, flags: Flags) -> Shape | None:
    features = {name for name in TEMPLATE.features if facts.gates().has(name) or not facts.build.version}
    kernel = flags.get("--quant-backend") + flags.get("--nvfp4-backend")
    packed = any(name in kernel for name in ("marlin", "b12x", "flashinfer"))
    shape: Shape | None = facts.model.shape and facts.model.shape.shape(features, packed)
    return shape


def least_vram(shape: Shape, context: int, requests: int = 4, slots: int | None = None) -> int:
    """The weights, the state pool, the KV cache and the fewest expert slots that the engine will run with."""
    states = (4 * requests + max(4, 2 * requests) + 1) * shape.state_per_slot
    return (
        shape.weights
        + states
        + context * shape.kv_per_token
        + (2 * shape.experts if slots is None else slots) * shape.per_expert
    )


def propose(facts: Facts) -> tuple[Config, Choices]:
    machine, settings, choices = facts.machine, facts.settings, Choices(facts.settings)
    gpu = gpu_for(machine, settings)
    choices.choose("engine.gpus", [gpu.index], "the GPU with the most memory")
    shape = shape_of(facts, facts.intent.fixed)
    free = int((gpu.vram_gib or 0) * GIB) - HELD_BY_OTHERS
    limit = settings["memory.vram_limit_gib"]
    ratio = (
        MEMORY_RATIO
        if limit is None
        else min(MEMORY_RATIO, max(0.001, math.floor(1000 * limit * GIB / max(1, free)) / 1000))
    )
    context = _context(choices, shape, int(ratio * free))
    if shape and ratio < MEMORY_RATIO and (least := least_vram(shape, context)) > ratio * free:
        raise Unmet(
            "vram_exhausted", f"memory.vram_limit_gib: this model and context need {size(least)}, not {limit:g} GiB."
        )
    args = [
        "--model-path",
        str(facts.model.path),
        "--host",
        settings["server.host"],
        "--port",
        str(settings["server.port"]),
    ]
    if facts.model.download or not facts.model.ready:  # the folder is named after a commit
        args += ["--served-model-name", facts.model.id.rpartition("/")[2]]
    # The limit alone gives no context: experts take all the VRAM that is not reserved.
    args += ["--max-seq-len-override", str(context), "--kv-reserve-tokens", str(context)]
    if ratio != MEMORY_RATIO:
        args += ["--memory-ratio", f"{ratio:g}"]
    env = select_gpus([gpu]) if machine.has_gpu_choice else {}
    if shape and shape.experts:
        unpinned, budget = _pin_budget(facts, choices, shape)
        args += ["--moe-backend", "offload", *unpinned]
        env |= budget
    if settings["server.api_key"]:
        facts.gates().require("api-key")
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


def _pin_budget(facts: Facts, choices: Choices, shape: Shape) -> tuple[list[str], dict[str, str]]:
    settings, machine = facts.settings, facts.machine
    most = ceiling(machine, "register", settings["memory.pin_limit_gib"])
    budget, per_layer = int(most.bytes * PIN_SHARE), shape.bank_bytes // shape.layers
    over = shape.bank_bytes > budget and (most.measured or machine.wddm)
    banks = f"{size(shape.bank_bytes)} of expert banks"
    if not facts.gates().has("cpu-layers"):
        if settings["memory.cpu_layers"] and settings.asked("memory.cpu_layers"):
            facts.gates().require("cpu-layers")
        if over:
            message = (
                f"This version pins all {banks}, and the pin ceiling is {most}: {facts.gates().why('cpu-layers')}."
            )
            choices.warn("gate_closed", message, facts.gates().remedy("cpu-layers"))
        return [], {}
    given = settings["memory.cpu_layers"]
    if given is not None and given > shape.layers:
        raise Unmet("bad_value", f"memory.cpu_layers: this model has only {shape.layers} layers with experts.")
    unpinned = shape.layers - budget // per_layer if over else 0
    choices.choose(
        "memory.cpu_layers", unpinned, f"{banks} are {'above' if over else 'within'} the pin ceiling of {most}"
    )
    flags = ["--moe-cpu-layers", str(given or "auto")] if given or (over and given is None) else []
    # Under WSL the engine would otherwise guess 40% of the guest's RAM, and refuse banks that fit.
    stated = max(1 / GIB, (budget if flags else max(budget, shape.bank_bytes * 1.02)) / GIB)
    return flags, {BUDGET_VARIABLE: f"{stated:.6g}"} if flags or machine.wsl else {}


def engine_budget(machine: Machine, env: dict[str, str]) -> float | None:
    """In bytes, the pin budget that the engine will go by from 0.1.3."""
    if re.fullmatch(r"\d+\.?\d*(e-\d+)?", env.get(BUDGET_VARIABLE, "")):
        return float(env[BUDGET_VARIABLE]) * GIB
    return WSL_DEFAULT_SHARE * machine.ram_gib * GIB if machine.wsl else None


def pinned_layers(shape: Shape, flags: Flags, budget: float | None) -> int:
    strategy, spec = flags.get("--moe-strategy") or flags.get("--moe-backend"), flags.get("--moe-cpu-layers")
    if strategy == "fused":
        return 0
    try:
        if budget is None:
            return shape.layers  # with no budget even the layers that the CPU decodes are pinned
        if strategy == "cpu" and shape.bank_bytes > budget:
            return 0
        if spec == "auto":
            return shape.layers - max(0, math.ceil(shape.layers * (1 - budget / shape.bank_bytes)))
        if "," in spec:
            on_cpu = len(set(filter(None, spec.split(","))))
        else:
            on_cpu = round(float(spec) * shape.layers) if "." in spec else int(spec or 0)
    except (ValueError, OverflowError):
        return shape.layers  # the config check names the bad value
    return max(0, shape.layers - on_cpu)


def estimate(facts: Facts, config: Config) -> Footprint:
    flags, machine = flags_of(config, TEMPLATE), facts.machine
    context = flags.count("--num-tokens", flags.count("--kv-reserve-tokens", 8192))
    findings = []
    shape = shape_of(facts, flags)
    if shape is None:
        return Footprint(context, unsized=f"the model {facts.model.id} is not at hand")
    fused = "fused" in (flags.get("--moe-strategy"), flags.get("--moe-backend"))
    budget = engine_budget(machine, facts.environ | config.get("env", {})) if facts.gates().has("cpu-layers") else None
    layers = pinned_layers(shape, flags, budget) if shape.experts else 0
    if layers and budget is not None and shape.bank_bytes > budget and "--moe-cpu-layers" not in flags:
        message = f"The engine will stop: its pin budget is {size(budget)}, and the banks are {size(shape.bank_bytes)}."
        findings.append(
            Finding("pin_budget_exceeded", "error", message, f"Add --moe-cpu-layers auto, or raise {BUDGET_VARIABLE}.")
        )
    slots = shape.layers * shape.experts if fused else flags.count("--moe-cache-size", 0) or None
    least = least_vram(shape, context, flags.count("--max-running-requests", 4), slots)
    ratio = min(1, max(0.001, flags.number("--memory-ratio", MEMORY_RATIO)))
    usable = [gpu for gpu in machine.nvidia if gpu.vram_gib]
    gpus = [gpu for gpu in usable if gpu.index in (facts.settings["engine.gpus"] or ())][:1] or usable[:1]
    return Footprint(
        context=min(context, flags.count("--max-seq-len-override", shape.trained_context)),
        kv=context * shape.kv_per_token,
        ram=BASE_RAM + (0 if fused else shape.bank_bytes),
        gpus=[
            GpuUse(gpu, max(least, int(ratio * ((gpu.vram_gib or 0) * GIB - HELD_BY_OTHERS))), int(least / ratio))
            for gpu in gpus
        ],
        pins=[
            Pin("experts", layers, shape.experts * term, ["register"], required=True) for term in shape.banks if layers
        ],
        expected={"kv_per_token": shape.kv_per_token, "moe_per_expert": 0 if fused else shape.per_expert},
        findings=findings,
    )


def offers() -> list[Offer]:
    checkpoints = [Checkpoint(entry.id, entry.config) for entry in ENTRIES]
    return [Offer(each.name, each.size, each.shape(set()).bank_bytes) for each in checkpoints]


def recommend(machine: Machine, settings: Settings) -> Recommendation:
    vram = max((gpu.vram_gib or 0 for gpu in machine.nvidia), default=0) * GIB
    for entry in reversed(ENTRIES):
        shape = Checkpoint(entry.id, entry.config).shape(set())
        if shape.bank_bytes <= PIN_SHARE * ceiling(machine, "register").bytes and least_vram(shape, 8192) <= 0.6 * vram:
            return Recommendation(entry.id, "the most capable model whose experts can all be pinned")
    return Recommendation(ENTRIES[0].id, "the smallest model")
