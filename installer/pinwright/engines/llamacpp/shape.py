"""What sizing needs to know of a model, from its GGUF header or from the catalogue."""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

from pinwright.config.flags import Flags
from pinwright.engines.llamacpp.catalogue import CATALOGUE, Entry
from pinwright.errors import BadInput
from pinwright.store.gguf import Header
from pinwright.system.units import GB

MOST_LAYERS = 1024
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

    @property
    def has_experts(self) -> bool:
        return any(layer.experts for layer in self.layers)


def from_header(header: Header, name: str) -> Shape:
    architecture = str(header.metadata.get("general.architecture"))

    def number(key: str, default: int = 0, layer: int | None = None) -> int:
        value = header.metadata.get(f"{architecture}.{key}", default)
        if isinstance(value, list):
            value = value[layer] if layer is not None and layer < len(value) else max(value, default=default)
        return value if isinstance(value, int) and value >= 0 else default

    count, width, heads = number("block_count"), number("embedding_length"), max(1, number("attention.head_count"))
    if not 0 < count <= MOST_LAYERS or not width or not number("context_length"):
        message = f"{name} is not a language model: its header has no usable layer count, width or context length."
        raise BadInput("damaged_model", message, "A projector (mmproj) or an adapter cannot be the model.")
    dense, experts, outside = [0] * count, [0] * count, Counter[str]()
    for tensor, size in header.tensors.items():
        if (match := re.match(r"blk\.(\d{1,4})\.", tensor)) and int(match[1]) < count:
            (experts if EXPERT_TENSOR.search(tensor) else dense)[int(match[1])] += size
        else:
            outside[tensor.partition(".")[0] if "token_embd" in tensor else "other"] += size
    window, pattern = (
        number("attention.sliding_window"),
        header.metadata.get(f"{architecture}.attention.sliding_window_pattern"),
    )
    period = number("attention.sliding_window_pattern", CATALOGUE.window_periods.get(architecture, 0))
    interval = number("full_attention_interval", 4 if architecture.startswith(("qwen3next", "qwen35")) else 0)
    inner, state = number("ssm.inner_size"), number("ssm.state_size")
    state_bytes = 4 * (
        max(0, number("ssm.conv_kernel") - 1) * (inner + 2 * number("ssm.group_count") * state) + state * inner
    )
    cached = count - number("attention.shared_kv_layers") - number("nextn_predict_layers")
    layers = []
    for n in range(count):
        kv_heads = number("attention.head_count_kv", number("attention.head_count"), n)
        recurrent = bool((n + 1) % interval) if interval else not kv_heads
        if recurrent or n >= cached:
            kv_heads = 0
        windowed = bool(
            window
            and (
                number("attention.sliding_window_pattern", 0, n)
                if isinstance(pattern, list)
                else period and (n + 1) % period
            )
        )
        keys, values = (
            number(
                f"attention.{half}_length{'_swa' if windowed else ''}",
                number(f"attention.{half}_length", width // heads),
            )
            for half in ("key", "value")
        )
        layers.append(
            Layer(
                dense[n],
                experts[n],
                kv_heads * keys,
                kv_heads * values,
                windowed,
                state_bytes if recurrent and n < cached else 0,
            )
        )
    tokens = header.metadata.get("tokenizer.ggml.tokens")
    return Shape(
        layers=layers,
        embedding_bytes=outside["token_embd"],
        output_bytes=outside["other"],
        tied="output.weight" not in header.tensors,
        trained_context=number("context_length"),
        window=window,
        latent=bool(number("attention.key_length_mla")),
        vocabulary=tokens if isinstance(tokens, int) else number("vocab_size"),
        width=width,
        heads=heads,
        head_size=number("attention.key_length", width // heads),
        active_share=number("expert_used_count") / max(1, number("expert_count")),
        architecture=architecture,
        lookup_bytes=outside["per_layer_token_embd"],
        chat_template=str(header.metadata.get("tokenizer.chat_template", "")),
        activations=max(
            3 * number("feed_forward_length", 4 * width) if not all(experts) else 0,
            number("expert_used_count") * (width + 3 * number("expert_feed_forward_length")),
        ),
        draft_layers=number("nextn_predict_layers") if any(".nextn." in name for name in header.tensors) else 0,
        bits=8 * sum(header.tensors.values()) / header.parameters if header.parameters else 16,
        tensors=header.tensors,
        embeds=bool(number("pooling_type")) or header.metadata.get(f"{architecture}.attention.causal") is False,
    )


def from_entry(entry: Entry) -> Shape:
    """Spreads the entry's size over a tensor table of the right proportions."""
    header: dict[str, Any] = dict(entry.header)
    per_weight = entry.bits / 8
    count, width = header["block_count"], header["embedding_length"]
    embedding = int(entry.vocabulary * width * per_weight)
    experts = int(
        3
        * width
        * header.get("expert_count", 0)
        * header.get("expert_feed_forward_length", 0)
        * (entry.expert_bits or entry.bits)
        / 8
    )
    tensors = {"token_embd.weight": embedding} | ({} if entry.tied else {"output.weight": embedding})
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
    """The same model in a quant whose file is `factor` times as large."""
    return replace(
        shape,
        layers=[
            layer._replace(
                dense=int(layer.dense * factor),
                experts=int(layer.experts * factor),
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
    """With the layers' tensors that --override-tensor sends to the CPU set apart. The first pattern to match counts."""
    rules = [
        rule.rpartition("=") for flag in flags.named("--override-tensor") for rule in "".join(flag.values).split(",")
    ]
    if dense_layers := flags.count("--n-cpu-ffn", 0):
        numbers = "|".join(map(str, range(min(dense_layers, len(shape.layers)))))
        rules.append((rf"blk\.({numbers})\.ffn_(up|down|gate)\.", "=", "CPU"))
    layers = list(shape.layers)
    with contextlib.suppress(re.error):  # the engine names a bad pattern
        for name, count in shape.tensors.items() if rules else ():
            block = re.match(r"blk\.(\d{1,4})\.", name)
            target = next((place for pattern, _, place in rules if re.search(pattern, name)), "")
            if block and int(block[1]) < len(layers) and (target == "CPU" or target.endswith("_Host")):
                layer, expert = layers[int(block[1])], count if EXPERT_TENSOR.search(name) else 0
                layers[int(block[1])] = layer._replace(
                    dense=layer.dense - (count - expert), experts=layer.experts - expert, on_host=layer.on_host + count
                )
    return replace(shape, layers=layers)
