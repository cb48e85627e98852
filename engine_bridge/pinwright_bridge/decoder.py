"""A small attention-and-experts decoder over the rehearsal's pins. It tests the memory path, not a model."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinwright_bridge.allocators import Block, Staging
from pinwright_bridge.driver import Driver
from pinwright_bridge.tensors import BLOCKS, SEED_SHIFT, Region, Tensor, pinned_regions, seeded_bytes

WIDTH = 64
EXPERT = WIDTH * WIDTH
COLUMNS = 2560
ROW = COLUMNS * 4
CHUNKS = 3
DEPTHS = (0.1, 0.9)
FREE_STEPS = 2
KV_SEED = 1
BANK_SEED = 1 << 12
NEEDLE_SEED = 1 << 20
MASK_SEED = 1 << 21


@dataclass(frozen=True)
class Geometry:
    """The decoder's sizes: bytes in a `cell`, cells `resident` in VRAM, and prompt `rows` in a chunk."""

    layers: int
    cells: int
    cell: int
    resident: int
    rows: int

    @property
    def vram(self) -> int:
        return self.layers * min(self.resident, self.cells) * self.cell + self.rows * ROW


class Decoder:
    """Decodes a few tokens through the pinned blocks, to prove that the GPU reads them correctly.

    Layers with no host copy keep every cell in VRAM. With no bank pinned, one small bank is in VRAM too.
    """

    def __init__(
        self,
        driver: Driver,
        shape: Geometry,
        host_kv: Sequence[Sequence[Block]],
        banks: Sequence[Sequence[Block]],
        staging: Staging,
    ) -> None:
        self._driver = driver
        self._shape = shape
        self._staging = staging
        self._host_kv = host_kv
        self._host_banks = banks
        self._owner = ExitStack()
        self._streamed_bytes = 0
        self._streamed_seconds = 0.0

    def prepare(self) -> None:
        """Loads the kernels, allocates the VRAM, and fills every tensor from its seed."""
        shape = self._shape
        self._driver.load(files(__package__).joinpath("kernels.ptx").read_text(encoding="utf-8"))
        self._input = self._allocate_vram(max(shape.cell, WIDTH))
        self._output = self._allocate_vram(COLUMNS * 8)
        self._streamed = max(0, shape.cells - shape.resident) * shape.cell if self._host_kv else 0
        total = shape.cells * shape.cell
        self._layers = []
        for layer in range(shape.layers):
            window = Region(self._streamed, total - self._streamed, self._allocate_vram(total - self._streamed))
            copy = pinned_regions(self._host_kv[layer], total) if self._host_kv else []
            self._layers.append(Tensor(f"KV layer {layer}", KV_SEED + layer, [window, *copy]))
        regions = [pinned_regions(blocks) for blocks in self._host_banks]
        if all(sum(region.size for region in bank) < EXPERT for bank in regions):
            regions.append([Region(0, 16 * EXPERT, self._allocate_vram(16 * EXPERT))])
        self._banks = [Tensor(f"bank {n}", BANK_SEED + n, bank) for n, bank in enumerate(regions)]
        for tensor in self._layers + self._banks:
            tensor.fill(self._driver)
        self._driver.synchronize()

    def run(self) -> dict[str, Any]:
        """Decodes, and returns the tokens, the needles and `faults`, which is empty if all data was intact."""
        state, faults = self._prefill()
        tokens = []
        needles = []
        for number, depth in enumerate(DEPTHS):
            cell = int(self._shape.cells * depth)
            state, found = self._find_needle(state, number, cell)
            tokens.append(int(state.argmax()))
            needles.append({"depth": depth, "cell": cell, "found": found})
            if not found:
                faults.append(f"the needle at depth {depth:.0%} (cell {cell}) was not found")
        for _ in range(FREE_STEPS):
            for layer in self._layers:
                mask = seeded_bytes(MASK_SEED + layer.seed, 0, self._shape.cell)
                state, _, _ = self._step(layer, state, np.resize(state, self._shape.cell) ^ mask)
            tokens.append(int(state.argmax()))
        speed = self._streamed_bytes / self._streamed_seconds
        return {"tokens": tokens, "state": state.tolist(), "needles": needles, "faults": faults + self._audit(),
                "host_kv_bytes_per_second": speed}  # fmt: skip

    def close(self) -> None:
        self._owner.close()

    def _allocate_vram(self, size: int) -> int:
        pointer = self._driver.device_alloc(max(size, 1))
        self._owner.callback(self._driver.device_free, pointer)
        return pointer

    def _put(self, pointer: int, data: NDArray[Any]) -> None:
        self._driver.upload(pointer, data.ctypes.data, data.nbytes)
        self._driver.synchronize()

    def _results(self, count: int) -> NDArray[np.uint64]:
        out = np.empty(count, np.uint64)
        self._driver.download(out.ctypes.data, self._output, out.nbytes)
        return out

    def _prefill(self) -> tuple[NDArray[np.int8], list[str]]:
        """Sends the prompt rows through the staging buffers. Returns the first state, and any fault."""
        rows = self._shape.rows
        target = self._allocate_vram(rows * ROW)
        columns = np.arange(COLUMNS, dtype=np.uint64) * np.uint64(7) % np.uint64(101)
        places = np.arange(CHUNKS * rows, dtype=np.uint64)
        marks = places % np.uint64(251)

        def fill(chunk: int, buffer: NDArray[np.uint8]) -> None:
            mine = marks[chunk * rows : (chunk + 1) * rows, None].astype(np.float32)
            np.add(mine, columns.astype(np.float32), out=buffer.view(np.float32).reshape(rows, COLUMNS))

        self._put(self._output, np.zeros(COLUMNS, np.uint64))
        for chunk in self._staging.send(rows * ROW, CHUNKS, target, fill):
            self._driver.launch("ingest", BLOCKS, [target, rows, COLUMNS, chunk * rows, self._output])
        sums = self._results(COLUMNS)
        weights = places + np.uint64(1)
        intact = np.array_equal(sums, columns * weights.sum() + (marks * weights).sum())
        state = _squash(sums.reshape(-1, WIDTH).sum(axis=0).astype(np.int64))
        return state, [] if intact else ["the prompt rows changed on their way through the staging buffers"]

    def _find_needle(self, state: NDArray[np.int8], number: int, cell: int) -> tuple[NDArray[np.int8], bool]:
        """Plants a key in one cell of each layer. Returns the state, and whether attention found them all."""
        size = self._shape.cell
        found = True
        for layer in self._layers:
            signs = seeded_bytes(NEEDLE_SEED + layer.seed, number * size, size)
            key = np.where(signs < 0, -127, 127).astype(np.int8)
            wanted = int(key[:WIDTH].astype(np.int64) @ state)
            layer.write(self._driver, cell * size, key)
            state, winner, value = self._step(layer, state, key)
            layer.write(self._driver, cell * size, seeded_bytes(layer.seed, cell * size, size))
            found &= (winner, value) == (cell, wanted)
        return state, found

    def _step(
        self, layer: Tensor, state: NDArray[np.int8], query: NDArray[np.int8]
    ) -> tuple[NDArray[np.int8], int, int]:
        """Runs one layer, and returns the new state, the winning cell and its value.

        It attends, reads the winner's value, and routes to an expert.
        """
        winner = self._attend(layer, query)
        value = int(self._project(layer.pointer(winner * self._shape.cell), 1, state)[0])
        banks = [bank for bank in self._banks if bank.size >= EXPERT]
        route = (abs(value) + 1) * 2654435761 + winner
        bank = banks[route % len(banks)]
        expert = bank.pointer(route // len(banks) % (bank.size // EXPERT) * EXPERT)
        return _squash(self._project(expert, WIDTH, state) + value + state), winner, value

    def _attend(self, layer: Tensor, query: NDArray[np.int8]) -> int:
        """Returns the number of the cell that best matches the query."""
        cell = self._shape.cell
        self._put(self._input, query)
        self._put(self._output, np.zeros(1, np.uint64))
        started = time.perf_counter()
        for region in layer.regions:
            size = region.size if region.host is None else min(region.size, self._streamed - region.start)
            if size > 0:
                args = [region.device, size // cell, cell // 16, region.start // cell, self._input, self._output]
                self._driver.launch("attend", BLOCKS, args)
        best = int(self._results(1)[0])
        self._streamed_seconds += time.perf_counter() - started
        self._streamed_bytes += self._streamed
        return ~best & 0xFFFFFFFF

    def _project(self, weights: int, rows: int, state: NDArray[np.int8]) -> NDArray[np.int64]:
        self._put(self._input, state)
        self._driver.launch("project", 1, [weights, rows, self._input, self._output])
        return self._results(rows).view(np.int64)

    def _audit(self) -> list[str]:
        """Returns a fault for each tensor that no longer matches its seed.

        One wrong cell in a million seldom changes a token, so every word is compared with its seed as well.
        """
        tensors = {tensor.seed: tensor for tensor in self._layers + self._banks}
        self._put(self._output, np.zeros(1, np.uint64))
        for tensor in tensors.values():
            tensor.queue_audit(self._driver, self._output)
        faults = []
        for tensor in tensors.values():
            offset = tensor.lost_page()
            if offset is not None:
                faults.append(f"{tensor.name}: the CPU and the GPU disagree on the page at byte {offset}")
        bad = int(self._results(1)[0])
        if bad:
            seed, word = divmod(~bad & (1 << 64) - 1, 1 << SEED_SHIFT)
            faults.append(f"{tensors[seed].name}: the GPU read wrong data at byte {word * 8}")
        return faults


def _squash(values: NDArray[np.int64]) -> NDArray[np.int8]:
    return (values % 251 - 125).astype(np.int8)
