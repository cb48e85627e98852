"""Finds the builds, models and caches that Pinwright created and that nothing needs any more."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pinwright import disk, home
from pinwright.engines import registry
from pinwright.engines.launch import settings_files
from pinwright.errors import BadInput, Failed, hint
from pinwright.profiles import usage
from pinwright.profiles.profile import Profile, profile_names
from pinwright.serving import running
from pinwright.store import builds, conda, created, models


class Unused(NamedTuple):
    """A build, a model's file or a cache that can go."""

    path: Path
    files: list[Path]
    delete: Callable[[], None]


def summary(found: list[Unused]) -> dict[str, Any]:
    freed_bytes = disk.space_taken((path for each in found for path in each.files), if_deleted=True)
    return {"freed": [str(each.path) for each in found], "freed_bytes": freed_bytes}


def _needed() -> set[Path]:
    needed = set[Path]()
    for name in profile_names():
        try:
            needed |= usage.needed_by(profile := Profile(name))
        except BadInput:
            message = f"Nothing was freed, because the profile {name} cannot be read."
            raise Failed("downloads_kept", message, hint("Repair it, or", "remove", name)) from None
        for state in usage.states_of(profile)[:1]:
            needed |= usage.paths_in(map(str, settings_files(registry.get(state.engine).template, state.version)), None)
        # An engine that is running may have been started from an earlier config.
        for member in running.family(found) if (found := running.process(name)) else ():
            with contextlib.suppress(psutil.Error):
                needed |= usage.paths_in(member.cmdline(), member.cwd())
    return needed


def _whole(folder: Path, paths: list[Path]) -> Unused:
    return Unused(folder, paths, partial(created.remove, folder, paths))


def unused_downloads(needed: set[Path]) -> list[Unused]:
    found = []
    for root in builds.every():
        if not usage.is_needed(root, needed):
            found.append(_whole(root, builds.deletable(root)))
    for folder in models.folders():
        for name in sorted(models.receipt(folder)["files"]):
            present = [path for path in (folder / name, models.part_of(folder / name)) if path.exists()]
            if present and not usage.is_needed(folder / name, needed):
                found.append(Unused(present[0], present, partial(models.delete, folder, [name])))
    return found


def unused_of(installed: list[Path]) -> list[Unused]:
    """Of the builds and models that were installed for one profile, those that no other needs."""
    real = {os.path.realpath(path) for path in installed}
    found = [each for each in unused_downloads(_needed()) if os.path.realpath(each.path).removesuffix(".part") in real]
    # conda-forge's builds are links into the package cache, which would keep their bytes.
    if any((each.path / "conda-meta").exists() for each in found) and (
        cached := created.files_in(conda.cache_folder())
    ):
        found.append(_whole(conda.cache_folder(), cached))
    return found


def unused() -> list[Unused]:
    needed, root, names = _needed(), home.root(), profile_names()
    found = unused_downloads(needed)
    for folder in sorted([*root.glob("cache/*/"), *(f for f in root.glob("clients/*/") if f.name not in names)]):
        if paths := created.files_in(folder):
            found.append(_whole(folder, paths))
    for path in created.files_in(root / "templates")[:-1]:
        if not usage.is_needed(path, needed):
            found.append(Unused(path, [path], partial(created.delete, [path])))
    return found
