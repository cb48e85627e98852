"""GGUF files that other programs have downloaded. They are only ever read."""

import contextlib
import os
from functools import cache
from pathlib import Path
from typing import Any

from pinwright.engines.llamacpp.models import file_names
from pinwright.errors import BadInput
from pinwright.store.hub_files import HubFile
from pinwright.system import files
from pinwright.system.disk import stamp

OLLAMA = "ollama:"
OLLAMA_LAYER = "application/vnd.ollama.image."


def _paths_in_env(*names: str) -> list[Path]:
    return [Path(os.environ[name]).expanduser() for name in names if os.environ.get(name)]


def _json_or_empty(path: Path) -> dict[str, Any]:
    with contextlib.suppress(BadInput):
        return files.parse_json(files.read_text(path), path)
    return {}


def _hub_caches() -> list[Path]:
    caches = (_paths_in_env("XDG_CACHE_HOME") or [Path.home() / ".cache"])[0]
    hub_home = (_paths_in_env("HF_HOME") or [caches / "huggingface"])[0]
    return [*_paths_in_env("LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), hub_home / "hub"]


def _lm_studio() -> list[Path]:
    """Lists the folders in which LM Studio may keep its models."""
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache/lm-studio"]
    with contextlib.suppress(BadInput):
        homes.insert(0, Path(files.read_text(Path.home() / ".lmstudio-home-pointer").strip()))
    moved = [_json_or_empty(folder / "settings.json").get("downloadsFolder") for folder in homes]
    return [Path(folder) for folder in moved if isinstance(folder, str)] + [folder / "models" for folder in homes]


def _flat_caches() -> list[Path]:
    """Lists llama.cpp's older caches, which keep every file in one folder."""
    bases = [*_paths_in_env("XDG_CACHE_HOME", "LOCALAPPDATA"), Path.home() / ".cache", Path.home() / "Library/Caches"]
    return [*_paths_in_env("LLAMA_CACHE"), *(base / "llama.cpp" for base in bases)]


def listing(folder: Path, pattern: str = "**/*", prefix: str = "") -> list[HubFile]:
    """Lists a folder's GGUF files as the hub would list a repository's."""
    found = []
    for path in sorted(folder.glob(pattern)):
        is_wanted = path.name.startswith(prefix) and path.suffix.lower() == ".gguf"
        stamped = is_wanted and stamp(path)
        if stamped:
            found.append(HubFile(name=path.relative_to(folder).as_posix(), size=stamped[0]))
    return found


@cache  # `models` asks once for each model in the folder
def projectors_in(folder: Path) -> list[HubFile]:
    return [file for file in listing(folder, "*") if file_names.role_of(file.name) == "projector"]


def repositories() -> list[tuple[str, Path]]:
    """Lists each hub repository with files on this machine, and its folder.

    A snapshot's folder is named after its commit.
    """
    found = []
    for hub_cache in _hub_caches():
        snapshots = sorted(hub_cache.glob("models--*/snapshots/*"), key=lambda path: stamp(path) or [], reverse=True)
        found += [(path.parts[-3].removeprefix("models--").replace("--", "/", 1), path) for path in snapshots]
    found += [("/".join(path.parts[-2:]), path) for root in _lm_studio() for path in sorted(root.glob("*/*/"))]
    return list(dict.fromkeys(found))


def copies_of(repo: str) -> list[tuple[Path, list[HubFile]]]:
    """Lists the folders that may hold files of a repository, each with those files."""
    whole = [(folder, listing(folder)) for name, folder in repositories() if name.lower() == repo.lower()]
    return whole + [(folder, listing(folder, "*", repo.replace("/", "_") + "_")) for folder in _flat_caches()]


def _moved_in_ollamas_app() -> list[Path]:
    """Returns the models folder that was chosen in Ollama's desktop app, if any.

    The app keeps it in its own database, and tells only its server.
    """
    import sqlite3

    for folder in (*_paths_in_env("LOCALAPPDATA"), Path.home() / "Library/Application Support"):
        address = f"{(folder / 'Ollama/db.sqlite').absolute().as_uri()}?mode=ro&immutable=1"
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(address, uri=True)) as settings:
            return [Path(row[0]) for row in settings.execute("SELECT models FROM settings") if row[0]]
    return []


def ollama_models() -> dict[str, dict[str, Path]]:
    """Finds each model's blobs, by its id and then by the kind of layer: model, projector, params and so on."""
    usual = [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]
    stores = _paths_in_env("OLLAMA_MODELS") or [*_moved_in_ollamas_app(), *usual]
    found: dict[str, dict[str, Path]] = {}
    for root in stores:
        for manifest in sorted(root.glob("manifests-v2/*/*/*/*")) + sorted(root.glob("manifests/*/*/*/*")):
            namespace, name, tag = manifest.parts[-3:]
            if namespace != "library":
                name = f"{namespace}/{name}"
            with contextlib.suppress(AttributeError, KeyError, TypeError):  # not a manifest as we know them
                if blobs := _blobs(root, _json_or_empty(manifest)):
                    found.setdefault(f"{OLLAMA}{name}:{tag}", blobs)
    return found


def _blobs(root: Path, manifest: dict[str, Any]) -> dict[str, Path]:
    """Returns the blobs by kind of layer, from the manifest or else the first of its children that has a model."""

    def blob(entry: dict[str, Any]) -> Path:
        return root / "blobs" / Path(entry["digest"].replace(":", "-")).name

    children = sorted(manifest.get("manifests", ()), key=lambda child: child.get("runner") != "llamacpp")
    for each in (manifest, *(child if "layers" in child else _json_or_empty(blob(child)) for child in children)):
        layers = [layer for layer in each.get("layers") or () if os.path.isfile(blob(layer))]
        found = {layer["mediaType"].removeprefix(OLLAMA_LAYER): blob(layer) for layer in layers}
        if "model" in found:
            return found
    return {}


def every() -> list[tuple[str, Path, bool]]:
    """Lists every model that was found: its id for `--model`, its file, and whether it has a projector."""
    places = [(folder, "**/*") for _, folder in repositories()] + [(folder, "*") for folder in _flat_caches()]
    found: dict[str, tuple[Path, bool]] = {}
    for folder, pattern in places:
        names = [file.name for file in listing(folder, pattern)]
        has_projector = any(file_names.role_of(name) == "projector" for name in names)
        found |= {str(folder / name): (folder / name, has_projector) for name in file_names.first_shards(names)}
    found |= {name: (blobs["model"], "projector" in blobs) for name, blobs in ollama_models().items()}
    return [(name, *details) for name, details in found.items()]
