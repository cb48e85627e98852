"""The three ways in which engines hold pinned RAM. Each allocator owns its blocks and releases them in `close`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pinwright_bridge import GIB, PAGE
from pinwright_bridge.driver import Driver, DriverError
from pinwright_bridge.pages import Mapping, Pages, view
from pinwright_bridge.ram import Floor

LARGEST_CALL = GIB + GIB // 4  # one KV layer of a 1M context in one call, and well below kernel 6.11's 2 GiB


@dataclass(frozen=True)
class Block:
    """One allocation: its address for the CPU and for the GPU, the method that made it, and its release."""

    host: int
    device: int
    size: int
    method: str
    close: Callable[[], None]


class Refused(Exception):
    """The driver refused every method that was tried."""

    def __init__(self, size: int, errors: dict[str, str]) -> None:
        super().__init__(f"{size} bytes refused: {errors}")
        self.size = size
        self.errors = errors


class Pinner:
    """Pins blocks, and keeps the total that each method has pinned."""

    def __init__(
        self, driver: Driver, pages: Pages, floor: Floor, on_step: Callable[[int], None] | None = None
    ) -> None:
        self.driver = driver
        self._pages = pages
        self._floor = floor
        self._on_step = on_step
        self.held: Counter[str] = Counter()

    def pin(self, size: int, methods: Sequence[str], upcoming: int = 0) -> Block:
        """Pins a block by the first method that works, or raises Refused.

        `upcoming` is the size of the next block, whose pages can be prepared meanwhile.
        """
        self._floor.check(size + upcoming)
        errors = {}
        for method in methods:
            try:
                block = self._pin_by(method, size, upcoming if method == methods[0] else 0)
            except (DriverError, OSError) as error:
                errors[method] = str(error)
                self._pages.drop_spare()
                continue
            if self._on_step:
                self._on_step(self.held.total())
            return block
        raise Refused(size, errors)

    def _pin_by(self, method: str, size: int, upcoming: int) -> Block:
        with ExitStack() as undo:
            if method == "alloc":
                host = self.driver.host_alloc(size)
                undo.callback(self.driver.host_free, host)
            else:
                mapping = self._pages.take(size, upcoming)
                undo.callback(self._pages.retire, mapping)
                host = mapping.address
                self.driver.register(host, size)
                undo.callback(self.driver.unregister, host)
            device = self.driver.device_pointer(host)
            self.held[method] += size
            undo.callback(self.held.subtract, {method: size})
            return Block(host, device, size, method, undo.pop_all().close)


def slices(size: int, unit: int) -> list[int]:
    """Returns the sizes of the near-equal calls that pin a buffer. Each but the last has whole units."""
    count = -(-size // LARGEST_CALL)
    step = -(-size // (count * unit)) * unit
    return [min(step, size - at) for at in range(0, size, step)]


class _Buffers:
    """Equal buffers, pinned one after another. After a refusal, `buffers` has those pinned so far."""

    def __init__(self, pinner: Pinner, count: int, calls: list[int], methods: Sequence[str]) -> None:
        self._pinner = pinner
        self._count = count
        self._methods = methods
        self.calls = calls
        self.buffers: list[list[Block]] = []
        self._owner = ExitStack()

    def hold(self) -> None:
        """Pins every buffer, and keeps them pinned until `close`."""
        upcoming = iter([*self.calls * self._count, 0][1:])
        for _ in range(self._count):
            self.buffers.append([])
            for size in self.calls:
                block = self._pinner.pin(size, self._methods, next(upcoming))
                self.buffers[-1].append(self._owner.enter_context(closing(block)))

    @property
    def blocks(self) -> list[Block]:
        return [block for buffer in self.buffers for block in buffer]

    def close(self) -> None:
        self._owner.close()


class KvHostCopy(_Buffers):
    """One buffer a layer, by the plan's methods in the plan's order. No cell straddles two calls."""

    def __init__(self, pinner: Pinner, layers: int, size: int, cell: int, methods: Sequence[str]) -> None:
        super().__init__(pinner, layers, slices(size, cell), methods)


class ExpertBanks(_Buffers):
    """Banks of weights. The driver calls a zero-byte range an invalid value, so an empty bank takes one byte."""

    def __init__(self, pinner: Pinner, banks: int, size: int, methods: Sequence[str] = ("register",)) -> None:
        super().__init__(pinner, banks, slices(max(size, 1), PAGE), methods)


@dataclass
class _Slot:
    block: Block | None = None
    upload: object = None


class Staging:
    """Buffers that carry prompt rows to the GPU: none at first, one for a single chunk, two that alternate for more."""

    def __init__(self, pinner: Pinner) -> None:
        self._pinner = pinner
        self._slots = (_Slot(), _Slot())
        self.force_pageable = False
        self.refusal: Refused | None = None

    @property
    def blocks(self) -> list[Block]:
        return [slot.block for slot in self._slots if slot.block]

    def reserve(self, size: int, chunks: int) -> None:
        """Allocates the buffers that this many chunks of `size` bytes need."""
        for slot in self._slots[:chunks]:
            self._fit(slot, size)

    def send(
        self, size: int, chunks: int, target: int, fill: Callable[[int, NDArray[np.uint8]], None]
    ) -> Iterator[int]:
        """Fills and uploads each chunk, then yields its number so that the caller can queue the work that reads it."""
        for chunk in range(chunks):
            slot = self._slots[chunk % 2]
            block = self._fit(slot, size)
            fill(chunk, view(block.host, size))
            self._pinner.driver.upload(target, block.host, size)
            slot.upload = self._pinner.driver.mark()
            yield chunk

    def _await_upload(self, slot: _Slot) -> None:
        if slot.upload is not None:
            upload = slot.upload
            slot.upload = None
            self._pinner.driver.wait(upload)

    def _fit(self, slot: _Slot, size: int) -> Block:
        """Returns the slot's block once its upload is over, replaced if it is too small or must be pageable."""
        self._await_upload(slot)
        old = slot.block
        if old:
            must_unpin = self.force_pageable and old.method != "pageable"
            if old.size >= size and not must_unpin:
                return old
            size = max(size, old.size)
            slot.block = None
            old.close()
        slot.block = self._allocate(size)
        return slot.block

    def _allocate(self, size: int) -> Block:
        """Returns a pinned block, or a pageable one if that is forced or the pin is refused."""
        if not self.force_pageable:
            try:
                return self._pinner.pin(size, ["alloc"])
            except Refused as refusal:
                self.refusal = refusal
        mapping = Mapping(size)
        return Block(mapping.address, 0, size, "pageable", mapping.close)

    def close(self) -> None:
        for slot in self._slots:
            self._await_upload(slot)
            if slot.block:
                block = slot.block
                slot.block = None
                block.close()
