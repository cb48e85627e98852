"""Locks between Pinwright's processes. The system frees the lock of one that was killed."""

from typing import TYPE_CHECKING

from pinwright.system import home

if TYPE_CHECKING:
    from filelock import BaseFileLock


def named(name: str) -> "BaseFileLock":
    """Returns the lock of this name, not yet acquired. Acquiring it with a time-out may raise TimeoutError."""
    from filelock import FileLock  # slow to import, and a plan takes no lock

    return FileLock(home.root() / "locks" / f"{name}.lock")
