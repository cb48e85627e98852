"""Every write to a profile goes through `commit`, and leaves it wholly old or wholly new.

Old and new files are first copied to a journal folder. The journal's index marks the start, and its removal is the
commit point. While the index exists, `recover` puts the old files back by renaming, which needs no free space.
"""

import contextlib
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pinwright.errors import Failed
from pinwright.profiles import formats
from pinwright.system import disk, files, home, locks
from pinwright.system.progress import Progress

Contents = Mapping[str, bytes | None]
REPLACE_PATIENCE = 2  # seconds; on Windows a virus scanner or an editor holds a file for a moment


def _journal() -> Path:
    return home.root() / ".pinwright-journal"


@contextmanager
def exclusive(command: str, progress: Progress) -> Iterator[bool]:
    """Holds the lock that lets one run at a time change things. Yields whether it had to wait for it.

    The OS frees the lock of a killed run.
    """
    folder = home.root() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    lock = locks.named("run")
    holder = folder / "holder.txt"
    waited = False
    try:
        lock.acquire(timeout=0.2)
    except TimeoutError:
        who = holder.read_text(encoding="utf-8") if holder.exists() else "another run"
        progress.say(f"Waiting for the lock, which is held by {who}.")
        lock.acquire()
        waited = True
    try:
        with contextlib.suppress(OSError):  # `remove` and `prune` must work on a full disk
            holder.write_text(f"pinwright {command} (process {os.getpid()})", encoding="utf-8")
        recover()
        yield waited
    finally:
        lock.release()


def content_of(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def _put(source: Path | None, target: Path) -> None:
    """Moves a journalled file into place. With none, it removes the target, or a link without what it points to."""
    if source and (target.is_symlink() or target.parent.is_symlink()):
        source = _beside_linked(source, target)
        target = target.resolve()
    deadline = time.monotonic() + (REPLACE_PATIENCE if sys.platform == "win32" else 0)
    while True:
        try:
            return os.replace(source, target) if source else target.unlink(missing_ok=True)
        except PermissionError as error:
            if time.monotonic() >= deadline:
                raise PermissionError(error.errno, error.strerror, str(target)) from None
            time.sleep(0.1)


def _staged(link: Path) -> Path:
    return link.resolve().with_name(f".{link.name}.pinwright")


def _beside_linked(source: Path, link: Path) -> Path:
    """Copies `source` next to the file that a link points to, and returns the copy.

    That file may be on another file system, and it keeps the mode that its owner gave it.
    """
    disk.write_synced(_staged(link), source.read_bytes())
    shutil.copymode(link if link.exists() else source, _staged(link))
    return _staged(link)


def commit(folder: Path, writes: Contents, expected: Contents) -> None:
    """Writes files into a profile's folder: all of them, or none. None as a content deletes the file.

    `expected` is what the plan was made from. If one of those files has changed since, nothing is written.
    """
    journal = _journal()
    with locks.named("journal"):
        _undo()
        try:
            journal.mkdir(mode=0o700)
            entries = []
            for name, data in writes.items():
                old = content_of(folder / name)
                if old == data:
                    continue
                for kind, content in (("old", old), ("new", data)):
                    if content is not None:
                        disk.write_synced(journal / f"{kind}-{name}", content, 0o700 if name.endswith(".sh") else 0o600)
                entries.append({"name": name, "old": _digest(old), "new": _digest(data)})
            disk.write_json(journal / "index.json", {"profile": folder.name, "entries": entries})
            disk.sync_folder(journal.parent)
            for name, data in expected.items():
                if content_of(folder / name) != data:
                    message = f"{folder / name} was edited while Pinwright ran, so nothing was written."
                    raise Failed("edited_meanwhile", message, "Run the command again.")
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            for path in (folder, *(folder / name for name, data in expected.items() if data is not None)):
                if not path.is_symlink():
                    path.chmod(path.stat().st_mode & 0o700)  # the user may have made it, and it may hold a key
            for entry in entries:
                _put(journal / f"new-{entry['name']}" if entry["new"] else None, folder / str(entry["name"]))
            disk.sync_folder(folder)
            disk.sync_folder(folder.parent)
            (journal / "index.json").unlink()
            disk.sync_folder(journal)
        finally:
            _undo()


def recover() -> None:
    """Undoes the commit that a killed run left unfinished, if there is one."""
    formats.move_earlier_journal(_journal())
    if _journal().exists():
        with locks.named("journal"):
            _undo()


def _undo() -> None:
    """Puts back the old files of an unfinished commit, and deletes the journal."""
    journal = _journal()
    index_path = journal / "index.json"
    index = files.read_rebuildable(index_path)
    if {"profile", "entries"} <= set(index):
        folder = home.root() / "profiles" / index["profile"]
        for entry in reversed(index["entries"]):
            path = folder / entry["name"]
            _staged(path).unlink(missing_ok=True)
            # Any other content was never replaced, or is an edit made since the crash.
            if _digest(content_of(path)) == entry["new"]:
                _put(journal / f"old-{entry['name']}" if entry["old"] else None, path)
        if folder.exists():
            disk.sync_folder(folder)
            if not folder.is_symlink() and not any(folder.iterdir()):
                folder.rmdir()
        index_path.unlink()
    elif index_path.exists() and any(journal.glob("old-*")):
        # The index is damaged, so nothing says which profile the old files belong to.
        backups = home.root() / "backups"
        backups.mkdir(exist_ok=True, mode=0o700)
        journal.rename(backups / f"journal-{time.time_ns()}")
    shutil.rmtree(journal, ignore_errors=True)
