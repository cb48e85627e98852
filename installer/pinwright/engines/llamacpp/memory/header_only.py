"""A hub model's header, read by Range requests, and a file of its full length that holds nothing more."""

import contextlib
import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from pinwright.store import hub, owned
from pinwright.store.hub import header_of, shards_of
from pinwright.store.hub_files import Download, HubFile
from pinwright.system import home
from pinwright.system.units import MIB

FSCTL_SET_SPARSE = 0x900C4
TRIAL_HOLE = 16 * MIB


def _allow_holes(file: IO[bytes]) -> bool:
    """Makes a file sparse, and returns whether that worked. Some file systems would write every zero."""
    if sys.platform == "win32":
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        returned = ctypes.c_uint32()
        return bool(
            ctypes.windll.kernel32.DeviceIoControl(
                handle, FSCTL_SET_SPARSE, None, 0, None, 0, ctypes.byref(returned), None
            )
        )
    else:  # noqa: RET505 - mypy follows only this form
        file.truncate(TRIAL_HOLE)
        taken = os.fstat(file.fileno()).st_blocks * 512
        file.truncate(0)
        return taken < TRIAL_HOLE


@cache
def _header_bytes(repo: str, revision: str, name: str, length: int) -> bytes:
    file = HubFile(name=name, size=length)
    download = Download(repo=repo, revision=revision, files=[file])
    return hub.read_range(download, file, 0, header_of(repo, revision, name, length).length)


@contextlib.contextmanager
def of(download: Download, name: str) -> Iterator[Path | None]:
    """Writes temporary sparse copies of a hub file's shards, with only their headers, and yields the first.

    Yields None where the disk does not support sparse files.
    """
    cache_folder = home.root() / "cache"
    cache_folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sizing-", dir=cache_folder) as folder:
        paths = []
        for shard in shards_of(download, name):
            paths.append(Path(folder, PurePosixPath(shard.name).name))
            owned.claim(paths[-1])  # so that `prune` finds it after a kill
            with paths[-1].open("wb") as file:
                if not _allow_holes(file):
                    yield None
                    return
                file.write(_header_bytes(download.repo, download.revision, shard.name, shard.size))
                if file.tell() < shard.size:
                    file.seek(shard.size - 1)  # on Windows, truncate would fill the hole
                    file.write(b"\0")
        yield paths[0]
