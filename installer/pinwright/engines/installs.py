"""What the engines share in finding and installing a build and a model."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePath

from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model, Needs
from pinwright.engines.interface import Intent
from pinwright.errors import BadInput
from pinwright.machine.paths import spelled
from pinwright.store import models
from pinwright.store.hub_files import Download
from pinwright.system.progress import Progress


def program_at_path(intent: Intent, name: str, folders: Sequence[str]) -> tuple[PurePath, bool]:
    """Returns the program that `engine.path` leads to, and whether it exists.

    The setting may name the program itself, or a folder that has it in one of `folders`.
    """
    machine = intent.machine
    path = spelled(machine, intent.settings["engine.path"])
    names = [name, *(start.split()[0] for start in intent.template.programs)]
    inside = [path / folder / machine.program(each) for each in names for folder in folders]
    for candidate in (path, *inside):
        if os.path.isfile(candidate):
            return candidate, True
    if not intent.mode.allows_missing_files:
        message = f"engine.path: there is no {machine.program(name)} at {path}."
        raise BadInput("engine_missing", message, "Name the program or its folder.")
    assumed = path if path.stem.lower() == name else inside[0]
    return assumed, False


def needs_of(
    build: Build, model: Model, install: Callable[[Progress], None], download: Callable[[Download, Progress], None]
) -> Needs:
    """Returns which of the build and the model are missing, and the steps that download them."""
    return Needs(
        missing=[name for name, ready in ((str(build), build.ready), (model.id, model.ready)) if not ready],
        disk_bytes=model.download_bytes + build.disk_bytes,
        download_build=None if build.ready else install,
        download_model=partial(download, model.download) if model.download and not model.ready else None,
    )


def folder_at_hand(intent: Intent, download: Download) -> Path:
    """Returns the folder that a model can be read from now.

    That is the store, or the request's own folder until the model has been copied to the store.
    """
    if intent.request.models_folder:
        carried = intent.request.models_folder / download.revision[:12]
        if models.missing(download) and carried.exists():
            return carried
    return models.folder_of(download)
