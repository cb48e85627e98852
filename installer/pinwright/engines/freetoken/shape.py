"""A checkpoint's banks, KV cache and other weights, from its config.json."""

from collections.abc import Collection
from typing import Any, NamedTuple

from pinwright.errors import BadInput, Unmet
from pinwright.system.schemas import Data

SLIDING_SHARE = 0.2


class Shape(NamedTuple):
    layers: int  # with experts
    experts: int
    banks: tuple[int, ...]  # bytes of one expert in each of a layer's banks
    kv_per_token: int
    state_per_slot: int  # of the linear-attention layers
    weights: int  # all but the experts; an estimate
    trained_context: int

    @property
    def per_expert(self) -> int:
        return sum(self.banks)

    @property
    def bank_bytes(self) -> int:
        return self.layers * self.experts * self.per_expert


def _block_scales(rows: int, columns: int, padded: bool) -> int:
    while padded and rows and 2 * rows * columns % 16:
        columns += 1
    return 2 * rows * columns


def bank_terms(kind: str, hidden: int, inner: int, features: Collection[str]) -> tuple[int, ...]:
    """The bytes of one expert in each of a layer's banks."""
    weights = hidden * inner
    if kind == "bf16":
        return 4 * weights, 2 * weights
    if kind == "fp8":
        padded = "padded-fp8-scales" in features
        up_scales = _block_scales(2 * inner // 128, hidden // 128, padded)
        down_scales = _block_scales(hidden // 128, inner // 128, padded)
        return 2 * weights, up_scales, weights, down_scales
    group = 16 if kind.startswith("nvfp4") else 32
    extra = {"nvfp4": 4 if "wide-nvfp4-scales" in features else 2, "mxfp4": 2}.get(kind, 0)
    up = [weights, 2 * inner * (hidden // group), 2 * inner * extra]
    down = [weights // 2, hidden * (inner // group), hidden * extra]
    return tuple(filter(None, up + down))


def _format(config: dict[str, Any], name: str, packed: bool) -> str:
    quantised = config.get("quantization_config") or config.get("text_config", {}).get("quantization_config") or {}
    method = str(quantised.get("quant_method", "")).lower()
    if config.get("expert_dtype") == "fp4" or str(config.get("architectures")).startswith("['DeepseekV4"):
        return "fp4"
    if method in ("modelopt", "compressed-tensors"):
        if "fp8" in str(quantised.get("quant_algo")).lower() or quantised.get("format") == "float-quantized":
            return "fp8"
        return "nvfp4-packed" if packed else "nvfp4"
    if method not in ("", "fp8", "mxfp4"):
        raise Unmet(
            "unsupported_model",
            f"{name} is quantised with {method}, which FreeToken does not read.",
            "It reads bf16, FP8, NVFP4 and MXFP4.",
        )
    return method or "bf16"


def from_config(config: dict[str, Any], name: str, features: Collection[str], packed: bool = False) -> Shape:
    """Works out a shape. `packed` is for the marlin and b12x kernels, which keep no bank of NVFP4 global scales."""
    text = config | config["text_config"] if isinstance(config.get("text_config"), dict) else config

    def number(*keys: str, default: int = 0) -> int:
        return next((text[key] for key in keys if type(text.get(key)) is int and text[key] > 0), default)

    count = number("num_hidden_layers")
    hidden = number("hidden_size")
    heads = number("num_attention_heads")
    if not (0 < count <= 1024 and hidden and heads):
        raise BadInput(
            "damaged_model", f"{name}: config.json has no usable num_hidden_layers, hidden_size or num_attention_heads."
        )
    experts = number("num_local_experts", "num_experts", "n_routed_experts")
    head = number("head_dim", default=hidden // heads)
    layers = max(0, count - number("first_k_dense_replace")) if experts else 0
    linear = count - count // number("full_attention_interval", default=1)
    sliding = 0
    if isinstance(kinds := text.get("layer_types"), list):
        linear = sum("linear" in str(kind) for kind in kinds)
        sliding = sum("sliding" in str(kind) for kind in kinds)
    kv_heads = number("num_key_value_heads", default=heads)
    cell = 2 * (number("kv_lora_rank") + number("qk_rope_head_dim")) if number("kv_lora_rank") else 4 * kv_heads * head
    cell += 2 * number("index_head_dim")
    state = 4 * number("linear_num_value_heads") * number("linear_key_head_dim") * number("linear_value_head_dim")
    inner = number("moe_intermediate_size", "intermediate_size")
    shared = number("shared_expert_intermediate_size", default=number("n_shared_experts") * inner)
    per_width = count * 2 * (heads + kv_heads) * head + 3 * (
        (count - layers) * number("intermediate_size") + layers * shared
    )
    embeddings = number("vocab_size") * (1 if text.get("tie_word_embeddings") else 2)
    kind = _format(config, name, packed)
    bytes_per_weight = 2 if experts else {"bf16": 2, "fp8": 1}.get(kind, 0.6)
    return Shape(
        layers=layers,
        experts=experts,
        banks=bank_terms(kind, hidden, inner, features) if experts else (),
        kv_per_token=int(cell * (count - linear - sliding + SLIDING_SHARE * sliding)),
        state_per_slot=linear * state,
        weights=int(hidden * (per_width * bytes_per_weight + 2 * embeddings)),
        trained_context=number("max_position_embeddings", default=8192),
    )


class Checkpoint(Data):
    """A model's config. Bank sizes depend on the engine's version and kernels too, so the shape is made late."""

    id: str
    config: dict[str, Any]
    exact: dict[str, Any] = {}  # fields of the shape that the files state outright

    def shape(self, features: Collection[str] = (), packed: bool = False) -> Shape:
        return from_config(self.config, self.id, features, packed)._replace(**self.exact)

    @property
    def size(self) -> int:
        return self.shape().bank_bytes + self.shape().weights
