"""What the engines share in finding and installing a build and a model."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePath

from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model, Needs
from pinwright.engines.interface import Intent
from pinwright.errors import BadInput
from pinwright.machine.facts import Machine
from pinwright.machine.paths import spelled
from pinwright.store import models
from pinwright.store.hub_files import Download
from pinwright.system.progress import Progress


def program_at_path(intent: Intent, name: str, folders: Sequence[str]) -> tuple[PurePath, bool]:
    given, others = intent.settings["engine.path"], [start.split()[0] for start in intent.template.programs]
    exe, present = find_program(intent.machine, given, [name, *others], folders)
    if not present and not intent.mode.allows_missing_files:
        message = f"engine.path: there is no {intent.machine.program(name)} at {spelled(intent.machine, given)}."
        raise BadInput("engine_missing", message, "Name the program or its folder.")
    return exe, present


def needs_of(
    build: Build, model: Model, install: Callable[[Progress], None], download: Callable[[Download, Progress], None]
) -> Needs:
    return Needs(
        missing=[name for name, ready in ((str(build), build.ready), (model.id, model.ready)) if not ready],
        disk_bytes=model.download_bytes + build.disk_bytes,
        download_build=None if build.ready else install,
        download_model=partial(download, model.download) if model.download and not model.ready else None,
    )


def find_program(machine: Machine, given: str, names: Sequence[str], folders: Sequence[str]) -> tuple[PurePath, bool]:
    """The program that `engine.path` names or holds, and whether it is there."""
    path = spelled(machine, given)
    inside = [path / folder / machine.program(name) for name in names for folder in folders]
    for candidate in (path, *inside):
        if os.path.isfile(candidate):
            return candidate, True
    return path if path.stem.lower() == names[0] else inside[0], False


def folder_at_hand(intent: Intent, download: Download) -> Path:
    """Where a model can be read now: in the store or, until it has been copied there, in the request's own folder."""
    carried = intent.request.models_folder and intent.request.models_folder / download.revision[:12]
    return carried if carried and models.missing(download) and carried.exists() else models.folder_of(download)
