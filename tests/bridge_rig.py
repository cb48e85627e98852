"""Scenarios that run unchanged on the fake driver and on a real GPU."""

import itertools
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from pinwright_bridge import MIB
from pinwright_bridge.allocators import ExpertBanks, KvHostCopy, Pinner, Staging
from pinwright_bridge.decoder import Decoder, Geometry
from pinwright_bridge.pages import Pages
from pinwright_bridge.ram import Floor

CELL = 1056


@contextmanager
def pinner_on(driver, prefault=False):
    with closing(Pages(prefault=prefault, huge=prefault)) as pages:
        yield Pinner(driver, pages, Floor(0))


def decode(driver, cells, resident, layers=2, method="register", tamper=None):
    """With `resident` equal to `cells`, no KV cell is in host memory."""
    with pinner_on(driver, prefault=True) as pinner, ExitStack() as owner:
        kv = owner.enter_context(closing(KvHostCopy(pinner, layers, cells * CELL + 1024, CELL, [method])))
        if resident < cells:
            kv.hold()
        banks = owner.enter_context(closing(ExpertBanks(pinner, 3, 2 * MIB)))
        banks.hold()
        staging = owner.enter_context(closing(Staging(pinner)))
        shape = Geometry(layers, cells, CELL, resident, rows=64)
        decoder = owner.enter_context(closing(Decoder(driver, shape, kv.buffers, banks.buffers, staging)))
        decoder.prepare()
        if tamper:
            tamper(kv, banks)
        return decoder.run()


class CarelessStaging(Staging):
    def _await_upload(self, slot):
        pass


# Two runs back to back: (KiB, chunks, forced pageable) for each. The second reuses, shrinks or grows the buffers.
RUNS = list(itertools.product((64, 256), (1, 2, 5), (False, True)))
DMA_CASES = list(itertools.product(RUNS, RUNS))


def staged_chunks_arrive(driver, runs, staging_class=Staging, delay=lambda: None):
    """Whether each chunk reached the device as it was written, when every copy starts late."""
    size = max(kib for kib, _, _ in runs) * 1024
    total = sum(chunks for _, chunks, _ in runs)
    target, zero, sums = driver.device_alloc(size), np.zeros(total, np.uint64), driver.device_alloc(8 * total)
    driver.upload(sums, zero.ctypes.data, zero.nbytes)
    expected = []
    with pinner_on(driver) as pinner, closing(staging_class(pinner)) as staging:
        for kib, chunks, pageable in runs:
            staging.force_pageable, rows = pageable, kib * 256

            def fill(_, buffer, rows=rows):
                expected.append((len(expected) + 1) * rows * (rows + 1) // 2)
                buffer.view(np.float32)[:] = len(expected)
                delay()

            for _ in staging.send(kib * 1024, chunks, target, fill):
                driver.launch("ingest", 256, [target, rows, 1, 0, sums + 8 * (len(expected) - 1)])
        driver.download(zero.ctypes.data, sums, zero.nbytes)
    driver.device_free(target)
    driver.device_free(sums)
    return zero.tolist() == expected
