"""Small models with random weights, which real engines load."""

import string
from pathlib import Path

import gguf
import numpy as np

VOCABULARY = 1024


def _attention(width, heads, kv_heads, head, gate=1):
    return {
        "attn_q": (gate * heads * head, width), "attn_k": (kv_heads * head, width), "attn_v": (kv_heads * head, width),
        "attn_output": (width, heads * head), "attn_q_norm": (head,), "attn_k_norm": (head,),
    }  # fmt: skip


def _layer(architecture, number, width, experts):
    dense = {"ffn_gate": (width, width), "ffn_up": (width, width), "ffn_down": (width, width), "attn_norm": (width,)}
    attention, norm = _attention(width, width // 64, 2, 64), (width,)
    if architecture == "qwen3":
        return dense | attention | {"ffn_norm": norm}
    if architecture == "gemma3":
        return dense | attention | {"ffn_norm": norm, "post_attention_norm": norm, "post_ffw_norm": norm}
    if architecture == "qwen3moe":
        banks = {f"ffn_{role}_exps": (experts, width, width) for role in ("gate", "up", "down")}
        return attention | banks | {"attn_norm": norm, "ffn_norm": norm, "ffn_gate_inp": (experts, width)}
    if architecture == "deepseek2":
        return dense | {
            "ffn_norm": norm, "attn_q_a_norm": (64,), "attn_kv_a_norm": (512,), "attn_q_a": (64, width),
            "attn_q_b": (4 * 192, 64), "attn_kv_a_mqa": (576, width), "attn_k_b": (4, 512, 128),
            "attn_v_b": (4, 128, 512), "attn_output": (width, 4 * 128),
        }  # fmt: skip
    if number % 4 == 3:
        return dense | _attention(width, width // 64, 2, 64, gate=2) | {"post_attention_norm": norm}
    return dense | {
        "post_attention_norm": norm, "attn_qkv": (1024, width), "attn_gate": (512, width), "ssm_conv1d": (1024, 4),
        "ssm_dt.bias": (4,), "ssm_a": (4,), "ssm_beta": (4, width), "ssm_alpha": (4, width), "ssm_norm": (128,),
        "ssm_out": (width, 512),
    }  # fmt: skip


KEYS = {
    "gemma3": {"attention.sliding_window": 1024},
    "deepseek2": {
        "attention.head_count_kv": 1, "attention.key_length": 576, "attention.value_length": 512,
        "attention.key_length_mla": 192, "attention.value_length_mla": 128, "attention.kv_lora_rank": 512,
        "attention.q_lora_rank": 64, "leading_dense_block_count": 99, "expert_feed_forward_length": 64,
        "expert_shared_count": 1, "rope.dimension_count": 64,
    },
    "qwen35": {
        "full_attention_interval": 4, "ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 128,
        "ssm.group_count": 2, "ssm.time_step_rank": 4, "rope.dimension_count": 64,
    },
}  # fmt: skip


def write_gguf(
    path,
    architecture="qwen3",
    layers=2,
    width=256,
    experts=8,
    vocabulary=VOCABULARY,
    split_tensors=0,
    head=None,
    quant=None,
    trained_context=32768,
):
    """`head` is a qwen35's draft head: "inside" the model, or "alone" in the file."""
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split_tensors)
    keys = {
        "block_count": layers, "context_length": trained_context, "embedding_length": width,
        "feed_forward_length": width,
        "attention.head_count": width // 64, "attention.head_count_kv": 2, "attention.key_length": 64,
        "attention.value_length": 64, **KEYS.get(architecture, {}),
    }  # fmt: skip
    if architecture == "qwen3moe":
        keys |= {"expert_count": experts, "expert_used_count": 2, "expert_feed_forward_length": width}
    if head:
        keys |= {"block_count": layers + 1, "nextn_predict_layers": 1}
    for key, value in keys.items():
        writer.add_uint32(f"{architecture}.{key}", value)
    if architecture == "qwen35":
        writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_layer_norm_rms_eps(1e-6)
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(special + [f"w{n}" for n in range(len(special), vocabulary)])
    writer.add_token_scores([0.0] * vocabulary)
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (vocabulary - len(special)))
    shapes = {"token_embd": (vocabulary, width), "output": (vocabulary, width), "output_norm": (width,)}
    for number in range(0 if head == "alone" else layers):
        shapes |= {
            f"blk.{number}.{name}": shape for name, shape in _layer(architecture, number, width, experts).items()
        }
    if head:
        own = {"nextn.eh_proj": (width, 2 * width), "nextn.enorm": (width,), "nextn.hnorm": (width,)}
        shapes |= {f"blk.{layers}.{name}": shape for name, shape in (_layer("qwen35", 3, width, 0) | own).items()}
    noise = np.random.default_rng(0).normal(0, 0.02, 100_003).astype(np.float16)
    for name, shape in shapes.items():
        weights = np.resize(noise, shape) if len(shape) > 1 else np.full(shape, -1 if name.endswith("ssm_a") else 1)
        if name == "output":
            weights[: len(special)] = 0  # so that it never writes half a character or stops early
        wide = len(shape) == 1 or name.endswith(("gate_inp", "conv1d"))
        suffix = "" if name.endswith((".bias", "ssm_a")) else ".weight"
        if quant and not wide:
            kind = gguf.GGMLQuantizationType[quant]
            writer.add_tensor(name + suffix, gguf.quantize(weights.astype(np.float32), kind), raw_dtype=kind)
        else:
            writer.add_tensor(name + suffix, weights.astype(np.float32 if wide else np.float16))
    return _written(writer, path)


def write_scripted_gguf(path, script, chat_template):
    """A model that answers with the reply of the last cue of `script` that is anywhere in its prompt, or else "ok".

    Each cue and each reply is one token. Its one attention head looks for cues, and prefers later ones.
    """
    width, is_token, is_plain, is_reply, cue_at, reply_at, slowest_rope = 64, 0, 1, 2, 8, 32, 62
    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pairs = [a + b for a in "\u2581" + string.ascii_lowercase for b in string.ascii_lowercase]  # for shorter prompts
    tokens = [*special, *pairs, *script, *script.values(), "ok."]
    first_cue = len(special) + len(pairs)
    first_reply = first_cue + len(script)
    embedding, output = np.zeros((2, len(tokens), width), np.float32)
    query, key, value, mixed, nothing = np.zeros((5, width, width), np.float32)
    embedding[:, is_token] = embedding[:first_cue, is_plain] = embedding[first_reply:, is_reply] = 1
    query[slowest_rope, is_token] = 1
    output[-1, is_token] = 5
    output[tokens.index("</s>"), is_reply] = 30
    for number in range(len(script)):
        embedding[first_cue + number, cue_at + number] = value[number, cue_at + number] = 1
        key[slowest_rope, cue_at + number] = 6 * (number + 1)
        mixed[reply_at + number, number] = 0.2
        output[first_reply + number, reply_at + number] = 10
    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 1, "context_length": 131072, "embedding_length": width, "feed_forward_length": width}
    for name, size in (sizes | {"attention.head_count": 1, "attention.head_count_kv": 1}).items():
        writer.add_uint32(f"llama.{name}", size)
    writer.add_rope_freq_base(1e9)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * len(pairs) + [4] * len(script) + [1] * (len(script) + 1))
    writer.add_chat_template(chat_template)
    norm = np.ones(width, np.float32)
    layer = {"attn_q": query, "attn_k": key, "attn_v": value, "attn_output": mixed, "attn_norm": norm, "ffn_norm": norm}
    layer |= dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), nothing)
    tensors = {"token_embd": embedding, "output": output, "output_norm": norm}
    for name, weights in (tensors | {f"blk.0.{name}": weights for name, weights in layer.items()}).items():
        writer.add_tensor(f"{name}.weight", weights)
    return _written(writer, path)


def write_projector(path, width=256):
    """Gemma 3's, with one thin layer. Its 4,096 patches still need a graph of true size."""
    writer, inner = gguf.GGUFWriter(path, "clip"), 256
    writer.add_clip_projector_type("gemma3")
    writer.add_clip_has_vision_encoder(True)
    keys = {
        "image_size": 896, "patch_size": 14, "embedding_length": inner, "feed_forward_length": inner,
        "projection_dim": width, "block_count": 1, "attention.head_count": 4,
    }  # fmt: skip
    for key, value in keys.items():
        writer.add_uint32(f"clip.vision.{key}", value)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    square = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    shapes = {f"v.blk.0.{name}": (inner, inner) for name in square} | {
        "v.blk.0.ln1": (inner,), "v.blk.0.ln2": (inner,), "v.patch_embd": (inner, 3, 14, 14),
        "v.position_embd": (4096, inner), "mm.input_projection": (inner, width), "mm.soft_emb_norm": (inner,),
    }  # fmt: skip
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.full(shape, 0.01, np.float32))
    return _written(writer, path)


def _written(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path).resolve()


TINY_MOE = {
    "num_hidden_layers": 4, "hidden_size": 256, "intermediate_size": 512, "moe_intermediate_size": 128,
    "num_experts": 8, "num_experts_per_tok": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64,
    "vocab_size": 512, "max_position_embeddings": 2048, "norm_topk_prob": True, "tie_word_embeddings": False,
}  # fmt: skip


def write_checkpoint(folder):
    """Needs torch and transformers, as FreeToken itself does."""
    import tokenizers
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.Qwen3MoeConfig(**TINY_MOE, initializer_range=0.05)
    transformers.Qwen3MoeForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    words = ["<unk>", "<s>", "</s>", "<pad>", *(f"w{n}" for n in range(4, 512))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **names).save_pretrained(
        folder
    )


def write_lora(path, architecture="llama", width=576):
    """An adapter for the first layer's query weights. The default shape suits the starter model."""
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(1)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for part, shape in (("a", (4, width)), ("b", (width, 4))):
        writer.add_tensor(f"blk.0.attn_q.weight.lora_{part}", random.normal(0, 0.02, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path).resolve()
