"""From a model's id to its files and config: a hub repository, a local folder or a GGUF file."""

import os
from dataclasses import replace
from pathlib import Path, PurePath

from pinwright import files
from pinwright.config.flags import Config, flags_of
from pinwright.engines.build import Build
from pinwright.engines.freetoken.catalogue import ENTRIES, TEMPLATE
from pinwright.engines.freetoken.shape import Checkpoint
from pinwright.engines.installing import folder_at_hand
from pinwright.engines.interface import Intent
from pinwright.engines.values import Model
from pinwright.errors import BadInput
from pinwright.machine.paths import beside, home_on, spelled
from pinwright.models import gguf, hub
from pinwright.request.paths import looks_like_path
from pinwright.request.settings import HAND_EDIT, Values
from pinwright.store import models
from pinwright.store.hub_files import HubFile
from pinwright.texts import suggestion
from pinwright.units import MIB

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
    machine = intent.machine
    if looks_like_path(model_id):
        path = spelled(machine, model_id)
        absent = not os.path.exists(path) and (intent.mode.allows_missing_files)
        return Model(model_id, path, None if absent else _local(path))
    entry = next((e for e in ENTRIES if model_id.lower() in (e.id.lower(), e.id.lower().partition("/")[2])), None)
    repo = entry.id if entry else model_id
    download = intent.download_of(model_id)
    known = Checkpoint(repo, entry.config) if entry else None
    if intent.settings.table["model.id"].layer == HAND_EDIT and download is None:
        return Model(
            model_id, machine.path(model_id), known
        )  # the config names the repository, so the engine downloads it
    if repo.count("/") != 1:
        ids = [e.id for e in ENTRIES]
        raise BadInput(
            "unknown_model",
            f"model.id: {model_id} is not a folder, a hub repository or one of {', '.join(ids)}.",
            suggestion(model_id, ids),
        )
    if download is None and entry and not intent.mode.installs:
        return Model(
            model_id,
            home_on(machine) / "models" / repo.replace("/", "--") / "main",
            known,
            None,
            known.size if known else 0,
            ready=False,
        )
    download = download or hub.resolve(repo, intent.settings["model.revision"], lambda listed: _choose(listed, repo))
    missing, folder = models.missing(download), folder_at_hand(intent, download)
    if download.files[0] in missing and folder == models.folder_of(download):
        text = hub.read_range(download, download.files[0], 0, min(download.files[0].size, 8 * MIB)).decode(
            errors="replace"
        )
        checkpoint = Checkpoint(repo, files.parse_json(text, f"{repo}/config.json"))
    else:
        checkpoint = _local(folder)
    return Model(
        model_id,
        download.under(home_on(machine)),
        checkpoint,
        download,
        sum(file.size for file in missing),
        ready=not missing,
    )


def _choose(listed: list[HubFile], repo: str) -> list[HubFile]:
    """config.json first. Subfolders hold the same weights again, in other formats."""
    chosen = [f for f in listed if f.name == "inference/config.json" or ("/" not in f.name and f.name.endswith(WANTED))]
    if not any(file.name == "config.json" for file in chosen):
        raise BadInput("unknown_model", f"{repo} has no config.json.", "For a GGUF repository use --engine llama.cpp.")
    return sorted(chosen, key=lambda file: file.name != "config.json")


def _local(path: PurePath) -> Checkpoint:
    if os.path.isfile(path):
        return _from_gguf(Path(path))
    config = files.parse_json(files.read_text(Path(path, "config.json"), 8 * MIB), path / "config.json")
    checkpoint = Checkpoint(str(path), config)
    if os.path.exists(path / FTW_INDEX):
        tensors = files.parse_json(files.read_text(Path(path, FTW_INDEX), 64 * MIB), FTW_INDEX).get("tensors", [])
        total, found = sum(t["nbytes"] for t in tensors if t.get("kind") == "experts_bank"), checkpoint.shape(set())
        if total and found.bank_bytes:
            return replace(checkpoint, exact={"banks": tuple(term * total // found.bank_bytes for term in found.banks)})
    return checkpoint


def _from_gguf(path: Path) -> Checkpoint:
    header = gguf.read_local(path)
    found = {
        key: header.metadata.get(f"{header.metadata.get('general.architecture')}.{name}")
        for key, name in GGUF_KEYS.items()
    }
    config = {key: max(value, default=0) if isinstance(value, list) else value for key, value in found.items()}
    roles: dict[str, list[int]] = {}
    for name, count in header.tensors.items():
        if name.endswith("_exps.weight"):
            roles.setdefault(name.split(".")[-2], []).append(count)
    layers, experts = max(map(len, roles.values()), default=0), config["num_experts"] or 1
    banks = tuple(-(-sum(counts) // (layers * experts)) for counts in roles.values())
    weights = sum(header.tensors.values()) - sum(map(sum, roles.values()))
    return Checkpoint(str(path), config, {"layers": layers, "banks": banks, "weights": weights})


def read_config(config: Config) -> Values:
    model = flags_of(config, TEMPLATE).get("--model-path")
    is_local = model and (looks_like_path(model) or os.path.exists(beside(config, model)))
    return {"model.id": beside(config, model)} if is_local else {}
