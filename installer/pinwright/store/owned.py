"""The record of the files that Pinwright created. Nothing else is ever deleted or overwritten.

Each folder that holds files of ours has a list of them. A listed file is ours while it has the content that the list
records. Logs and caches are meant to change, so those are ours for as long as they are listed.
"""

import contextlib
import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pinwright.system import disk, files, home, locks
from pinwright.system.progress import Progress

LIST = ".pinwright-owned"
CHANGING = ("logs", "cache")  # folders of the home


def walk(folder: Path) -> set[str]:
    """Returns the relative name of every file and link under a folder. Links are not followed."""
    found = set()
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        found |= {Path(parent, name).relative_to(folder).as_posix() for name in names + links}
    return found - {LIST}


def content_of(path: Path) -> str | None:
    """Gives a file's SHA-256 or a link's target, or None if there is no such file to read."""
    with contextlib.suppress(OSError):
        if path.is_symlink():
            return f"link to {os.readlink(path)}"
        if path.is_file():
            return disk.hash_file(path, Progress()).hexdigest()
    return None


def listed(folder: Path) -> dict[str, str | None]:
    """Reads a folder's list: each name with its content, or with None where no content was recorded."""
    stored = files.read_rebuildable(folder / LIST)
    names = stored.get("files")
    contents = stored.get("contents")
    found = dict.fromkeys(map(str, names if isinstance(names, list) else ()))
    return found | (contents if isinstance(contents, dict) else {})


def _update(folder: Path, added: Mapping[str, str | None] = {}, removed: Iterable[str] = ()) -> None:
    """Adds names to a folder's list and removes others. An empty list is deleted."""
    with locks.named("created"):
        entries = listed(folder) | dict(added)
        for name in removed:
            entries.pop(name, None)
        if not entries:
            (folder / LIST).unlink(missing_ok=True)
            return
        names = sorted(name for name, content in entries.items() if not content)
        contents = {name: content for name, content in sorted(entries.items()) if content}
        disk.write_json(folder / LIST, {"files": names, "contents": contents})


def _is_ours(path: Path, recorded: str | None) -> bool:
    """Tells whether a listed file is still ours."""
    if any(path.is_relative_to(home.root() / name) for name in CHANGING):
        return True
    return recorded is not None and content_of(path) == recorded


def _owns(path: Path) -> bool:
    entries = listed(path.parent)
    return path.name in entries and _is_ours(path, entries[path.name])


def set_aside(path: Path) -> None:
    """Renames whatever is where a file of ours must go, so that it is not lost."""
    if os.path.lexists(path):
        names = (path.with_name(f"{path.name}.kept-{number}") for number in itertools.count(1))
        path.rename(next(name for name in names if not os.path.lexists(name)))


def set_aside_from(path: Path) -> list[Path]:
    """Lists what `set_aside` has moved away from this path."""
    return sorted(path.parent.glob(f"{glob.escape(path.name)}.kept-*"))


def claim(path: Path) -> None:
    """Records a log or a cache's file that is about to be written."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    if path.name not in listed(path.parent):
        set_aside(path)
        _update(path.parent, added={path.name: None})


def write(path: Path, text: str) -> bool:
    """Writes a file, unless the one that is there is the user's. Returns whether the file now holds the text."""
    data = text.encode()
    if path.is_file() and path.read_bytes() == data:
        if listed(path.parent).get(path.name, "") is None:  # an earlier release listed it without its content
            with contextlib.suppress(OSError):
                _update(path.parent, added={path.name: content_of(path)})
        return True
    if os.path.lexists(path) and not _owns(path):
        return False
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    disk.replace_file(path, data)
    _update(path.parent, added={path.name: content_of(path)})
    return True


def delete(paths: Iterable[Path]) -> None:
    """Deletes those of these files that are ours."""
    for path in filter(_owns, paths):
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # on a full disk the list stays as it is
            _update(path.parent, removed=[path.name])


def record_all(folder: Path) -> None:
    """Records the content of a folder that Pinwright has just made and filled."""
    _update(folder, added={name: content_of(folder / name) for name in walk(folder) if not _source_of(name)})


@contextlib.contextmanager
def recording(folder: Path) -> Iterator[None]:
    """Records what another program adds to a cache during the block."""
    before = walk(folder)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            added = walk(folder) - before
            if added:
                _update(folder, dict.fromkeys(added))


def files_in(folder: Path) -> list[Path]:
    """Lists the files under a folder that are still ours, and last its list. Empty if none of them is."""
    entries = listed(folder)
    present = walk(folder) if entries else set()
    ours = {name for name in present & entries.keys() if _is_ours(folder / name, entries[name])}
    ours |= {name for name in present if _source_of(name) in ours}
    if not entries or (not ours and present & entries.keys()):
        return []
    return [*(folder / name for name in sorted(ours)), folder / LIST]


def _source_of(name: str) -> str | None:
    """Names the module that Python compiled this file from, if it did. Python writes such files as it likes."""
    path = Path(name)
    if path.suffix != ".pyc" or path.parent.name != "__pycache__":
        return None
    return (path.parent.parent / f"{path.name.partition('.')[0]}.py").as_posix()


def remove(folder: Path, paths: Iterable[Path]) -> None:
    """Deletes these files of a folder, and then the folders that this leaves empty."""
    parents = {folder}
    for path in paths:
        path.unlink(missing_ok=True)
        parents |= {parent for parent in path.parents if parent.is_relative_to(folder)}
    for parent in sorted(parents, reverse=True):
        with contextlib.suppress(OSError):
            parent.rmdir()
