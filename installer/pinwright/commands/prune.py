"""`prune`: frees what no profile or rollback needs."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from pinwright import home
from pinwright.builds.folders import COMPLETE, OURS
from pinwright.commands.outcome import Outcome
from pinwright.errors import BadInput, Failed
from pinwright.models import store
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, profile_names
from pinwright.progress import Progress
from pinwright.serving import running


class Unused(NamedTuple):
    paths: list[Path]
    models: dict[Path, set[str]]  # of each folder, the files that stay
    bytes: int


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


def _in_use() -> tuple[str, set[Path]]:
    """Whatever a profile mentions, now or in its history, by the record or by a hand edit, and whatever runs."""
    texts, downloads = [], set[Path]()
    for name in profile_names():
        profile = Profile(name)
        try:
            states = [profile.record.state, *(past.state for past in profile.record.history)] if profile.record else []
            texts += [profile.text(part) or "" for part in profile.raw]
        except BadInput:
            message = f"Nothing was freed, because the profile {name} cannot be read."
            raise Failed("downloads_kept", message, f"Mend it, or: pinwright remove {home.quote(name)}") from None
        downloads |= {
            store.folder_of(s.download) / file.name for s in states if s.download for file in s.download.files
        }
        with contextlib.suppress(psutil.Error):
            texts += found.cmdline() if (found := running.process(name)) else []
    return re.sub(r"\\+", "/", " ".join(texts)), downloads


def unused(everything: bool) -> Unused:
    """Builds and models, and with `everything` also caches, part-downloads and leftovers."""
    (mentions, downloads), root = _in_use(), home.root()
    builds = [mark.parent for mark in root.glob(f"engines/*/*/{OURS}")]
    paths = [
        path for path in builds if not re.search(rf"{re.escape(f'{path.parent.name}/{path.name}')}(?![\w.-])", mentions)
    ]
    # conda-forge's builds are links into the package cache, which would keep their bytes.
    if everything or len(paths) == len(builds) or any((path / "conda-meta").exists() for path in paths):
        paths += list(root.glob("cache/*"))
    models = {}
    for folder in (receipt.parent for receipt in root.glob(f"models/*/*/{store.RECEIPT}")):
        names = set(store.receipt(folder)["files"])
        used = {name for name in names if folder / name in downloads}
        # A hand edit or a local model id names only the folder or a first shard, so then all of it stays.
        if not (folder.name in mentions and (not used or any(Path(name).name in mentions for name in names - used))):
            models[folder] = used
            doomed = (folder / f"{name}{ending}" for name in sorted(names - used) for ending in ("", ".part"))
            paths += [path for path in doomed if path.exists()]
    if everything:
        paths += [path for path in root.glob("models/**/*.part") if path.with_suffix("") not in downloads]
        paths += [path for path in root.glob("templates/*") if path.name not in mentions]
        paths += [path for path in root.glob("clients/*") if path.name not in profile_names()]
    paths = list(dict.fromkeys(paths))
    return Unused(paths, models, size_on_disk(paths, only_last_links=True))


def free(found: Unused) -> None:
    for path in found.paths:
        if path.is_dir() and not path.is_symlink():
            (path / COMPLETE).unlink(missing_ok=True)  # first, so that half a build never counts as one
            for inner in sorted(path.iterdir(), key=lambda inner: inner.name == OURS):
                shutil.rmtree(inner) if inner.is_dir() and not inner.is_symlink() else inner.unlink()
            path.rmdir()
        else:
            path.unlink(missing_ok=True)
    for folder, kept in found.models.items():
        store.delete(folder, kept)


def prune(dry_run: bool, agreed: Callable[[Unused], bool], progress: Progress) -> Outcome:
    if not home.root().exists():
        return Outcome("prune", extra={"freed": [], "freed_bytes": 0})
    with transaction.exclusive("prune", progress):
        found = unused(everything=True)
        outcome = Outcome("prune", extra={"freed": [str(path) for path in found.paths], "freed_bytes": found.bytes})
        if found.paths and not dry_run:
            outcome.changed = agreed(found)
        if outcome.changed:
            free(found)
    return outcome
