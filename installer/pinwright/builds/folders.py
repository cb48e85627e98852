"""The folders of the builds that Pinwright fetches."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

from pinwright import files, home
from pinwright.machine.facts import Machine
from pinwright.machine.paths import home_on

OURS, COMPLETE = ".pinwright-owned", "pinwright-install.json"


def managed_root(machine: Machine, engine: str, label: str) -> PurePath:
    return home_on(machine) / "engines" / engine / label


def is_complete(root: PurePath, exe: PurePath) -> bool:
    return os.path.exists(root / COMPLETE) and os.path.exists(exe)


def installed(engine: str, suffix: str = "") -> list[str]:
    found = (home.root() / "engines" / engine).glob(f"*{suffix}/{COMPLETE}")
    return [path.parent.name.removesuffix(suffix) for path in found]


@contextlib.contextmanager
def installing(root: Path, version: str | None) -> Iterator[None]:
    """Environments hold their own path and cannot be moved into place, so a mark written last says "complete"."""
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    (root / OURS).touch()
    yield
    if sys.platform != "win32":
        os.sync()
    files.write_json(root / COMPLETE, {"version": version})
