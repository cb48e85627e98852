"""Writes a GGUF of a real model's shape with random weights.

random_models.py moe FILE       Qwen3-30B-A3B in Q4_K, 16 GiB
random_models.py dense FILE GB  Qwen3.8-27B with its MTP head, in a mix of K quants that comes to this size

`plain` gives a few layers of any ordinary shape, for attention.py.
"""

import math
import sys

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

MOE_LAYERS = 48
EXPERT_BYTES_A_LAYER = 3 * 128 * 768 * 2048 // 256 * 144
# Where a block keeps its scales, and values for them that keep the weights small and centred on 0.
SCALES = {
    Type.Q3_K: (slice(108, 110), [2e-4]),
    Type.Q4_K: (slice(0, 4), [1e-4, 7.5e-4]),
    Type.Q6_K: (slice(208, 210), [1e-5]),
}


def moe():
    width, experts, inner, vocabulary = 2048, 128, 768, 151936
    keys = {
        "block_count": MOE_LAYERS, "embedding_length": width, "feed_forward_length": 6144, "attention.head_count": 32,
        "attention.key_length": 128, "attention.value_length": 128, "expert_count": experts, "expert_used_count": 8,
        "expert_feed_forward_length": inner,
    }  # fmt: skip
    layer = {
        "attn_norm": (width,), "ffn_norm": (width,), "attn_q_norm": (128,), "attn_k_norm": (128,),
        "attn_q": (4096, width), "attn_k": (512, width), "attn_v": (512, width), "attn_output": (width, 4096),
        "ffn_gate_inp": (experts, width), "ffn_gate_exps": (experts, inner, width),
        "ffn_up_exps": (experts, inner, width), "ffn_down_exps": (experts, width, inner),
    }  # fmt: skip
    return "qwen3moe", keys, vocabulary, [layer] * MOE_LAYERS


def dense():
    width, inner = 5120, 17408
    keys = {
        "block_count": 65, "nextn_predict_layers": 1, "embedding_length": width, "feed_forward_length": inner,
        "attention.head_count": 24, "attention.key_length": 256, "attention.value_length": 256,
        "full_attention_interval": 4, "ssm.conv_kernel": 4, "ssm.inner_size": 6144, "ssm.state_size": 128,
        "ssm.group_count": 16, "ssm.time_step_rank": 48, "rope.dimension_count": 64,
    }  # fmt: skip
    common = {
        "attn_norm": (width,), "post_attention_norm": (width,), "ffn_gate": (inner, width), "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }  # fmt: skip
    attention = common | {
        "attn_q": (12288, width), "attn_k": (1024, width), "attn_v": (1024, width), "attn_output": (width, 6144),
        "attn_q_norm": (256,), "attn_k_norm": (256,),
    }  # fmt: skip
    recurrent = common | {
        "attn_qkv": (10240, width), "attn_gate": (6144, width), "ssm_conv1d": (10240, 4), "ssm_dt.bias": (48,),
        "ssm_a": (48,), "ssm_beta": (48, width), "ssm_alpha": (48, width), "ssm_norm": (128,), "ssm_out": (width, 6144),
    }  # fmt: skip
    head = attention | {"nextn.eh_proj": (width, 2 * width), "nextn.enorm": (width,), "nextn.hnorm": (width,)}
    return "qwen35", keys, 248320, [recurrent, recurrent, recurrent, attention] * 16 + [head]


def length(shape, kind):
    block, size = gguf.GGML_QUANT_SIZES[kind]
    return math.prod(shape) // block * size


def kinds_for(shapes, wanted):
    """Q4_K throughout, and then feed-forward tensors move up or down a type until the file has the wanted size."""
    kinds = {
        name: Type.F32 if len(shape) == 1 or name.endswith(("gate_inp", "conv1d")) else Type.Q4_K
        for name, shape in shapes.items()
    }
    missing = wanted and wanted - sum(length(shape, kinds[name]) for name, shape in shapes.items())
    other = Type.Q6_K if missing > 0 else Type.Q3_K
    for name in [name for role in ("ffn_down", "ffn_up", "ffn_gate") for name in shapes if name.endswith(role)]:
        if abs(missing) > abs(step := length(shapes[name], other) - length(shapes[name], Type.Q4_K)):
            kinds[name], missing = other, missing - step
    return kinds


def plain(count, width, inner, heads, kv_heads, head_size):
    """A few layers of a dense model with ordinary attention, and next to no vocabulary."""
    keys = {
        "block_count": count, "embedding_length": width, "feed_forward_length": inner, "attention.head_count": heads,
        "attention.head_count_kv": kv_heads, "attention.key_length": head_size, "attention.value_length": head_size,
    }  # fmt: skip
    layer = {
        "attn_norm": (width,), "ffn_norm": (width,), "attn_q": (heads * head_size, width),
        "attn_k": (kv_heads * head_size, width), "attn_v": (kv_heads * head_size, width),
        "attn_output": (width, heads * head_size), "ffn_gate": (inner, width), "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }  # fmt: skip
    return "llama", keys, 1024, [layer] * count


def write(model, path, gigabytes=0, shape=()):
    architecture, keys, vocabulary, layers = {"moe": moe, "dense": dense, "plain": plain}[model](*shape)
    random, writer, width = np.random.default_rng(0), gguf.GGUFWriter(path, architecture), keys["embedding_length"]
    for key, value in ({"context_length": 262144, "attention.head_count_kv": 4} | keys).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    if model == "dense":
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(special + [f"w{n}" for n in range(len(special), vocabulary)])
    shapes = {"token_embd": (vocabulary, width), "output": (vocabulary, width), "output_norm": (width,)}
    shapes |= {f"blk.{n}.{name}": shape for n, layer in enumerate(layers) for name, shape in layer.items()}
    kinds = kinds_for(shapes, float(gigabytes) * 1e9)
    for name, shape in shapes.items():
        suffix = "" if name.endswith((".bias", "ssm_a")) else ".weight"
        writer.add_tensor_info(name + suffix, shape, None, length(shape, kinds[name]), kinds[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    pools = {
        kind: random.integers(0, 256, (5_200_000 if kind == Type.Q4_K else 600_000, length((256,), kind)), np.uint8)
        for kind in SCALES
    }
    for kind, (where, scales) in SCALES.items():
        pools[kind][:, where] = np.array(scales, np.float16).view(np.uint8)
    for name, shape in shapes.items():
        if kinds[name] == Type.F32:
            ones = np.full(shape, -1 if name.endswith("ssm_a") else 1)
            writer.write_tensor_data((ones if len(shape) == 1 else random.normal(0, 0.02, shape)).astype(np.float32))
            continue
        count, pool = math.prod(shape) // 256, pools[kinds[name]]
        data = pool[(start := random.integers(len(pool) - count)) : start + count]
        if name == "output":  # so that it never writes half a character
            data = data.copy()
            data[: len(special) * width // 256] = 0
        writer.write_tensor_data(data)
    writer.close()


if __name__ == "__main__":
    write(*sys.argv[1:])
