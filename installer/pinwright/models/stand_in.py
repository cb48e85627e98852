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

from pinwright import home
from pinwright.models import gguf, hub
from pinwright.models.download import Download, HubFile
from pinwright.store import created
from pinwright.units import MIB

FSCTL_SET_SPARSE = 0x900C4
TRIAL_HOLE = 16 * MIB


def remote_header(download: Download) -> gguf.Header:
    shards = _shards(download, download.files[0].name)
    return gguf.join([_header_of(download.repo, download.revision, file.name, file.size) for file in shards])


@cache  # a run plans several times
def _header_of(repo: str, revision: str, name: str, length: int) -> gguf.Header:
    file = HubFile(name=name, size=length)
    return gguf.read_header(
        hub.reader(Download(repo=repo, revision=revision, files=[file]), file), length, f"{repo}/{name}"
    )


def _allow_holes(file: IO[bytes]) -> bool:
    """Some file systems would write every zero."""
    if sys.platform == "win32":
        import msvcrt

        handle, returned = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno())), ctypes.c_uint32()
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
    read = hub.reader(Download(repo=repo, revision=revision, files=[file]), file)
    return read(0, _header_of(repo, revision, name, length).length)


@contextlib.contextmanager
def of(download: Download, name: str) -> Iterator[Path | None]:
    """The first shard of the download's file of that name, or None where the disk cannot hold a hole."""
    (cache_folder := home.root() / "cache").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sizing-", dir=cache_folder) as folder:
        paths = []
        for shard in _shards(download, name):
            paths.append(Path(folder, PurePosixPath(shard.name).name))
            created.claim(paths[-1])  # so that `prune` finds it after a kill
            with paths[-1].open("wb") as file:
                if not _allow_holes(file):
                    yield None
                    return
                file.write(_header_bytes(download.repo, download.revision, shard.name, shard.size))
                if file.tell() < shard.size:
                    file.seek(shard.size - 1)  # on Windows, truncate would fill the hole
                    file.write(b"\0")
        yield paths[0]


def _shards(download: Download, name: str) -> list[HubFile]:
    return [file for file in download.files if file.name in gguf.shard_names(name)]
