"""The starter model, which its publisher offers only as safetensors: downloaded and converted to Q8_0 without torch."""

import json
import os
from pathlib import Path
from typing import Any

from pinwright.store import hub, models
from pinwright.store.hub_files import Download, HubFile
from pinwright.system import disk
from pinwright.system.progress import Progress

SOURCE = Download(
    repo="HuggingFaceTB/SmolLM2-135M-Instruct",
    revision="12fd25f77366fa6b3b4b768ec3050bf629380bac",
    files=[
        HubFile(
            name="config.json", size=861, sha256="8eb740e8bbe4cff95ea7b4588d17a2432deb16e8075bc5828ff7ba9be94d982a"
        ),
        HubFile(
            name="tokenizer_config.json",
            size=3764,
            sha256="4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
        ),
        HubFile(
            name="tokenizer.json",
            size=2104556,
            sha256="9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
        ),
        HubFile(
            name="model.safetensors",
            size=269060552,
            sha256="5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
        ),
    ],
)
CONVERTED = HubFile(name="SmolLM2-135M-Instruct-Q8_0.gguf", size=145_000_000)
STARTER = SOURCE.model_copy(update={"files": [CONVERTED]})


def download(progress: Progress) -> None:
    """Downloads the starter model's safetensors and converts them, unless the converted file is intact."""
    if models.is_intact(STARTER, CONVERTED, progress):
        return
    disk.require_space(
        models.folder_of(STARTER),
        CONVERTED.size + sum(file.size for file in models.missing(SOURCE)),
        "the starter model",
    )
    # Another profile may use the publisher's own files, so only those that the conversion alone needs go afterwards.
    folder = models.folder_of(SOURCE)
    temporary = [file.name for file in models.missing(SOURCE)]
    hub.download_files(SOURCE, progress)
    models.claim(STARTER, CONVERTED)
    part = models.part_of(folder / CONVERTED.name)
    convert(folder, part, progress)
    with part.open("rb+") as file:
        os.fsync(file.fileno())
    sha256 = disk.hash_file(part, Progress()).hexdigest()
    os.replace(part, folder / CONVERTED.name)
    models.note(STARTER, CONVERTED.name, sha256)
    models.delete(folder, temporary)


def convert(folder: Path, target: Path, progress: Progress) -> None:
    """Writes the safetensors model in `folder` as a Q8_0 GGUF file."""
    import gguf
    import numpy as np

    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _write_metadata(writer, config, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    label = "Converting the starter model"
    done = 0
    with (folder / "model.safetensors").open("rb") as file:
        table = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        table.pop("__metadata__", None)
        data_start = file.tell()
        total = max(entry["data_offsets"][1] for entry in table.values())
        for name, entry in table.items():
            first, last = entry["data_offsets"]
            file.seek(data_start + first)
            bfloat16 = np.frombuffer(file.read(last - first), np.uint16).reshape(entry["shape"])
            weights = (bfloat16.astype(np.uint32) << 16).view(np.float32)
            if count := heads.get(name.split(".")[-2]):
                # llama.cpp rotates neighbouring rows, where transformers rotates a head's two halves.
                weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
            kind = gguf.GGMLQuantizationType.F32 if weights.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(str(names.get_name(name, (".weight",))), gguf.quantize(weights, kind), raw_dtype=kind)
            done += last - first
            progress.update(label, done, total)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    progress.finish(label)


def _write_metadata(writer: Any, config: dict[str, Any], folder: Path) -> None:
    """Writes the GGUF metadata: the model's dimensions, its tokenizer and its chat template."""
    import gguf

    writer.add_name("SmolLM2 135M Instruct")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in range(len(vocabulary))]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_unk_token_id(0)
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"])
