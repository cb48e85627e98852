"""The record of the files that Pinwright created. Nothing else is ever deleted or overwritten.

Each folder that holds files of ours has a list of them.
"""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pinwright import disk, files, locks

LIST = ".pinwright-owned"


def walk(folder: Path) -> set[str]:
    """Every file and link under a folder. Links are not followed."""
    found = set()
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        found |= {Path(parent, name).relative_to(folder).as_posix() for name in names + links}
    return found - {LIST}


def _listed(folder: Path) -> set[str]:
    names = files.read_rebuildable(folder / LIST).get("files")
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()


def _update(folder: Path, added: Iterable[str] = (), removed: Iterable[str] = ()) -> None:
    with locks.named("created"):
        if names := (_listed(folder) | set(added)) - set(removed):
            disk.write_json(folder / LIST, {"files": sorted(names)})
        else:
            (folder / LIST).unlink(missing_ok=True)


def set_aside(path: Path) -> None:
    """Something that is not ours lies where ours must go. It keeps its content, under a name beside it."""
    if os.path.lexists(path):
        names = (path.with_name(f"{path.name}.kept-{number}") for number in itertools.count(1))
        path.rename(next(name for name in names if not os.path.lexists(name)))


def claim(path: Path) -> None:
    """Records a file that is about to be written."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    if path.name not in _listed(path.parent):
        set_aside(path)
        _update(path.parent, added=[path.name])


def write(path: Path, text: str) -> None:
    if not (path.is_file() and path.read_bytes() == text.encode()):
        claim(path)
        disk.write_synced(path, text.encode())


def delete(paths: Iterable[Path]) -> None:
    """Deletes those of these files that were claimed."""
    for path in paths:
        if path.name in _listed(path.parent):
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # on a full disk the list stays as it is
                _update(path.parent, removed=[path.name])


def record_all(folder: Path, *coming: str) -> None:
    """For a folder that Pinwright has just made and filled. `coming` are files that it has yet to write."""
    _update(folder, added=[*walk(folder), *coming])


@contextlib.contextmanager
def recording(folder: Path) -> Iterator[None]:
    """Records what another program adds to a folder during the block."""
    before = walk(folder)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if added := walk(folder) - before:
                _update(folder, added)


def files_in(folder: Path) -> list[Path]:
    """Our files under a folder, and last its list."""
    if not (listed := _listed(folder)):
        return []
    # Python compiles a module of ours when it is first imported.
    ours = [name for name in walk(folder) if name in listed or (name.endswith(".pyc") and _source_of(name) in listed)]
    return [*(folder / name for name in sorted(ours)), folder / LIST]


def _source_of(compiled: str) -> str:
    path = Path(compiled)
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
