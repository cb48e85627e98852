"""Where llama.cpp puts each byte, for a model's shape and a layout."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate

from pinwright.config.flags import Flags
from pinwright.engines.llamacpp.catalogue import CATALOGUE
from pinwright.engines.llamacpp.shape import Layer, Shape
from pinwright.system.units import GIB, MIB, round_up

BYTES_PER_ELEMENT = {
    "f32": 4,
    "q8_0": 34 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
    "q4_0": 18 / 32,
    "iq4_nl": 18 / 32,
    "f8_e4m3": 1,
}
ALL_LAYERS = 999
DEFAULT_BATCH = 2048  # it caps the micro-batch
LAZY_ABOVE = 4 * GIB
DEFAULT_MTP_DEPTH = 3
MTP_WORK = 256 * MIB  # the head's compute buffer and workspace
DEVICE_OVERHEAD = 640 * MIB  # the context and the libraries' workspaces, which the engine does not log


@dataclass(frozen=True)
class Layout:
    """The settings that decide where a model is placed and how much memory it takes."""

    context: int
    k_type: str = "f16"
    v_type: str = "f16"
    gpu_layers: int = 0  # the output layer counts as one
    cpu_experts: int = 0  # the experts of this many first layers stay in RAM
    split: tuple[float, ...] = ()  # one share for each GPU
    slots: int = 1
    unified: bool = False
    ubatch: int = 512
    flash: bool = True
    full_windows: bool = False
    kv_on_gpu: bool = True
    latent_values: bool = False  # older builds keep a V half for MLA too
    few_logits: bool = False  # newer servers reserve memory only for the logits that they sample
    expert_cache: int = 0  # bytes
    mtp_depth: int = 0  # how many tokens the model's MTP head drafts at a time
    tensor_parallel: bool = False  # every GPU holds a part of every layer

    @property
    def request_context(self) -> int:
        """The context of one request. Slots divide `context` unless they share one KV cache."""
        return self.context if self.unified else self.context // self.slots


@dataclass
class Buffers:
    """The bytes that the engine allocates on one device."""

    model: int = 0
    kv: int = 0
    compute: int = 0
    beside: int = 0  # a cache of experts, the kernels' scratch, a projector, a draft

    @property
    def total(self) -> int:
        return self.model + self.kv + self.compute + self.beside


def layout_of(flags: Flags, shape: Shape, vram: list[float], features: set[str]) -> Layout:
    """Reads a command line, with the defaults of a build that has these features."""
    context = flags.count("--ctx-size", 0 if "full-context-default" in features else 4096)
    slots = flags.count("--parallel", -1)
    shared = slots < 1 and "shared-slots" in features
    layers = flags.count("--n-gpu-layers", ALL_LAYERS)
    if layers < 0:
        layers = ALL_LAYERS
    shares = [
        float(part)
        for part in flags.get("--tensor-split").replace("/", ",").split(",")
        if part.replace(".", "", 1).isdecimal()
    ]
    shares = (shares + [0] * len(vram))[: len(vram)]
    if "flash-by-default" in features:
        flash = flags.get("--flash-attn") not in ("off", "0", "false", "disabled")
    else:
        flash = "--flash-attn" in flags
    depth = flags.count("--spec-draft-n-max", flags.count("--draft-max", DEFAULT_MTP_DEPTH))
    return Layout(
        context=context if context > 0 else shape.trained_context,
        k_type=flags.get("--cache-type-k", "f16"),
        v_type=flags.get("--cache-type-v", "f16"),
        gpu_layers=layers if vram else 0,
        cpu_experts=ALL_LAYERS if "--cpu-moe" in flags else flags.count("--n-cpu-moe", 0),
        split=tuple(shares if any(shares) else vram),
        slots=4 if shared else max(1, slots),
        unified=shared or "--kv-unified" in flags,
        ubatch=max(1, min(flags.count("--ubatch-size", 512), flags.count("--batch-size", DEFAULT_BATCH))),
        flash=flash,
        full_windows="--swa-full" in flags,
        kv_on_gpu="--no-kv-offload" not in flags,
        latent_values="mla-without-v" not in features,
        few_logits="few-logits" in features and "--embedding" not in flags,
        expert_cache=max(0, flags.count("--moe-cache-mib", 0)) * MIB,
        mtp_depth=depth if "draft-mtp" in flags.get("--spec-type") else 0,
        tensor_parallel=flags.get("--split-mode") == "tensor" and len(vram) > 1,
    )


def kv_bytes(shape: Shape, layer: Layer, layout: Layout) -> int:
    """Returns the size of one layer's KV cache and recurrent state, for all slots."""
    streams = 1 if layout.unified else layout.slots
    cells = round_up(round_up(layout.context, 256) // streams, 256)
    if layer.windowed and not layout.full_windows:
        cells = round_up(min(cells, shape.window * (layout.slots // streams) + layout.ubatch), 256)
    values = 0 if shape.latent and not layout.latent_values else layer.values
    cell = layer.keys * BYTES_PER_ELEMENT.get(layout.k_type, 2) + values * BYTES_PER_ELEMENT.get(layout.v_type, 2)
    # A recurrent state cannot be rewound, so the engine keeps a copy for each drafted token.
    return int(streams * cells * cell) + layer.state * layout.slots * (1 + layout.mtp_depth)


def kv_by_layer(shape: Shape, layout: Layout) -> list[int]:
    """Lists the size of each layer's KV cache.

    Each kind of layer is computed once, since a search asks this hundreds of times.
    """
    kinds = [(layer.keys, layer.values, layer.windowed, layer.state) for layer in shape.layers]
    sizes = {
        kind: kv_bytes(shape, layer, layout) for kind, layer in dict(zip(kinds, shape.layers, strict=True)).items()
    }
    return [sizes[kind] for kind in kinds]


def checkpoint_bytes(shape: Shape, layout: Layout) -> int:
    """Returns the size of one checkpoint of the prompt cache.

    Recurrent and sliding-window layers cannot be rewound, so the cache keeps copies of them.
    """
    one_slot = replace(layout, context=layout.request_context, slots=1, mtp_depth=0)
    return sum(kv_bytes(shape, layer, one_slot) for layer in shape.layers if layer.windowed or layer.state)


def least_vram(shape: Shape, layout: Layout) -> int:
    """Returns a quick lower bound on the VRAM that holds the whole model."""
    weights = sum(layer.dense + layer.experts for layer in shape.layers) + shape.head_bytes
    return weights + (sum(kv_by_layer(shape, layout)) if layout.kv_on_gpu else 0)


def mtp_bytes(shape: Shape, layout: Layout) -> int:
    """Returns what an MTP head takes beside its weights: a compute buffer, and one layer's KV cache in f16."""
    return MTP_WORK + 2 * layout.context * max(layer.keys + layer.values for layer in shape.layers)


def compute_bytes(shape: Shape, layout: Layout) -> int:
    """Returns the size of the compute buffer, which is the graph's peak.

    That is a batch's mask and hidden states, plus the largest of its logits, a layer's activations and attention.
    """
    rows = min(layout.ubatch, layout.context)
    cells = round_up(layout.context, 256)
    logits = 0 if layout.few_logits else shape.vocabulary
    attention = 0 if layout.flash else cells * shape.heads
    peak = max(logits, shape.activations, attention)
    return rows * (4 * (peak + 5 * shape.width) + cells * (2 if layout.flash else 4))


def scratch_bytes(shape: Shape, layout: Layout) -> int:
    """Returns the VRAM of the kernels' 8-bit copy of a layer's activations, which the engine does not log."""
    return min(layout.ubatch, layout.context) * shape.activations


def copied_expert_bytes(shape: Shape, layout: Layout) -> int:
    """Returns the VRAM through which prefill copies experts from RAM, one tensor at a time."""
    in_ram = max(0, layout.cpu_experts, len(shape.layers) + 1 - layout.gpu_layers)
    moved = [layer.on_host for layer in shape.layers] + [layer.experts for layer in shape.layers[:in_ram]]
    return max(moved) // 3


def resident_lookup(shape: Shape) -> int:
    """Returns how much of the per-layer embedding table is loaded. A large table stays on disk."""
    return shape.lookup_bytes if shape.lookup_bytes <= LAZY_ABOVE else 0


def gpu_of_layers(shape: Shape, gpu_layers: int, split: tuple[float, ...]) -> list[int | None]:
    """Lists the index of the GPU that holds each layer, and last the output layer. None is the host."""
    count = len(shape.layers) + 1
    offloaded = min(gpu_layers, count) if split else 0
    in_ram: list[int | None] = [None] * (count - offloaded)
    if len(split) == 1:
        return in_ram + [0] * offloaded
    bounds = [share / sum(split) for share in accumulate(split)]
    return in_ram + [min(bisect_right(bounds, n / offloaded), len(split) - 1) for n in range(offloaded)]


def buffers(shape: Shape, layout: Layout) -> tuple[Buffers, list[Buffers]]:
    """Estimates the host's buffers and each GPU's."""
    host = Buffers(model=shape.embedding_bytes + resident_lookup(shape) + sum(layer.on_host for layer in shape.layers))
    devices = [Buffers() for _ in layout.split]
    places = [host if n is None else devices[n] for n in gpu_of_layers(shape, layout.gpu_layers, layout.split)]
    offloaded = places[-1] is not host
    for n, (layer, kv) in enumerate(zip(shape.layers, kv_by_layer(shape, layout), strict=True)):
        device = places[n]
        device.model += layer.dense
        experts_device = host if n < layout.cpu_experts else device
        experts_device.model += layer.experts
        kv_device = device if layout.kv_on_gpu else host
        kv_device.kv += kv
    places[-1].model += (
        shape.head_bytes if offloaded or shape.architecture in CATALOGUE.doubled_embeddings else shape.output_bytes
    )
    host.compute = 4 * layout.slots * shape.vocabulary
    if not offloaded:
        # As the engine's sizer counts it. RAM is not short enough for the difference to matter.
        host.compute += compute_bytes(shape, replace(layout, few_logits=False))
        return host, devices
    host.compute += 4 * layout.ubatch * (round_up(layout.context, 256) + 4 * shape.width)
    for device in devices:
        device.compute = compute_bytes(shape, layout)
        device.beside = layout.expert_cache // len(devices) + scratch_bytes(shape, layout)
    devices[0].compute += copied_expert_bytes(shape, layout)
    return host, devices
