"""The folders of the builds that Pinwright downloads."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from pinwright.machine.facts import Machine
from pinwright.machine.paths import home_on
from pinwright.store import owned
from pinwright.system import disk, files, home

COMPLETE = "pinwright-install.json"


def managed_root(machine: Machine, engine: str, label: str) -> PurePath:
    """Returns the folder in which Pinwright installs the build with this label."""
    return home_on(machine) / "engines" / engine / label


def is_complete(root: PurePath, exe: PurePath) -> bool:
    """Tells whether a build's install has finished and is still intact."""
    return os.path.exists(root / COMPLETE) and os.path.exists(exe) and not damage(root)


def damage(root: PurePath) -> list[str]:
    """Lists the programs and libraries that are missing, or not of the size that they were installed with."""
    sizes = files.read_rebuildable(Path(root, COMPLETE)).get("sizes", {})
    return [str(root / name) for name, length in sizes.items() if (disk.stamp(Path(root, name)) or [-1])[0] != length]


def damaged_copy(root: Path) -> Path:
    """Returns where a damaged build is kept while it is being replaced."""
    return root.with_name(f".{root.name}.damaged")


def installed(engine: str) -> list[str]:
    """Lists the labels of an engine's builds whose install has finished."""
    return [path.parent.name for path in (home.root() / "engines" / engine).glob(f"[!.]*/{COMPLETE}")]


def is_ours(root: PurePath) -> bool:
    """Tells whether Pinwright created this folder."""
    return os.path.exists(root / owned.LIST)


def every() -> list[Path]:
    """Lists the folders of all builds that Pinwright created, finished or not."""
    return sorted(path.parent for path in home.root().glob(f"engines/*/*/{owned.LIST}"))


def files_of(root: Path) -> list[Path]:
    """Lists the files that make up a build, to copy them. Only `deletable` says which of them may be deleted."""
    names = sorted(owned.walk(root))
    if listed := owned.listed(root):
        return [root / name for name in names if name in listed]
    if not (is_ours(root) and (root / COMPLETE).exists()):
        return []
    # Formats 1 and 2 kept no list. What came after the install is surely no part of the build.
    finished = (root / COMPLETE).stat().st_mtime_ns
    sized = {root / name for name in files.read_rebuildable(root / COMPLETE).get("sizes", {})}
    paths = [root / name for name in names]
    return [path for path in paths if path in sized or path.lstat().st_mtime_ns <= finished]


def deletable(root: Path) -> list[Path]:
    """Lists a build's unchanged files. The mark comes first, so that half a build never counts as one."""
    unchanged = owned.files_in(root)
    return [root / COMPLETE, *unchanged] if unchanged else []


def kept_copies(root: Path) -> list[Path]:
    """Lists the folders with what was in the way when this build was installed or repaired."""
    return owned.set_aside_from(root) + owned.set_aside_from(damaged_copy(root))


@contextlib.contextmanager
def installing(root: Path, version: str | None, watched: Sequence[str] = ()) -> Iterator[list[Path]]:
    """Gives the block an empty folder to install a build in, and marks the build as complete if the block succeeds.

    A mark is needed because environments contain their own path, and so cannot be moved into place. It records the
    size of the files that match `watched`, and of the absolute paths that the caller adds to the yielded list.
    A damaged build is kept beside the folder until its replacement is complete, and is put back if that fails.
    """
    damaged = damaged_copy(root)
    if not is_ours(root):
        owned.set_aside(root)
    elif damaged.exists() or not (root / COMPLETE).exists():  # what a killed install left
        owned.remove(root, deletable(root) if owned.walk(root) else [root / owned.LIST])
        owned.set_aside(root)
    else:
        root.rename(damaged)
    root.mkdir(parents=True)
    (root / owned.LIST).touch()
    also_watched: list[Path] = []
    try:
        yield also_watched
        if sys.platform != "win32":
            os.sync()
        found = [path.relative_to(root) for pattern in watched for path in root.glob(pattern) if path.is_file()]
        sizes = {str(path): (root / path).stat().st_size for path in found + also_watched if path.name != owned.LIST}
        owned.record_all(root)
        disk.write_json(root / COMPLETE, {"version": version, "sizes": sizes})
    except BaseException:
        shutil.rmtree(root, ignore_errors=True)
        if damaged.exists():
            damaged.rename(root)
        raise
    if damaged.exists():
        _retire(damaged, root)


def _retire(damaged: Path, root: Path) -> None:
    """Deletes a build that has been replaced.

    What the user added goes back where it was. What differs from the new build's file of that name is set aside.
    """
    owned.remove(damaged, [*deletable(damaged), damaged / COMPLETE, damaged / owned.LIST])
    handled = []
    for name in owned.walk(damaged):
        if not os.path.lexists(root / name):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (damaged / name).rename(root / name)
        elif owned.content_of(damaged / name) != owned.content_of(root / name):
            continue
        handled.append(damaged / name)
    owned.remove(damaged, handled)
    owned.set_aside(damaged)
