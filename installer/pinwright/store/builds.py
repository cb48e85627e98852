"""The folders of the builds that Pinwright downloads."""

import contextlib
import math
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from pinwright import disk, files, home
from pinwright.disk import stamp
from pinwright.machine.facts import Machine
from pinwright.machine.paths import home_on
from pinwright.store import created

COMPLETE = "pinwright-install.json"


def managed_root(machine: Machine, engine: str, label: str) -> PurePath:
    return home_on(machine) / "engines" / engine / label


def is_complete(root: PurePath, exe: PurePath) -> bool:
    return os.path.exists(root / COMPLETE) and os.path.exists(exe) and not damage(root)


def damage(root: PurePath) -> list[str]:
    """The programs and libraries that are gone, or not of the size that they were installed with."""
    sizes = files.read_rebuildable(Path(root, COMPLETE)).get("sizes", {})
    return [str(root / name) for name, length in sizes.items() if (stamp(Path(root, name)) or [-1])[0] != length]


def damaged_copy(root: Path) -> Path:
    """Where a damaged build waits while it is being replaced."""
    return root.with_name(f".{root.name}.damaged")


def installed(engine: str) -> list[str]:
    return [path.parent.name for path in (home.root() / "engines" / engine).glob(f"[!.]*/{COMPLETE}")]


def is_ours(root: PurePath) -> bool:
    return os.path.exists(root / created.LIST)


def every() -> list[Path]:
    return sorted(path.parent for path in home.root().glob(f"engines/*/*/{created.LIST}"))


def files_of(root: Path) -> list[Path]:
    """What Pinwright put in a build's folder. The mark comes first, so that half a build never counts as one."""
    found = created.files_in(root)
    if not found and is_ours(root):
        # An install that was killed has no list yet, and formats 1 and 2 kept none. What came later is the user's.
        finished = (root / COMPLETE).stat().st_mtime_ns if (root / COMPLETE).exists() else math.inf
        paths = [root / name for name in created.walk(root)]
        sized = {root / name for name in files.read_rebuildable(root / COMPLETE).get("sizes", {})}
        found = [p for p in paths if p in sized or p.suffix == ".pyc" or p.lstat().st_mtime_ns <= finished]
        found.append(root / created.LIST)
    return sorted(found, key=lambda path: path != root / COMPLETE)


@contextlib.contextmanager
def installing(root: Path, version: str | None, watched: Sequence[str] = ()) -> Iterator[list[Path]]:
    """Environments hold their own path and cannot be moved into place, so a mark written last says "complete".

    The mark notes the size of what matches `watched`, and of the absolute paths that the caller adds to the list.
    A damaged build waits beside the folder until its replacement is complete, and returns if there is none.
    """
    damaged = damaged_copy(root)
    if not is_ours(root):
        created.set_aside(root)
    elif damaged.exists() or not (root / COMPLETE).exists():  # what a killed install left
        created.remove(root, files_of(root))
        created.set_aside(root)
    else:
        root.rename(damaged)
    root.mkdir(parents=True)
    (root / created.LIST).touch()
    fixed: list[Path] = []
    try:
        yield fixed
        if sys.platform != "win32":
            os.sync()
        found = [path.relative_to(root) for pattern in watched for path in root.glob(pattern) if path.is_file()]
        sizes = {str(path): (root / path).stat().st_size for path in found + fixed if path.name != created.LIST}
        created.record_all(root, COMPLETE)
        disk.write_json(root / COMPLETE, {"version": version, "sizes": sizes})
    except BaseException:
        shutil.rmtree(root, ignore_errors=True)
        if damaged.exists():
            damaged.rename(root)
        raise
    if damaged.exists():
        _retire(damaged, root)


def _retire(damaged: Path, root: Path) -> None:
    """Deletes a build that has been replaced. What the user kept in its folder goes back where it was."""
    created.remove(damaged, files_of(damaged))
    theirs = [name for name in created.walk(damaged) if not os.path.lexists(root / name)]
    for name in theirs:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (damaged / name).rename(root / name)
    created.remove(damaged, [damaged / name for name in theirs])
    created.set_aside(damaged)
