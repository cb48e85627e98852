"""Measures one method's pin ceiling. It only grows: after a refusal a process may be refused everything."""

import time
from contextlib import ExitStack, closing

from pinwright_bridge import GIB, MIB, REFUSAL, Emit, Job
from pinwright_bridge.allocators import Pinner, Refused
from pinwright_bridge.driver import Driver, DriverError, Unavailable
from pinwright_bridge.pages import Mapping, view
from pinwright_bridge.ram import FloorReached
from pinwright_bridge.rehearsal import open_pinner

FINE_STEP = 128 * MIB  # WSL's small caps are between 0.5 and 2 GiB
COPY = 256 * MIB


def run(job: Job, emit: Emit) -> None:
    """Pins more and more by the job's method, and reports how much was pinned and what stopped it."""
    try:
        with open_pinner(job, emit, job["cap_bytes"]) as pinner, ExitStack() as owner:
            _grow(pinner, owner, job, emit)
    except Unavailable as error:
        emit("unavailable", reason=str(error))
    except DriverError as error:
        emit("error", message=str(error))


def _grow(pinner: Pinner, owner: ExitStack, job: Job, emit: Emit) -> None:
    held = 0
    stop = "cap"
    detail = ""
    try:
        while held < job["cap_bytes"]:
            size = min(_next_step(held), job["cap_bytes"] - held)
            block = owner.enter_context(closing(pinner.pin(size, [job["method"]])))
            if not held:
                with closing(Mapping(size)) as pageable:
                    view(pageable.address, size)[:] = 1
                    emit("bandwidth", pinned=copy_speed(pinner.driver, block.host, size),
                         pageable=copy_speed(pinner.driver, pageable.address, size))  # fmt: skip
            held += size
    except Refused as refusal:
        stop = "refused"
        detail = refusal.errors[job["method"]]
        if "NOT_SUPPORTED" in detail:
            raise Unavailable(f"this device cannot pin in that way ({detail})") from refusal
        if not REFUSAL.search(detail):
            return emit("error", message=detail)
    except FloorReached as floor:
        stop = "floor"
        detail = floor.what
    return emit("ceiling", held=held, stop=stop, detail=detail)


def _next_step(pinned: int) -> int:
    """Returns how many bytes to pin next. The first block is also the one whose copy is timed."""
    if not pinned:
        return COPY
    return FINE_STEP if pinned < 2 * GIB else GIB


def copy_speed(driver: Driver, address: int, size: int) -> float:
    """Measures host-to-device bytes per second, as the best of three copies."""
    target = driver.device_alloc(size)
    try:
        times = []
        for _ in range(3):
            started = time.perf_counter()
            driver.upload(target, address, size)
            driver.synchronize()
            times.append(time.perf_counter() - started)
        return size / min(times)
    finally:
        driver.device_free(target)
