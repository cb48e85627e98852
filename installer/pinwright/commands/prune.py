"""`prune`: frees what Pinwright recorded creating, and what no profile or rollback needs."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pinwright import home
from pinwright.builds import conda, folders
from pinwright.commands.outcome import Outcome
from pinwright.engines import registry
from pinwright.errors import BadInput, Failed
from pinwright.models import store
from pinwright.profiles import transaction, usage
from pinwright.profiles.profile import Profile, profile_names
from pinwright.progress import Progress
from pinwright.serving import running
from pinwright.store import created


class Unused(NamedTuple):
    """A build, a model's file or a cache that can go."""

    path: Path
    files: list[Path]
    delete: Callable[[], None]


def _files(path: Path) -> Iterator[os.stat_result]:
    for each in (path, *(() if path.is_symlink() else path.rglob("*"))):
        with contextlib.suppress(OSError):
            if not stat.S_ISDIR((status := each.lstat()).st_mode):
                yield status


def size_on_disk(paths: Iterable[Path], only_last_links: bool = False) -> int:
    """A file with several names counts once. Deleting frees it only with the last of them."""
    seen: dict[tuple[int, int], list[os.stat_result]] = {}
    for status in (status for path in paths for status in _files(path)):
        seen.setdefault((status.st_dev, status.st_ino), []).append(status)
    counted = [names[0] for names in seen.values() if not only_last_links or len(names) >= names[0].st_nlink]
    return sum(min(each.st_size, getattr(each, "st_blocks", each.st_size) * 512) for each in counted)


def summary(found: list[Unused]) -> dict[str, Any]:
    freed_bytes = size_on_disk((path for each in found for path in each.files), only_last_links=True)
    return {"freed": [str(each.path) for each in found], "freed_bytes": freed_bytes}


def _needed() -> set[Path]:
    needed = set[Path]()
    for name in profile_names():
        try:
            needed |= usage.needed_by(profile := Profile(name))
        except BadInput:
            message = f"Nothing was freed, because the profile {name} cannot be read."
            raise Failed("downloads_kept", message, f"Repair it, or: pinwright remove {home.quote(name)}") from None
        for state in usage.states_of(profile)[:1]:
            needed |= usage.paths_in(map(str, registry.get(state.engine).ambient_files(state.version)), None)
        # An engine that is running may have been started from an earlier config.
        for member in running.family(found) if (found := running.process(name)) else ():
            with contextlib.suppress(psutil.Error):
                needed |= usage.paths_in(member.cmdline(), member.cwd())
    return needed


def _whole(folder: Path, paths: list[Path]) -> Unused:
    return Unused(folder, paths, partial(created.remove, folder, paths))


def unused_downloads(needed: set[Path]) -> list[Unused]:
    found = []
    for root in folders.every():
        if not usage.is_needed(root, needed):
            found.append(_whole(root, folders.files_of(root)))
    for folder in store.folders():
        for name in sorted(store.receipt(folder)["files"]):
            present = [path for path in (folder / name, store.part_of(folder / name)) if path.exists()]
            if present and not usage.is_needed(folder / name, needed):
                found.append(Unused(present[0], present, partial(store.delete, folder, [name])))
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


def prune(dry_run: bool, agreed: Callable[[list[Unused]], bool], progress: Progress) -> Outcome:
    if not home.root().exists():
        return Outcome("prune", extra=summary([]))
    with transaction.exclusive("prune", progress):
        found = unused()
        outcome = Outcome("prune", extra=summary(found))
        outcome.changed = bool(found) and not dry_run and agreed(found)
        for each in found if outcome.changed else ():
            each.delete()
    return outcome
