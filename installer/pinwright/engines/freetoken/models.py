"""From a model's id to its files and config: a hub repository, a local folder or a GGUF file."""

import os
from pathlib import Path, PurePath

from pinwright.config.flags import Config, flags_of
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model
from pinwright.engines.freetoken.catalogue import ENTRIES, TEMPLATE
from pinwright.engines.freetoken.shape import Checkpoint
from pinwright.engines.installs import folder_at_hand
from pinwright.engines.interface import Intent
from pinwright.errors import BadInput
from pinwright.machine.paths import beside, home_on, spelled
from pinwright.request.paths import looks_like_path
from pinwright.request.settings import HAND_EDIT, Values
from pinwright.store import gguf, hub, models
from pinwright.store.hub_files import HubFile
from pinwright.system import files
from pinwright.system.text_tools import suggestion
from pinwright.system.units import MIB

WANTED = (".json", ".safetensors", ".txt", ".jinja", ".model", ".tiktoken", ".ftw")
FTW_INDEX = "freetoken_weight.json"
GGUF_KEYS = {
    "num_hidden_layers": "block_count",
    "hidden_size": "embedding_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "num_experts": "expert_count",
    "max_position_embeddings": "context_length",
    "full_attention_interval": "full_attention_interval",
}


def read_model(intent: Intent, build: Build, model_id: str) -> Model:
    """Finds a model and reads its config, without downloading its weights."""
    machine = intent.machine
    if looks_like_path(model_id):
        path = spelled(machine, model_id)
        is_absent = intent.mode.allows_missing_files and not os.path.exists(path)
        return Model(model_id, path, None if is_absent else _local(path))
    known = next((e for e in ENTRIES if f"/{e.id}".lower().endswith(f"/{model_id}".lower())), None)
    repo = known.id if known else model_id
    download = intent.download_of(model_id)
    if not download and intent.settings.table["model.id"].layer == HAND_EDIT:
        return Model(model_id, machine.path(model_id), known)  # the engine downloads what its config names
    if repo.count("/") != 1:
        ids = [entry.id for entry in ENTRIES]
        message = f"model.id: {model_id} is not a folder, a hub repository or one of {', '.join(ids)}."
        raise BadInput("unknown_model", message, suggestion(model_id, ids))
    if not download and known and not intent.mode.installs:
        path = home_on(machine) / f"models/{repo.replace('/', '--')}/main"
        return Model(model_id, path, known, download_bytes=known.size, ready=False)
    download = download or hub.resolve(repo, intent.settings["model.revision"], lambda listed: _choose(listed, repo))
    missing = models.missing(download)
    folder = folder_at_hand(intent, download)
    first = download.files[0]
    if first in missing and folder == models.folder_of(download):
        text = hub.read_range(download, first, 0, min(first.size, 8 * MIB)).decode(errors="replace")
        checkpoint = Checkpoint(id=repo, config=files.parse_json(text, f"{repo}/config.json"))
    else:
        checkpoint = _local(folder)
    to_download = sum(file.size for file in missing)
    return Model(model_id, download.under(home_on(machine)), checkpoint, download, to_download, ready=not missing)


def _choose(listed: list[HubFile], repo: str) -> list[HubFile]:
    """Picks the files to download, with config.json first. Subfolders hold the weights in other formats."""
    chosen = [f for f in listed if f.name == "inference/config.json" or ("/" not in f.name and f.name.endswith(WANTED))]
    if not any(file.name == "config.json" for file in chosen):
        raise BadInput("unknown_model", f"{repo} has no config.json.", "For a GGUF repository use --engine llama.cpp.")
    return sorted(chosen, key=lambda file: file.name != "config.json")


def _local(path: PurePath) -> Checkpoint:
    """Reads a checkpoint on disk. A converted one's index states the size of its banks."""
    if os.path.isfile(path):
        return _from_gguf(Path(path))
    config = files.parse_json(files.read_text(Path(path, "config.json"), 8 * MIB), path / "config.json")
    checkpoint = Checkpoint(id=str(path), config=config)
    if os.path.exists(path / FTW_INDEX):
        tensors = files.parse_json(files.read_text(Path(path, FTW_INDEX), 64 * MIB), FTW_INDEX).get("tensors", [])
        total = sum(tensor["nbytes"] for tensor in tensors if tensor.get("kind") == "experts_bank")
        found = checkpoint.shape()
        if total and found.bank_bytes:
            checkpoint.exact["banks"] = tuple(term * total // found.bank_bytes for term in found.banks)
    return checkpoint


def _from_gguf(path: Path) -> Checkpoint:
    header = gguf.read_local(path)
    config = {}
    for key, name in GGUF_KEYS.items():
        value = header.metadata.get(f"{header.metadata.get('general.architecture')}.{name}")
        config[key] = max(value, default=0) if isinstance(value, list) else value
    roles: dict[str, list[int]] = {}
    for name, count in header.tensors.items():
        if name.endswith("_exps.weight"):
            roles.setdefault(name.split(".")[-2], []).append(count)
    layers = max(map(len, roles.values()), default=0)
    experts = config["num_experts"] or 1
    banks = tuple(-(-sum(counts) // (layers * experts)) for counts in roles.values())
    weights = sum(header.tensors.values()) - sum(map(sum, roles.values()))
    return Checkpoint(id=str(path), config=config, exact={"layers": layers, "banks": banks, "weights": weights})


def read_config(config: Config) -> Values:
    model = flags_of(config, TEMPLATE).get("--model-path")
    is_local = model and (looks_like_path(model) or os.path.exists(beside(config, model)))
    return {"model.id": beside(config, model)} if is_local else {}
