"""Flags that may make a config faster without changing what it answers."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, get_args

from pinwright.config.flags import Flags
from pinwright.config.migrate import migrate
from pinwright.engines.datatypes import Levers
from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp import devices, placement, speculative
from pinwright.engines.llamacpp.memory import footprint, formula
from pinwright.engines.llamacpp.memory.footprint import Arrangement
from pinwright.engines.llamacpp.memory.formula import Layout
from pinwright.engines.llamacpp.shape import overridden
from pinwright.errors import Finding, hint
from pinwright.request.settings import HAND_EDIT, Setting, Settings
from pinwright.system.units import MIB

MTP_DEPTHS = (2, 3, 4, 5)
CPU_SHARES = ("0.25", "0.5")  # of the cache's misses, which the CPU then computes in place of a copy
SMALLEST_CACHE = 1 / 10  # of the experts. Real routing favours some, so even a small cache may pay
MICRO_BATCHES = (4096, 2048, 1024, 512)
Way = Literal["both", "layers", "cache"]  # how a GPU holds experts


def levers(plan: Plan) -> Levers:
    if not plan.model.shape or plan.model.embeds:
        return Levers()
    return Levers(_candidates(plan), _other_backend(plan))


def _candidates(plan: Plan) -> list[list[str]]:
    """Lists the flags to try. The likeliest gains come first, since the time may not last for all."""
    arranged = footprint.arrangement(plan.facts, plan.config)
    flags, shape, layout, gpus = arranged
    found = _on_gpus(plan, arranged) if gpus and layout.gpu_layers else [["--ubatch-size", "256"]]
    if plan.footprint.expected.get("cpu_weights", 0) > formula.resident_lookup(shape) and not layout.expert_cache:
        cpu = plan.machine.cpu
        cores = cpu.fast_cores or 1
        counts = dict.fromkeys([cores, cores * 3 // 4, cores // 2, cpu.cores or cores])
        found[1:1] = [["--threads", str(n)] for n in counts if n and n != flags.count("--threads", cores)]
    if layout.expert_cache:
        found[1:1] = [["--moe-cache-cpu-share", share] for share in CPU_SHARES]
    if not gpus and "f" in layout.v_type and plan.gates.has("flash-by-default"):
        found.append(["--flash-attn", "off" if layout.flash else "on"])
    if len(gpus) > 1 and layout.flash and plan.gates.has("tensor-split"):
        found.insert(0, ["--split-mode", "layer" if layout.tensor_parallel else "tensor"])
    return [*_drafts(plan, arranged), *_feed_forward_in_ram(plan, arranged), *found]


def _drafts(plan: Plan, arranged: Arrangement) -> Iterator[list[str]]:
    """Yields MTP at other depths, or on a model that spills; and for coding, n-grams added or taken away."""
    flags, _, layout, gpus = arranged
    kinds = [kind for kind in flags.get("--spec-type").split(",") if kind not in ("", "none")]
    if layout.mtp_depth:
        depths = [depth for depth in MTP_DEPTHS if abs(depth - layout.mtp_depth) == 1]
        yield from (["--spec-draft-n-max", str(depth)] for depth in reversed(depths))
    elif gpus and plan.gates.has("draft-heads") and "--model-draft" not in flags:
        yield from _with_mtp(plan, arranged, kinds)
    if plan.settings["model.use"] == "coding" and plan.gates.has("ngram-drafts"):
        toggled = [kind for kind in kinds if kind != "ngram-mod"] if "ngram-mod" in kinds else [*kinds, "ngram-mod"]
        yield ["--spec-type", ",".join(toggled) or "none"]


def _with_mtp(plan: Plan, arranged: Arrangement, other_kinds: list[str]) -> Iterator[list[str]]:
    """Yields the flags that turn MTP on. The head takes VRAM, so more of the model moves to RAM."""
    flags, shape, layout, gpus = arranged
    head_bytes = speculative.own_mtp_bytes(plan.facts)
    if head_bytes is None or len(gpus) > 1:
        return
    wanted = replace(layout, mtp_depth=devices.deepest_mtp(gpus))
    vram = footprint.memory_limits(plan.facts, gpus, flags, layout)[1] - head_bytes - formula.mtp_bytes(shape, wanted)
    if layout.expert_cache:
        placed = placement.with_expert_cache(shape, wanted, [vram])
    else:
        placed = placement.fit(shape, wanted, [vram], Settings(), plan.gates.has("cpu-experts"))
    if placed:
        mtp = Flags.parse(speculative.mtp_flags(plan.facts, wanted.mtp_depth, *other_kinds), plan.template)
        yield migrate(mtp, plan.build.version)[0].words + _changed_flags(flags, layout, placed)


def _feed_forward_in_ram(plan: Plan, arranged: Arrangement) -> Iterator[list[str]]:
    """Yields, for a dense model that spills, flags that keep attention on the GPU and feed-forward weights in RAM."""
    flags, shape, layout, gpus = arranged
    if len(gpus) != 1 or shape.has_experts or layout.gpu_layers > len(shape.layers):
        return
    vram_limits = footprint.memory_limits(plan.facts, gpus, flags, layout)[1:]

    def words(count: int) -> list[str]:
        return ["--n-gpu-layers", str(formula.ALL_LAYERS), "--n-cpu-ffn", str(count)]

    def fits(count: int) -> bool:
        moved = overridden(shape, Flags.parse(words(count), plan.template))
        return placement.fits(moved, replace(layout, gpu_layers=formula.ALL_LAYERS), vram_limits)

    fewest = bisect_left(range(len(shape.layers) + 1), True, key=fits)
    if 0 < fewest <= len(shape.layers):
        yield words(fewest)


def _other_backend(plan: Plan) -> list[Finding]:
    other = {"vulkan": "rocm", "rocm": "vulkan"}.get(plan.build.backend)
    if not other or not any(use.gpu.vendor == "amd" for use in plan.footprint.gpus):
        return []
    message = (
        "On AMD GPUs neither Vulkan nor ROCm always wins. Setup times the two, and warns if the new one is slower."
    )
    return [Finding("other_backend", "info", message, hint("", "setup", "--yes", "--set", f"engine.backend={other}"))]


def _on_gpus(plan: Plan, arranged: Arrangement) -> list[list[str]]:
    """Lists the other ways to hold experts, and each micro-batch with the VRAM that it leaves."""
    flags, shape, layout, gpus = arranged
    vram_limits = footprint.memory_limits(plan.facts, gpus, flags, layout)[1:]
    is_users_choice = (
        any(name in plan.intent.fixed for name in ("--n-cpu-moe", "--moe-cache-mib")) or "--cpu-moe" in flags
    )
    is_users_choice = is_users_choice or plan.settings.asked("memory.cpu_layers")
    if is_users_choice or not shape.has_experts or not plan.gates.has("cpu-experts"):
        return [_changed_flags(flags, layout, replace(layout, ubatch=rows)) for rows in _other_batches(layout)]
    settings = Settings({"memory.gpu_layers": Setting(layout.gpu_layers, HAND_EDIT, "")})
    may_cache = plan.gates.has("expert-cache") and any(pin.name == "experts" for pin in plan.footprint.pins)

    def placed(rows: int, way: Way) -> Layout | None:
        layers = placement.fit(shape, replace(layout, ubatch=rows, expert_cache=0), vram_limits, settings, True)
        if way != "layers":
            cached = placement.with_expert_cache(shape, layers, vram_limits, SMALLEST_CACHE) if may_cache else None
            return placement.with_whole_layers(shape, cached, vram_limits) if cached and way == "both" else cached
        # Fewer layers of experts in RAM would need another split among several GPUs.
        return layers if len(gpus) == 1 else replace(layers, cpu_experts=max(layers.cpu_experts, layout.cpu_experts))

    way: Way = "layers"
    if layout.expert_cache:
        way = "both" if layout.cpu_experts < len(shape.layers) else "cache"
    first, second = (other for other in get_args(Way) if other != way)
    others = [placed(layout.ubatch, first), *(placed(rows, way) for rows in _other_batches(layout))]
    others += [placed(layout.ubatch, second), placed(layout.ubatch, way)]
    candidates = [_changed_flags(flags, layout, other) for other in others if other]
    return [words for words in candidates if words]


def _other_batches(layout: Layout) -> list[int]:
    smallest = layout.ubatch // 2 if layout.cpu_experts else 0  # a far smaller one never wins while experts are copied
    return [rows for rows in MICRO_BATCHES if smallest <= rows <= layout.context and rows != layout.ubatch]


def _changed_flags(flags: Flags, layout: Layout, other: Layout) -> list[str]:
    """Returns the flags that turn `layout` into `other`."""
    words = ["--ubatch-size", str(other.ubatch)] if other.ubatch != layout.ubatch else []
    if other.ubatch > flags.count("--batch-size", formula.DEFAULT_BATCH):
        words += ["--batch-size", str(other.ubatch)]
    if other.gpu_layers != layout.gpu_layers:
        words += ["--n-gpu-layers", str(other.gpu_layers)]
    if other.cpu_experts != layout.cpu_experts:
        words += ["--n-cpu-moe", str(other.cpu_experts)]
    if other.expert_cache != layout.expert_cache:
        words += ["--moe-cache-mib", str(other.expert_cache // MIB)]
    return words
