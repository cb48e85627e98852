"""Writes a GGUF of Qwen3-30B-A3B's shape with random Q4_K weights, 16 GiB: random_moe.py FILE"""

import math
import sys

import gguf
import numpy as np

LAYERS, WIDTH, EXPERTS, INNER, VOCABULARY = 48, 2048, 128, 768, 151936
EXPERT_BYTES_A_LAYER = 3 * EXPERTS * INNER * WIDTH // 256 * 144
KEYS = {
    "block_count": LAYERS, "context_length": 262144, "embedding_length": WIDTH, "feed_forward_length": 6144,
    "attention.head_count": 32, "attention.head_count_kv": 4, "attention.key_length": 128,
    "attention.value_length": 128, "expert_count": EXPERTS, "expert_used_count": 8, "expert_feed_forward_length": INNER,
}  # fmt: skip
LAYER = {
    "attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "attn_q_norm": (128,), "attn_k_norm": (128,),
    "attn_q": (4096, WIDTH), "attn_k": (512, WIDTH), "attn_v": (512, WIDTH), "attn_output": (WIDTH, 4096),
    "ffn_gate_inp": (EXPERTS, WIDTH), "ffn_gate_exps": (EXPERTS, INNER, WIDTH), "ffn_up_exps": (EXPERTS, INNER, WIDTH),
    "ffn_down_exps": (EXPERTS, WIDTH, INNER),
}  # fmt: skip


def write(path):
    random, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "qwen3moe")
    for key, value in KEYS.items():
        writer.add_uint32(f"qwen3moe.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(special + [f"w{n}" for n in range(len(special), VOCABULARY)])
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(LAYERS) for name, shape in LAYER.items()}
    plain = {name for name in shapes if name.endswith(("norm", "gate_inp"))}
    for name, shape in shapes.items():
        kind = gguf.GGMLQuantizationType.F32 if name in plain else gguf.GGMLQuantizationType.Q4_K
        length = math.prod(shape) * 4 if name in plain else math.prod(shape) // 256 * 144
        writer.add_tensor_info(f"{name}.weight", shape, None, length, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    blocks = random.integers(0, 256, (1_500_000, 144), np.uint8)
    blocks[:, :4] = np.array([1e-4, 7.5e-4], np.float16).view(np.uint8)  # scales that centre the weights on 0
    for name, shape in shapes.items():
        if name not in plain:
            count = math.prod(shape) // 256
            start = random.integers(len(blocks) - count)
            data = blocks[start : start + count]
            if name == "output":  # so that it never writes half a character
                data = data.copy()
                data[: len(special) * WIDTH // 256] = 0
            writer.write_tensor_data(data)
        else:
            weights = np.ones(shape) if len(shape) == 1 else random.normal(0, 0.02, shape)
            writer.write_tensor_data(weights.astype(np.float32))
    writer.close()


if __name__ == "__main__":
    write(sys.argv[1])
