"""Takes an export's files into the store: all of them, or none if one is missing or changed."""

import contextlib
import glob
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pinwright.engines import registry
from pinwright.errors import BadInput, Failed
from pinwright.exports import manifest
from pinwright.exports.manifest import COPY_AGAIN
from pinwright.machine.facts import Machine
from pinwright.pipeline.proposal import propose
from pinwright.profiles.profile import Profile
from pinwright.request.mode import PLAN
from pinwright.request.request import Request
from pinwright.store import archives, builds, listed, models, web
from pinwright.store.hub_files import Download, HubFile
from pinwright.store.listed import Listed
from pinwright.system import disk, home
from pinwright.system.progress import Progress


class Copy(NamedTuple):
    """A file of an export that goes into the store of models."""

    source: Path
    file: Listed
    download: Download
    stored: HubFile

    @property
    def target(self) -> Path:
        return models.folder_of(self.download) / self.stored.name


class Archive(NamedTuple):
    """A packed build in an export."""

    source: Path
    file: Listed
    engine: str
    version: str
    own_files: list[Listed]

    @property
    def root(self) -> Path:
        return home.root() / "engines" / self.engine / self.source.stem


@dataclass
class Unpacking:
    machine: Machine
    progress: Progress

    def run(self, requests: list[Request]) -> None:
        """Copies and unpacks whatever these requests list and the store lacks."""
        found = [each for request in requests for each in self._wanted(request)]
        # The smallest come first, so that damage to one of them shows before the long copy.
        copies = sorted({each.target: each for each in found if isinstance(each, Copy)}.values(), key=_length)
        packed = {each.root: each for each in found if isinstance(each, Archive)}.values()
        arrived = sum(disk.size_of(models.part_of(copy.target)) for copy in copies)
        disk.require_space(home.root(), sum(map(_length, copies)) + sum(map(_length, packed)) - arrived, "the export")
        for archive in packed:
            checksum = disk.hash_file(archive.source, self.progress).hexdigest()
            listed.require_hash(archive.source, checksum, archive.file, COPY_AGAIN)
        try:
            for copy in copies:
                models.claim(copy.download, copy.stored)
                manifest.copy(copy.source, models.part_of(copy.target), copy.file, self.progress, COPY_AGAIN)
            for archive in packed:
                self._unpack(archive)
        except Failed:
            for copy in copies:
                models.delete(models.folder_of(copy.download), [copy.stored.name])
            raise
        for copy in copies:
            os.replace(models.part_of(copy.target), copy.target)
            models.note(copy.download, copy.stored.name, copy.file.sha256)

    def _wanted(self, request: Request) -> list[Copy | Archive]:
        """Lists what the store still lacks. The request is planned first, so that nothing is copied in vain."""
        layer = manifest.export_in(request)
        if not layer:
            return []
        values = request.values
        files = listed.parse(layer.values["extra.files"])
        own = manifest.own_files(files)
        wanted: list[Copy | Archive] = []
        for file in files:
            source = manifest.path_inside(manifest.folder_of(layer), file.path)
            kind, _, name = file.path.partition("/")
            if kind == manifest.OWN_FILES:
                wanted.append(Copy(source, file, own[name.partition("/")[0]], file.as_hub_file(name)))
            elif kind == manifest.MODELS:
                download = listed.model_of(values)
                if download:
                    wanted.append(Copy(source, file, download, file.as_hub_file(name.partition("/")[2])))
            elif kind == manifest.ENGINES and "engine.files" in values:
                engine = values.get("engine.name", "")
                own_files = listed.parse(values["engine.files"])
                wanted.append(Archive(source, file, engine, values.get("engine.version", ""), own_files))
        wanted = [each for each in wanted if not self._is_stored(each)]
        for each in wanted:
            listed.require_size(each.source, each.file, COPY_AGAIN)
        if wanted and "server.profiles" not in values:
            # Any other error may come from a damaged file, which the copy will name.
            with contextlib.suppress(BadInput, web.Unreachable):
                propose(PLAN, self.machine, manifest.resolved(request), Profile(request.name or "default"))
        return wanted

    def _is_stored(self, wanted: Copy | Archive) -> bool:
        if isinstance(wanted, Archive):
            return wanted.root.name in builds.installed(wanted.engine) and not builds.damage(wanted.root)
        download = wanted.download.model_copy(update={"files": [wanted.stored]})
        return not models.missing(download) or models.is_intact(download, wanted.stored, self.progress)

    def _unpack(self, archive: Archive) -> None:
        engine = registry.get(archive.engine)
        label = f"Unpacking {archive.source.name}"
        self.progress.update(label)
        watched = [glob.escape(file.path) for file in archive.own_files]
        with builds.installing(archive.root, archive.version, watched) as relocated:
            archives.unpack(archive.source, archive.root)
            listed.require_same(archive.root, archive.own_files, self.progress, "Export it again.")
            relocated += engine.relocate(archive.root)
        self.progress.finish(label)


def _length(wanted: Copy | Archive) -> int:
    return wanted.file.bytes
