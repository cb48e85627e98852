"""Anonymous memory to register, faulted in outside the driver where that is allowed."""

import ctypes
import mmap
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pinwright_bridge import MIB, PAGE

HUGE_PAGE = 2 * MIB
MADV_DONTFORK = 10
MADV_HUGEPAGE = 14
MADV_POPULATE_WRITE = 23
POPULATE_CHUNK = 64 * MIB
POPULATE_THREADS = 8


def view(address: int, size: int) -> NDArray[np.uint8]:
    """Returns the memory at an address as an array, without copying it."""
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


def advise(address: int, size: int, advice: int) -> None:
    """Calls madvise on Linux. A refusal is ignored, since the driver then faults the pages in itself."""
    if sys.platform == "linux":
        # Through ctypes, because mmap.madvise holds the interpreter lock.
        ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), advice)


def huge_pages_help(size: int, buddyinfo: Path = Path("/proc/buddyinfo")) -> bool:
    """Whether free huge pages can cover at least half of `size`.

    On fragmented RAM each huge fault compacts memory, which turns seconds into minutes.
    """
    if not buddyinfo.exists():
        return False
    zones = [line.split()[4:] for line in buddyinfo.read_text().splitlines()]
    blocks = ((int(count), PAGE << order) for zone in zones for order, count in enumerate(zone))
    return sum(count * block for count, block in blocks if block >= HUGE_PAGE) >= size // 2


class Mapping:
    """Owns one anonymous range. No page of it is touched here."""

    def __init__(self, size: int, huge: bool = False) -> None:
        slack = HUGE_PAGE if huge else 0
        if sys.platform == "win32":
            self._map = mmap.mmap(-1, size + slack)
        else:
            self._map = mmap.mmap(-1, size + slack, flags=mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._map))
        self.address = start + (-start % HUGE_PAGE if huge else 0)
        self.size = size
        self._faults: list[Future[None]] = []
        advise(self.address, size, MADV_DONTFORK)
        if huge:
            advise(self.address, size, MADV_HUGEPAGE)

    def populate(self, pool: ThreadPoolExecutor) -> None:
        """Starts faulting in the pages, in the background."""
        self._faults = [
            pool.submit(advise, self.address + at, min(POPULATE_CHUNK, self.size - at), MADV_POPULATE_WRITE)
            for at in range(0, self.size, POPULATE_CHUNK)
        ]

    def settle(self) -> None:
        """Waits until `populate` has finished."""
        wait(self._faults)

    def close(self) -> None:
        self.settle()
        self._map.close()


class Pages:
    """Hands out mappings. With `prefault`, the next one is populated while the driver registers this one."""

    def __init__(self, prefault: bool, huge: bool) -> None:
        self._prefault = prefault
        self._huge = huge
        self._pool = ThreadPoolExecutor(min(POPULATE_THREADS, os.cpu_count() or 1))
        self._next: Mapping | None = None

    def take(self, size: int, upcoming: int = 0) -> Mapping:
        """Returns a mapping of `size` bytes, and starts preparing one of `upcoming` bytes."""
        if self._next and self._next.size == size:
            mapping = self._next
            self._next = None
        else:
            self.drop_spare()
            mapping = self._start(size)
        if upcoming and self._prefault:
            self._next = self._start(upcoming)
        mapping.settle()
        return mapping

    def _start(self, size: int) -> Mapping:
        mapping = Mapping(size, self._huge and size >= HUGE_PAGE)
        if self._prefault:
            mapping.populate(self._pool)
        return mapping

    def drop_spare(self) -> None:
        """Unmaps the mapping that was prepared in advance, if there is one."""
        if self._next:
            self._next.close()
            self._next = None

    def retire(self, mapping: Mapping) -> None:
        """Unmaps in the background, so that the driver can go on to release the next range."""
        self._pool.submit(mapping.close)

    def close(self) -> None:
        self.drop_spare()
        self._pool.shutdown()
