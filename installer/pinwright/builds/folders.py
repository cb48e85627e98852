"""The folders of the builds that Pinwright fetches."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from pinwright import files, home
from pinwright.files import stamp
from pinwright.machine.facts import Machine
from pinwright.machine.paths import home_on

OURS, COMPLETE = ".pinwright-owned", "pinwright-install.json"


def managed_root(machine: Machine, engine: str, label: str) -> PurePath:
    return home_on(machine) / "engines" / engine / label


def is_complete(root: PurePath, exe: PurePath) -> bool:
    return os.path.exists(root / COMPLETE) and os.path.exists(exe) and not damage(root)


def damage(root: PurePath) -> list[str]:
    """The programs and libraries that are gone, or not of the size that they were installed with."""
    sizes = files.read_rebuildable(Path(root, COMPLETE)).get("sizes", {})
    return [str(root / name) for name, length in sizes.items() if (stamp(Path(root, name)) or [-1])[0] != length]


def is_watched(root: PurePath) -> bool:
    return "sizes" in files.read_rebuildable(Path(root, COMPLETE))


def installed(engine: str) -> list[str]:
    return [path.parent.name for path in (home.root() / "engines" / engine).glob(f"*/{COMPLETE}")]


@contextlib.contextmanager
def installing(root: Path, version: str | None, watched: Sequence[str] = ()) -> Iterator[list[Path]]:
    """Environments hold their own path and cannot be moved into place, so a mark written last says "complete".

    The mark notes the size of what matches `watched`, and of the absolute paths that the caller adds to the list.
    """
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    (root / OURS).touch()
    fixed: list[Path] = []
    try:
        yield fixed
    except BaseException:
        shutil.rmtree(root, ignore_errors=True)
        raise
    if sys.platform != "win32":
        os.sync()
    found = [path.relative_to(root) for pattern in watched for path in root.glob(pattern) if path.is_file()]
    sizes = {str(path): (root / path).stat().st_size for path in found + fixed}
    files.write_json(root / COMPLETE, {"version": version, "sizes": sizes})
