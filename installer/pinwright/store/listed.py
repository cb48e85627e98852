"""The files that an export lists: describing and checking them, and where they are kept after an install."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pinwright import disk
from pinwright.errors import BadInput, Failed, Remedy
from pinwright.progress import Progress
from pinwright.request.paths import with_each_path
from pinwright.request.request import Request
from pinwright.request.settings import Layer, Values
from pinwright.store import models
from pinwright.store.hub_files import Download, HubFile
from pinwright.texts import digest

MODELS = "models"  # an export's folder for hub models, by their commit
OWN_FILES = "files"  # and the one for the user's own files
FROM_EXPORTS = "exported/files"  # the store keeps the user's own files as if they came from this repository
OTHER_BUILD = "To take the build as it is now, add --set engine.platform=auto"


class Listed(NamedTuple):
    path: str
    bytes: int
    sha256: str

    @classmethod
    def of(cls, name: str, file: Path, progress: Progress) -> "Listed":
        return cls(name, file.stat().st_size, disk.hash_file(file, progress).hexdigest())

    def as_hub_file(self, name: str | None = None) -> HubFile:
        return HubFile(name=name or self.path, size=self.bytes, sha256=self.sha256)


def parse(entries: Iterable[Mapping[str, Any]] | None) -> list[Listed]:
    return [Listed(**entry) for entry in entries or ()]


def differs(path: object, why: str, remedy: Remedy) -> Failed:
    return Failed("file_differs", f"{path} is not the file that the export lists: {why}.", remedy)


def require_size(path: Path, file: Listed, remedy: Remedy) -> None:
    if not path.is_file():
        raise Failed("file_missing", f"{path}, which the export lists, is missing.", remedy)
    if (found := path.stat().st_size) != file.bytes:
        raise differs(path, f"it has {found} bytes, and not {file.bytes}", remedy)


def require_hash(path: object, found: str, file: Listed, remedy: Remedy) -> None:
    if found != file.sha256:
        raise differs(path, f"its SHA-256 checksum is {found[:12]}, and not {file.sha256[:12]}", remedy)


def require_same(folder: Path, files: Iterable[Listed], progress: Progress, remedy: Remedy) -> None:
    for file in files:
        require_size(path := folder / file.path, file, remedy)
        require_hash(path, disk.hash_file(path, progress).hexdigest(), file, remedy)


def own_files(files: Iterable[Listed]) -> dict[str, Download]:
    """Where the store keeps each of the user's own files, by its name in the folder. Shards stay together."""
    groups: dict[str, list[Listed]] = {}
    for file in files:
        if file.path.startswith(f"{OWN_FILES}/"):
            groups.setdefault(re.sub(r"-\d{5}-of-\d{5}", "", file.path.split("/")[1]), []).append(file)
    found: dict[str, Download] = {}
    for group in groups.values():
        stored = [file.as_hub_file(file.path.partition("/")[2]) for file in group]
        download = Download(repo=FROM_EXPORTS, revision=digest(group), files=stored)
        found |= {file.name.partition("/")[0]: download for file in stored}
    return found


def model_of(values: Values) -> Download | None:
    """The hub model whose files a request lists."""
    if not (files := parse(values.get("model.files"))):
        return None
    repo, revision = values.get("model.repository"), values.get("model.revision", "")
    if not repo or not revision.isalnum():
        raise BadInput("bad_value", "model.files needs model.repository, and a commit as model.revision.")
    return Download(repo=repo, revision=revision, files=[file.as_hub_file() for file in files])


def folder_of(layer: Layer) -> Path:
    return Path(os.path.abspath(layer.source)).parent


def export_in(request: Request) -> Layer | None:
    return next((layer for layer in reversed(request.from_files) if "extra.files" in layer.values), None)


def with_stored_copies(request: Request) -> Request:
    """Points an export's paths at the copies in the store, where there are any, so that its folder can go."""
    if not (layer := export_in(request)):
        return request
    stored, folder = own_files(parse(layer.values["extra.files"])), folder_of(layer) / OWN_FILES

    def at_hand(_: str, text: str) -> str:
        name = os.path.relpath(text, folder)
        download = stored.get(Path(name).parts[0])
        return str(models.folder_of(download) / name) if download and not models.missing(download) else text

    values = with_each_path(layer.values, at_hand, folder)
    del values["extra.files"]
    return replace(
        request, from_files=[layer._replace(values=values) if each is layer else each for each in request.from_files]
    )
