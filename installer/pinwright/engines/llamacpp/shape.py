"""What sizing needs to know of a model, from its GGUF header or from the catalogue."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import cycle, islice
from typing import Any, NamedTuple

from pinwright.config.flags import Flags
from pinwright.engines.llamacpp.catalogue import CATALOGUE, Entry
from pinwright.errors import BadInput
from pinwright.store.gguf import Header
from pinwright.system.units import GB

MOST_LAYERS = 1024
LAYER_TENSOR = re.compile(r"blk\.(\d{1,4})\.")
EXPERT_TENSOR = re.compile(r"\.ffn_(up|down|gate|gate_up)_(ch|)exps")


class Layer(NamedTuple):
    dense: int  # bytes of weights
    experts: int
    keys: int  # elements in one KV cell
    values: int
    windowed: bool
    state: int  # bytes of recurrent state for one slot
    on_host: int = 0  # bytes that --override-tensor keeps in RAM


@dataclass(frozen=True)
class Shape:
    layers: list[Layer]
    embedding_bytes: int
    output_bytes: int
    tied: bool  # the embedding doubles as the output layer
    trained_context: int
    window: int
    latent: bool  # MLA
    vocabulary: int
    width: int
    heads: int
    head_size: int
    active_share: float  # of the experts, for one token
    architecture: str
    lookup_bytes: int  # per_layer_token_embd, of which a token reads a few rows, on the host
    chat_template: str = field(repr=False)  # empty if there is none, or the file is not at hand
    embeds: bool
    activations: int  # floats that one token's widest layer holds at once
    draft_layers: int  # an MTP head inside the file
    bits: float  # for each weight, on average
    tensors: Mapping[str, int] = field(repr=False)

    @property
    def head_bytes(self) -> int:
        return self.output_bytes + (self.embedding_bytes if self.tied else 0)

    @cached_property
    def has_experts(self) -> bool:
        return any(layer.experts for layer in self.layers)


class _Numbers:
    """Reads the numbers that a header gives for its architecture."""

    def __init__(self, header: Header) -> None:
        self.architecture = str(header.metadata.get("general.architecture"))
        self._metadata = header.metadata

    def raw(self, key: str, default: Any = None) -> Any:
        return self._metadata.get(f"{self.architecture}.{key}", default)

    def get(self, key: str, default: int = 0, layer: int | None = None) -> int:
        """Returns the key's number. Of a list, that is the layer's, or else the largest."""
        value = self.raw(key, default)
        if isinstance(value, list):
            value = value[layer] if layer is not None and layer < len(value) else max(value, default=default)
        return value if isinstance(value, int) and value >= 0 else default


def from_header(header: Header, name: str) -> Shape:
    """Reads a model's shape from its GGUF header. Refuses a file that is no language model."""
    numbers = _Numbers(header)
    number = numbers.get
    count = number("block_count")
    width = number("embedding_length")
    heads = max(1, number("attention.head_count"))
    if not 0 < count <= MOST_LAYERS or not width or not number("context_length"):
        message = f"{name} is not a language model: its header has no usable layer count, width or context length."
        raise BadInput("damaged_model", message, "A projector (mmproj) or an adapter cannot be the model.")
    dense = [0] * count
    experts = [0] * count
    outside = Counter[str]()
    for tensor, size in header.tensors.items():
        layer = _layer_of(tensor, count)
        if layer is None:
            outside[tensor.partition(".")[0] if "token_embd" in tensor else "other"] += size
        elif EXPERT_TENSOR.search(tensor):
            experts[layer] += size
        else:
            dense[layer] += size
    tokens = header.metadata.get("tokenizer.ggml.tokens")
    return Shape(
        layers=list(_layers(numbers, dense, experts, width // heads)),
        embedding_bytes=outside["token_embd"],
        output_bytes=outside["other"],
        tied="output.weight" not in header.tensors,
        trained_context=number("context_length"),
        window=number("attention.sliding_window"),
        latent=bool(number("attention.key_length_mla")),
        vocabulary=tokens if isinstance(tokens, int) else number("vocab_size"),
        width=width,
        heads=heads,
        head_size=number("attention.key_length", width // heads),
        active_share=number("expert_used_count") / max(1, number("expert_count")),
        architecture=numbers.architecture,
        lookup_bytes=outside["per_layer_token_embd"],
        chat_template=str(header.metadata.get("tokenizer.chat_template", "")),
        activations=max(
            3 * number("feed_forward_length", 4 * width) if not all(experts) else 0,
            number("expert_used_count") * (width + 3 * number("expert_feed_forward_length")),
        ),
        draft_layers=number("nextn_predict_layers") if any(".nextn." in name for name in header.tensors) else 0,
        bits=8 * sum(header.tensors.values()) / header.parameters if header.parameters else 16,
        tensors=header.tensors,
        embeds=bool(number("pooling_type")) or numbers.raw("attention.causal") is False,
    )


def _layer_of(tensor: str, count: int) -> int | None:
    """Returns the number of the layer that a tensor belongs to, if any."""
    match = LAYER_TENSOR.match(tensor)
    return int(match[1]) if match and int(match[1]) < count else None


def _layers(numbers: _Numbers, dense: list[int], experts: list[int], usual_head_size: int) -> Iterator[Layer]:
    """Yields each layer with the KV cache or the recurrent state that it keeps."""
    number = numbers.get
    usual_interval = 4 if numbers.architecture.startswith(("qwen3next", "qwen35")) else 0
    interval = number("full_attention_interval", usual_interval)
    inner = number("ssm.inner_size")
    state = number("ssm.state_size")
    convolution = max(0, number("ssm.conv_kernel") - 1) * (inner + 2 * number("ssm.group_count") * state)
    state_bytes = 4 * (convolution + state * inner)
    caching_layers = len(dense) - number("attention.shared_kv_layers") - number("nextn_predict_layers")

    @cache
    def head_size(half: str, windowed: bool) -> int:
        size = number(f"attention.{half}_length", usual_head_size)
        return number(f"attention.{half}_length_swa", size) if windowed else size

    for n, windowed in enumerate(_windowed_layers(numbers, len(dense))):
        kv_heads = number("attention.head_count_kv", number("attention.head_count"), n)
        is_recurrent = bool((n + 1) % interval) if interval else not kv_heads
        if is_recurrent or n >= caching_layers:
            kv_heads = 0
        yield Layer(
            dense=dense[n],
            experts=experts[n],
            keys=kv_heads * head_size("key", windowed),
            values=kv_heads * head_size("value", windowed),
            windowed=windowed,
            state=state_bytes if is_recurrent and n < caching_layers else 0,
        )


def _windowed_layers(numbers: _Numbers, count: int) -> list[bool]:
    """Says for each layer whether it attends only to a sliding window. A header lists them, or gives a period."""
    key = "attention.sliding_window_pattern"
    if not numbers.get("attention.sliding_window"):
        return [False] * count
    if isinstance(numbers.raw(key), list):
        return [bool(numbers.get(key, layer=n)) for n in range(count)]
    period = numbers.get(key, CATALOGUE.window_periods.get(numbers.architecture, 0))
    return [bool(period and (n + 1) % period) for n in range(count)]


def from_entry(entry: Entry) -> Shape:
    """Spreads the entry's size over a tensor table of the right proportions."""
    header: dict[str, Any] = dict(entry.header)
    per_weight = entry.bits / 8
    count = header["block_count"]
    width = header["embedding_length"]
    embedding = int(entry.vocabulary * width * per_weight)
    expert_weights = 3 * width * header.get("expert_count", 0) * header.get("expert_feed_forward_length", 0)
    experts = int(expert_weights * (entry.expert_bits or entry.bits) / 8)
    tensors = {"token_embd.weight": embedding}
    if not entry.tied:
        tensors["output.weight"] = embedding
    tensors["per_layer_token_embd.weight"] = int(entry.lookup_gb * GB)
    dense = (entry.bytes - sum(tensors.values())) // count - experts
    for n in range(count):
        tensors[f"blk.{n}.attn.weight"] = dense
        tensors |= {f"blk.{n}.ffn_{role}_exps.weight": experts // 3 for role in ("up", "gate", "down")}
    if header.get("nextn_predict_layers"):
        tensors[f"blk.{count - 1}.nextn.eh_proj.weight"] = 0  # its size is in the layer's
    metadata: dict[str, Any] = {
        f"{entry.architecture}.{key}": list(islice(cycle(value), count)) if isinstance(value, list) else value
        for key, value in header.items()
    }
    metadata |= {"general.architecture": entry.architecture, "tokenizer.ggml.tokens": entry.vocabulary}
    return from_header(Header(metadata, tensors, parameters=entry.parameters), entry.id)


def resized(shape: Shape, factor: float) -> Shape:
    """Returns the same model in a quant whose file is `factor` times as large."""
    return replace(
        shape,
        layers=[
            Layer(
                dense=int(layer.dense * factor),
                experts=int(layer.experts * factor),
                keys=layer.keys,
                values=layer.values,
                windowed=layer.windowed,
                state=layer.state,
                on_host=int(layer.on_host * factor),
            )
            for layer in shape.layers
        ],
        embedding_bytes=int(shape.embedding_bytes * factor),
        output_bytes=int(shape.output_bytes * factor),
        lookup_bytes=int(shape.lookup_bytes * factor),
        bits=shape.bits * factor,
        tensors={name: int(count * factor) for name, count in shape.tensors.items()},
    )


def overridden(shape: Shape, flags: Flags) -> Shape:
    """Sets apart the layers' tensors that --override-tensor sends to the CPU. The first pattern to match counts."""
    rules = [
        rule.rpartition("=") for flag in flags.named("--override-tensor") for rule in "".join(flag.values).split(",")
    ]
    if dense_layers := flags.count("--n-cpu-ffn", 0):
        numbers = "|".join(map(str, range(min(dense_layers, len(shape.layers)))))
        rules.append((rf"blk\.({numbers})\.ffn_(up|down|gate)\.", "=", "CPU"))
    if not rules:
        return shape
    layers = list(shape.layers)
    with contextlib.suppress(re.error):  # the engine names a bad pattern
        for name, count in shape.tensors.items():
            n = _layer_of(name, len(layers))
            target = next((place for pattern, _, place in rules if re.search(pattern, name)), "")
            if n is None or not (target == "CPU" or target.endswith("_Host")):
                continue
            layer = layers[n]._replace(on_host=layers[n].on_host + count)
            if EXPERT_TENSOR.search(name):
                layers[n] = layer._replace(experts=layer.experts - count)
            else:
                layers[n] = layer._replace(dense=layer.dense - count)
    return replace(shape, layers=layers)
