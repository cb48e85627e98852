"""Seeded buffers that are in pinned RAM, in VRAM or in both, and the check that they still hold their seed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pinwright_bridge import PAGE
from pinwright_bridge.allocators import Block
from pinwright_bridge.driver import Driver
from pinwright_bridge.pages import view

BLOCKS = 1024
SEED_SHIFT = 40  # a word's number is its tensor's seed, then its place in the tensor


def seeded(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Returns the pseudo-random value of each word number. It is the host's copy of `seeded` in kernels.cu."""
    z = (words + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[np.uint64] = z ^ (z >> np.uint64(31))
    return mixed


def seeded_bytes(seed: int, start: int, size: int) -> NDArray[np.int8]:
    """Returns what a tensor with this seed should contain from byte `start` on."""
    first = (seed << SEED_SHIFT) + start // 8
    return seeded(np.arange(first, first + size // 8, dtype=np.uint64)).view(np.int8)


@dataclass(frozen=True)
class Region:
    """Bytes `start` to `start + size` of a tensor. `host` is None in VRAM."""

    start: int
    size: int
    device: int
    host: int | None = None


@dataclass(frozen=True)
class Tensor:
    """A buffer that is stored in regions. Where they overlap, the first is the one that is read."""

    name: str
    seed: int
    regions: list[Region]

    @property
    def size(self) -> int:
        return max((region.start + region.size for region in self.regions), default=0)

    def _first_word(self, region: Region) -> int:
        return (self.seed << SEED_SHIFT) + region.start // 8

    def pointer(self, offset: int) -> int:
        """Returns the GPU's address of the byte at this offset."""
        return next(r.device + offset - r.start for r in self.regions if 0 <= offset - r.start < r.size)

    def fill(self, driver: Driver) -> None:
        """Queues the kernels that fill every region from the seed."""
        for region in self.regions:
            driver.launch("fill", BLOCKS, [region.device, region.size // 16, self._first_word(region)])

    def write(self, driver: Driver, offset: int, data: NDArray[np.int8]) -> None:
        """Writes data to every region that covers the offset.

        Pinned RAM is written by the CPU, so that reading it back proves that both sides see one page.
        """
        for region in self.regions:
            at = offset - region.start
            if not 0 <= at < region.size:
                continue
            if region.host is None:
                driver.upload(region.device + at, data.ctypes.data, data.size)
                driver.synchronize()
            else:
                view(region.host + at, data.size)[:] = data.view(np.uint8)

    def queue_audit(self, driver: Driver, bad: int) -> None:
        """Queues the kernels that compare every word with its seed, and note a mismatch at `bad`."""
        for region in self.regions:
            driver.launch("audit", BLOCKS, [region.device, region.size // 16, self._first_word(region), bad])

    def lost_page(self) -> int | None:
        """Returns the offset of the first page where the CPU does not see what the GPU wrote, if any."""
        for region in self.regions:
            if region.host is not None:
                seen = view(region.host, region.size).view(np.uint64)[:: PAGE // 8]
                words = np.arange(len(seen), dtype=np.uint64) * np.uint64(PAGE // 8)
                wrong = np.flatnonzero(seen != seeded(words + np.uint64(self._first_word(region))))
                if len(wrong):
                    return region.start + int(wrong[0]) * PAGE
        return None


def pinned_regions(blocks: Sequence[Block], limit: int | None = None) -> list[Region]:
    """Returns consecutive blocks as the regions of one tensor of at most `limit` bytes."""
    regions = []
    start = 0
    for block in blocks:
        size = (block.size if limit is None else min(block.size, limit - start)) // 16 * 16
        if size > 0:
            regions.append(Region(start, size, block.device, block.host))
        start += block.size
    return regions
