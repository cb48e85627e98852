"""A fake for the CUDA driver with the field's behaviours, and the kernels in NumPy.

It stands in for WDDM and WSL, and for a GPU in CI. The NumPy kernels are also the GPU tests' reference.
"""

import ctypes

import numpy as np

from pinwright_bridge import GIB
from pinwright_bridge.driver import DriverError, Unavailable
from pinwright_bridge.pages import Mapping, view

OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"
SHIFT = 1 << 50  # no process has an address this high, so a mixed-up pointer cannot work by luck


def splitmix(first, count):
    z = np.arange(first + 1, first + count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> np.uint64(shift)) * np.uint64(factor)
    return z ^ z >> np.uint64(31)


class FakeDriver:
    def __init__(self, alloc_cap=None, pool=None, stays_spent=False, starves_vram=False, pointer_differs=False,
                 vram=8 * GIB, kernels=True, fault=None):  # fmt: skip
        self.alloc_cap, self.pool, self.stays_spent, self.starves_vram = alloc_cap, pool, stays_spent, starves_vram
        self.pointer_differs, self.vram, self.kernels = pointer_differs, vram, kernels
        self.allocated, self.registered, self.on_device = {}, {}, {}
        self.fault = fault  # what registering answers, if not a refusal
        self.spent, self.largest_call, self.queue = False, 0, []

    @property
    def pinned(self):
        return sum(m.size for m in self.allocated.values()) + sum(self.registered.values())

    def _charge(self, call, size, capped=False):
        self.largest_call = max(self.largest_call, size)
        if self.pool is not None and self.pinned + size > self.pool:
            self.spent = True
            raise DriverError(call, OUT_OF_MEMORY)
        if capped or (self.spent and self.stays_spent):
            raise DriverError(call, OUT_OF_MEMORY)

    def describe(self):
        return {"total": self.vram, "integrated": True}

    def use(self, ordinal):
        pass

    def free_vram(self):
        return self.vram - sum(m.size for m in self.on_device.values())

    def host_alloc(self, size):
        held = sum(m.size for m in self.allocated.values())
        self._charge("cuMemHostAlloc", size, self.alloc_cap is not None and held + size > self.alloc_cap)
        mapping = Mapping(size)
        self.allocated[mapping.address] = mapping
        return mapping.address

    def host_free(self, address):
        view(address, min(self.allocated[address].size, 1 << 20))[:] = 0xDD
        self.allocated.pop(address).close()

    def register(self, address, size):
        if not size:
            raise DriverError("cuMemHostRegister", "CUDA_ERROR_INVALID_VALUE")
        if self.fault:
            raise DriverError("cuMemHostRegister", self.fault)
        self._charge("cuMemHostRegister", size)
        self.registered[address] = size

    def unregister(self, address):
        del self.registered[address]

    def device_pointer(self, address):
        return address + SHIFT if self.pointer_differs and address in self.registered else address

    def device_alloc(self, size):
        if size > self.free_vram() or (self.spent and self.starves_vram):
            raise DriverError("cuMemAlloc", OUT_OF_MEMORY)
        mapping = Mapping(size)
        self.on_device[mapping.address] = mapping
        return mapping.address

    def device_free(self, pointer):
        self.synchronize()
        self.on_device.pop(pointer).close()

    def _is_pinned(self, address):
        ranges = {**{a: m.size for a, m in self.allocated.items()}, **self.registered}
        return any(0 <= address - start < size for start, size in ranges.items())

    def upload(self, pointer, address, size):
        """From pinned memory the copy is as late as it may be. Pageable memory is read at once, as CUDA does."""
        early = None if self._is_pinned(address) else ctypes.string_at(address, size)

        def copy():
            source = early or (address if self._is_pinned(address) else bytes(size))
            ctypes.memmove(pointer, source, size)

        self.queue.append(copy)

    def download(self, address, pointer, size):
        self.synchronize()
        ctypes.memmove(address, pointer, size)

    def mark(self):
        self.queue.append(event := lambda: None)
        return event

    def wait(self, event):
        while event in self.queue:
            self.queue.pop(0)()

    def synchronize(self):
        self.wait(self.mark())

    def load(self, source):
        if not self.kernels:
            raise Unavailable("this driver cannot compile the kernels for this card")

    def launch(self, kernel, blocks, args):
        self.queue.append(lambda: getattr(self, f"_{kernel}")(*args))

    def _array(self, pointer, count, dtype):
        if pointer >= SHIFT:
            pointer -= SHIFT
        elif self.pointer_differs and any(0 <= pointer - start < size for start, size in self.registered.items()):
            raise DriverError("cuStreamSynchronize", "CUDA_ERROR_ILLEGAL_ADDRESS")
        return view(pointer, count * np.dtype(dtype).itemsize).view(dtype)

    def _fill(self, data, pairs, first):
        self._array(data, 2 * pairs, np.uint64)[:] = splitmix(first, 2 * pairs)

    def _audit(self, data, pairs, first, bad):
        wrong = np.flatnonzero(self._array(data, 2 * pairs, np.uint64) != splitmix(first, 2 * pairs))
        if len(wrong):
            out = self._array(bad, 1, np.uint64)
            out[0] = max(int(out[0]), 2**64 - 1 - first - int(wrong[0]) // 2 * 2)

    def _ingest(self, rows, count, columns, first, sums):
        data = self._array(rows, count * columns, np.float32).reshape(count, columns).astype(np.uint64)
        self._array(sums, columns, np.uint64)[:] += np.arange(first + 1, first + count + 1, dtype=np.uint64) @ data

    def _attend(self, cells, count, vectors, first, query, best):
        keys = self._array(cells, count * vectors * 16, np.int8).reshape(count, -1)
        scores = keys.astype(np.int32) @ self._array(query, vectors * 16, np.int8).astype(np.int32)
        out, top = self._array(best, 1, np.uint64), int(scores.argmax())
        out[0] = max(int(out[0]), (int(scores[top]) + 2**30) << 32 | 2**32 - 1 - first - top)

    def _project(self, weights, rows, state, out):
        matrix = self._array(weights, rows * 64, np.int8).reshape(rows, 64).astype(np.int64)
        self._array(out, rows, np.int64)[:] = matrix @ self._array(state, 64, np.int8).astype(np.int64)
