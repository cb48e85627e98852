"""Files that a request lists with their checksums, in engine.files and model.files, and that must be exactly those."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pinwright.errors import BadInput, Failed, Remedy
from pinwright.request.settings import Settings, Values
from pinwright.store import models
from pinwright.store.hub_files import Download, HubFile
from pinwright.system import disk
from pinwright.system.progress import Progress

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


def _differs(path: object, why: str, remedy: Remedy) -> Failed:
    return Failed("file_differs", f"{path} is not the file that the export lists: {why}.", remedy)


def require_size(path: Path, file: Listed, remedy: Remedy) -> None:
    """Raises unless the file exists and has its listed size."""
    if not path.is_file():
        raise Failed("file_missing", f"{path}, which the export lists, is missing.", remedy)
    found = path.stat().st_size
    if found != file.bytes:
        raise _differs(path, f"it has {found} bytes, and not {file.bytes}", remedy)


def require_hash(path: object, found: str, file: Listed, remedy: Remedy) -> None:
    """Raises unless the checksum that was `found` is the listed one."""
    if found != file.sha256:
        raise _differs(path, f"its SHA-256 checksum is {found[:12]}, and not {file.sha256[:12]}", remedy)


def require_same(folder: Path, files: Iterable[Listed], progress: Progress, remedy: Remedy) -> None:
    """Raises unless each listed file is in the folder, with its listed size and checksum."""
    for file in files:
        path = folder / file.path
        require_size(path, file, remedy)
        require_hash(path, disk.hash_file(path, progress).hexdigest(), file, remedy)


def model_of(values: Values) -> Download | None:
    """Returns the hub model whose files a request lists, if it lists any."""
    files = parse(values.get("model.files"))
    if not files:
        return None
    repo = values.get("model.repository")
    revision = values.get("model.revision", "")
    if not repo or not revision.isalnum():
        raise BadInput("bad_value", "model.files needs model.repository, and a commit as model.revision.")
    return Download(repo=repo, revision=revision, files=[file.as_hub_file() for file in files])


def require_installed(settings: Settings, root: Path, download: Download | None, progress: Progress) -> None:
    """Raises unless the build in `root` and the downloaded model have the files that the settings list."""
    require_same(root, parse(settings["engine.files"]), progress, OTHER_BUILD)
    if not download:
        return
    folder = models.folder_of(download)
    for file in parse(settings["model.files"]):
        found = models.entry_of(folder, file.path).get("sha256") or "unknown"
        require_hash(folder / file.path, found, file, "Export it again with --with-files.")
