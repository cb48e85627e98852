"""Writing files so that they survive a crash, and asking the disk about them."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pinwright.errors import Failed
from pinwright.system.progress import Progress
from pinwright.system.schemas import SCHEMA
from pinwright.system.units import MIB, size

LARGEST_UNANNOUNCED = 64 * MIB  # hashing this much takes a moment


def dump_json(data: object) -> str:
    return json.dumps(data, indent=1, ensure_ascii=False) + "\n"


def write_synced(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Writes a file and waits until its bytes are on the disk."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Makes renames survive a power cut. Windows cannot open a folder, and journals them itself."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_json(path: Path, data: dict[str, Any]) -> None:
    """Replaces one stored file, and gives it its schema number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, dump_json({"schema": SCHEMA, **data}).encode())


def replace_file(path: Path, data: bytes) -> None:
    """Replaces a file, wholly or not at all."""
    staged = path.with_name(path.name + ".new")
    try:
        write_synced(staged, data)
        os.replace(staged, path)
    finally:
        staged.unlink(missing_ok=True)
    sync_folder(path.parent)


def nearest_existing(path: Path) -> Path:
    """Returns the path if it exists, or else its nearest parent that does."""
    return next(part for part in (path, *path.parents) if os.path.exists(part))


def require_space(folder: Path, needed: int, what: str) -> None:
    """Raises `disk_full` unless the folder's disk has `needed` bytes free for `what`."""
    existing = nearest_existing(folder)
    free = shutil.disk_usage(existing).free
    if free < needed:
        message = f"Not enough disk space: {what} needs {size(needed)}, and {existing} has {size(free)} free."
        raise Failed("disk_full", message, "Free some space, or point PINWRIGHT_HOME at a larger disk.")


def stamp(path: Path) -> list[int] | None:
    """Returns a file's size and modification time, by which a change shows, or None if it cannot be read."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns]


def hash_file(path: Path, progress: Progress) -> "hashlib._Hash":
    """Returns a file's SHA-256 hasher, and shows progress if the file is large."""
    hasher = hashlib.sha256()
    label = f"Checking {path.name}"
    total = path.stat().st_size
    with path.open("rb") as file:
        while block := file.read(8 * MIB):
            hasher.update(block)
            if total > LARGEST_UNANNOUNCED:
                progress.update(label, file.tell(), total)
    progress.finish(label)
    return hasher


def size_of(path: Path) -> int:
    """Returns a file's size in bytes, or 0 if it is not there."""
    return (stamp(path) or [0])[0]


def _file_statuses(path: Path) -> Iterator[os.stat_result]:
    """Yields the status of each file at or under a path, without following links."""
    inside = () if path.is_symlink() else path.rglob("*")
    for each in (path, *inside):
        with contextlib.suppress(OSError):
            status = each.lstat()
            if not stat.S_ISDIR(status.st_mode):
                yield status


def space_taken(paths: Iterable[Path], if_deleted: bool = False) -> int:
    """Returns the bytes that these files and folders take on disk, or that deleting them would free.

    A file with several hard links counts once, and deleting frees it only with the last of them.
    """
    links: dict[tuple[int, int], list[os.stat_result]] = {}
    for path in paths:
        for status in _file_statuses(path):
            links.setdefault((status.st_dev, status.st_ino), []).append(status)
    counted = [found[0] for found in links.values() if not if_deleted or len(found) >= found[0].st_nlink]
    return sum(min(each.st_size, getattr(each, "st_blocks", each.st_size) * 512) for each in counted)
