"""Holds a plan's VRAM and every one of its pins at once, then decodes through them."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from pinwright_bridge import GIB, MIB, Emit, Job
from pinwright_bridge.allocators import Block, ExpertBanks, KvHostCopy, Pinner, Refused, Staging
from pinwright_bridge.decoder import ROW, Decoder, Geometry
from pinwright_bridge.driver import Driver, DriverError, Unavailable
from pinwright_bridge.pages import Pages, huge_pages_help
from pinwright_bridge.ram import Floor, FloorReached

VRAM_MARGIN = GIB  # overfilling VRAM from WSL has blue-screened Windows
SMALL = 16 * MIB
SPARE_CELL = 64  # the decoder's own size of a cell, where the plan streams no KV
SPARE_ROWS = 16  # its own number of rows, where the plan stages none


@contextmanager
def open_pinner(job: Job, emit: Emit, total: int) -> Iterator[Pinner]:
    """Opens the driver, and yields a Pinner that reports its progress towards `total` bytes."""
    # Under WSL and Windows engines register before touching, and touched memory may be treated differently.
    native = sys.platform == "linux" and not job.get("dxg", Path("/dev/dxg").exists())
    floor = Floor(job["floor_bytes"], job.get("windows_available_bytes"))
    driver = Driver()
    with closing(Pages(prefault=native, huge=native and huge_pages_help(total))) as pages:
        yield Pinner(driver, pages, floor, lambda done: emit("progress", done=done, total=total))


def run(job: Job, emit: Emit) -> None:
    """Allocates the job's VRAM and pins in order, until a required one fails, and then runs its decode."""
    total = sum(pin["count"] * pin["bytes"] for pin in job["pins"])
    try:
        with open_pinner(job, emit, total) as pinner, ExitStack() as owner:
            rehearsal = Rehearsal(job, emit, pinner, owner)
            complete = rehearsal.hold_vram() and all(map(rehearsal.hold, job["pins"])) and rehearsal.try_more()
            emit("rehearsed", complete=complete, pinned=dict(pinner.held))
            if complete and job.get("decode"):
                rehearsal.decode(job["decode"])
    except Unavailable as error:
        emit("unavailable", reason=str(error))
    except DriverError as error:
        emit("error", message=str(error))


class Rehearsal:
    def __init__(self, job: Job, emit: Emit, pinner: Pinner, owner: ExitStack) -> None:
        self._job = job
        self._emit = emit
        self._pinner = pinner
        self._owner = owner
        self._driver = pinner.driver
        self._staging = owner.enter_context(closing(Staging(pinner)))
        self._staging.force_pageable = job.get("pageable_staging", False)
        self._first_gpu = owner.enter_context(ExitStack())
        self._host_kv: list[list[Block]] = []
        self._banks: list[list[Block]] = []

    def hold_vram(self) -> bool:
        """Allocates the planned VRAM on each GPU, as far as is safe. Returns False if the driver refuses."""
        for ordinal, gpu in reversed(list(enumerate(self._job.get("vram", [])))):
            self._driver.use(ordinal)
            free = self._driver.free_vram()
            # On WDDM, CUDA's figure leaves out what other processes hold.
            size = max(0, min(gpu["bytes"], min(free, gpu.get("nvml_free", free)) - VRAM_MARGIN))
            for at in range(0, size, GIB):
                try:
                    pointer = self._driver.device_alloc(min(GIB, size - at))
                except DriverError as error:
                    self._emit("vram_refused", held=at, planned=gpu["bytes"], message=str(error))
                    return False
                owner = self._owner if ordinal else self._first_gpu
                owner.callback(self._driver.device_free, pointer)
            self._emit("vram", held=size, planned=gpu["bytes"])
        return True

    def hold(self, pin: Job) -> bool:
        """Pins one of the plan's groups of buffers. Returns whether the engine would go on."""
        if pin["name"] == "ple":
            return self._hold_staging(pin)
        group: KvHostCopy | ExpertBanks
        if pin["name"] == "kv":
            cell = self._job.get("decode", {}).get("cell_bytes") or SPARE_CELL
            group = KvHostCopy(self._pinner, pin["count"], pin["bytes"], cell, pin["methods"])
        else:
            group = ExpertBanks(self._pinner, pin["count"], pin["bytes"], pin["methods"])
        self._owner.enter_context(closing(group))
        whole = True
        try:
            group.hold()
        except (Refused, FloorReached) as stop:
            self._report_stop(pin, len(group.buffers), stop)
            whole = False
        if pin["name"] == "kv" and whole:
            self._host_kv.extend(group.buffers)
        else:
            self._banks.extend(group.buffers)
        self._report_held(pin, group.blocks, group.calls)
        return whole or not pin["required"]

    def _hold_staging(self, pin: Job) -> bool:
        stop: Refused | FloorReached | None
        try:
            self._staging.reserve(pin["bytes"], pin["count"])
            stop = self._staging.refusal
        except FloorReached as floor:
            stop = floor
        pinned = [block for block in self._staging.blocks if block.method != "pageable"]
        if stop:
            self._report_stop(pin, len(pinned) + 1, stop)
        self._report_held(pin, pinned, [pin["bytes"]])
        return not stop or not pin["required"]

    def _report_stop(self, pin: Job, number: int, stop: Refused | FloorReached) -> None:
        where = {"pin": pin, "number": number, "pinned": dict(self._pinner.held)}
        if isinstance(stop, Refused):
            self._emit("refused", **where, call_bytes=stop.size, errors=stop.errors)
        else:
            self._emit("floor", **where, what=stop.what, left=stop.left)

    def _report_held(self, pin: Job, blocks: list[Block], calls: list[int]) -> None:
        methods: Counter[str] = Counter()
        for block in blocks:
            methods[block.method] += block.size
        differs = any(block.device != block.host for block in blocks)
        self._emit("held", pin=pin, methods=dict(methods), calls=len(calls), largest_call=max(calls),
                   device_pointer_differs=differs)  # fmt: skip

    def try_more(self) -> bool:
        """Tries a small allocation and a small pin, and returns False if the allocation fails.

        Pins can succeed and leave nothing for the small allocations that an engine makes next.
        """
        try:
            self._driver.device_free(self._driver.device_alloc(SMALL))
        except DriverError as error:
            self._emit("no_headroom", what="device allocation", message=str(error), pinned=dict(self._pinner.held))
            return False
        try:
            self._pinner.pin(SMALL, ["alloc", "register"]).close()
        except Refused as refusal:
            message = "; ".join(refusal.errors.values())
            self._emit("no_headroom", what="pin", message=message, pinned=dict(self._pinner.held))
        except FloorReached:
            pass  # our own floor says nothing about the driver's headroom
        return True

    def decode(self, wanted: Job) -> None:
        """Runs the test decoder through everything that is pinned, and reports its result."""
        started = time.perf_counter()
        cells = max(wanted["cells"], 16)
        staged = min((block.size for block in self._staging.blocks), default=0) // ROW
        rows = staged if len(self._staging.blocks) == 2 else SPARE_ROWS
        if self._host_kv:
            shape = Geometry(len(self._host_kv), cells, wanted["cell_bytes"], wanted["resident"], rows)
        else:
            shape = Geometry(1, cells, SPARE_CELL, cells, rows)
        self._first_gpu.close()  # the decoder's buffers come out of the planned VRAM
        if shape.vram > self._driver.free_vram() - VRAM_MARGIN:
            raise Unavailable("too little VRAM is free for the memory decode")
        self._staging.force_pageable |= not staged
        with closing(Decoder(self._driver, shape, self._host_kv, self._banks, self._staging)) as decoder:
            decoder.prepare()
            result = decoder.run()
        self._emit("decoded", **result, cells=cells, seconds=time.perf_counter() - started)
