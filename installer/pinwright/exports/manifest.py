"""An export is a request plus a manifest, which lists the files in its folder. This module reads the manifest."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pinwright.errors import BadInput, Remedy
from pinwright.profiles.profile import profile_names
from pinwright.request import parser
from pinwright.request.paths import with_each_path
from pinwright.request.request import Request
from pinwright.request.settings import Layer
from pinwright.store import models
from pinwright.store.hub_files import Download
from pinwright.store.listed import FROM_EXPORTS, Listed, parse, require_hash
from pinwright.system import disk
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest
from pinwright.system.units import MIB

ENGINES = "engines"  # the folder for archives of builds
OWN_FILES = "files"  # and the one for the user's own files
MODELS = "models"  # and the one for hub models, by their commit
COPY_AGAIN = "Nothing was installed. Copy that file into the export's folder again."


def member_file(name: str) -> str:
    """Returns the name of the request for one member of an exported router."""
    return f"member-{name}.toml"


def copy(source: Path, part: Path, file: Listed, progress: Progress, remedy: Remedy) -> None:
    """Copies a listed file to `part`, resuming an earlier copy, and raises if its checksum is wrong."""
    label = f"Copying {source.name}"
    with source.open("rb") as reading, part.open("ab") as writing:
        start = writing.tell()
        hasher = disk.hash_file(part, progress)
        reading.seek(start)
        while block := reading.read(8 * MIB):
            writing.write(block)
            hasher.update(block)
            progress.update(label, reading.tell(), file.bytes)
        writing.flush()
        os.fsync(writing.fileno())
    progress.finish(label)
    if hasher.hexdigest() != file.sha256:
        part.unlink()
        if start:  # what an earlier run left may have been the damaged part
            return copy(source, part, file, progress, remedy)
    return require_hash(source, hasher.hexdigest(), file, remedy)


def own_files(files: Iterable[Listed]) -> dict[str, Download]:
    """Maps each of the user's own files, by its name in the export, to its place in the store.

    The shards of a model stay together.
    """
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


def folder_of(layer: Layer) -> Path:
    return Path(os.path.abspath(layer.source)).parent


def export_in(request: Request) -> Layer | None:
    """Returns the last --from file of a request that is an export, if any is."""
    return next((layer for layer in reversed(request.from_files) if "extra.files" in layer.values), None)


def resolved(request: Request) -> Request:
    """Turns an export into a plain request. Its paths lead to the store's copies, if any, so that its folder can go."""
    layer = export_in(request)
    if not layer:
        return request
    stored = own_files(parse(layer.values["extra.files"]))
    folder = folder_of(layer) / OWN_FILES

    def stored_path(_: str, text: str) -> str:
        name = os.path.relpath(text, folder)
        download = stored.get(Path(name).parts[0])
        return str(models.folder_of(download) / name) if download and not models.missing(download) else text

    values = with_each_path(layer.values, stored_path, folder)
    del values["extra.files"]
    from_files = [layer._replace(values=values) if each is layer else each for each in request.from_files]
    return replace(request, from_files=from_files, models_folder=folder_of(layer) / MODELS)


def members_of(request: Request) -> list[Request]:
    """Returns the requests for the members of an exported router. They take what this run says about the engine."""
    layer = export_in(request)
    if not layer:
        return []
    shared = {key: value for key, value in request.flags.items() if key.startswith(("engine.", "validation."))}
    found = []
    for name in layer.values.get("server.profiles", ()):
        path = path_inside(folder_of(layer), member_file(name))
        own = Layer("from", str(path), parser.from_file(path))
        found.append(replace(request, flags=shared | {"name": name}, from_files=[own], added={}, unset=()))
    return found


def path_inside(folder: Path, name: str) -> Path:
    """Returns the path of a file in an export, or raises if a link leads out of the export."""
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise BadInput("outside_export", f"{folder / name} is a link to a place outside the export.", COPY_AGAIN)
    return folder / name


def plannable(request: Request) -> list[Request]:
    """Returns what can be planned now. An exported router can be planned only once its members are there."""
    members = members_of(request)
    if {member.name for member in members} <= set(profile_names()):
        return [resolved(request)]
    return [resolved(member) for member in members]


def checkable(request: Request) -> list[Request]:
    """Returns what `validate` checks: the members of an exported router, or else the request itself."""
    return [resolved(each) for each in members_of(request) or [request]]
