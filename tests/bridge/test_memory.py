"""The allocators, the rehearsal and the memory decode, on the fake driver."""

import re
import sys
from contextlib import closing
from importlib.resources import files

import pytest

from bridge_rig import CELL, DMA_CASES, CarelessStaging, decode, pinner_on, staged_chunks_arrive
from fakes.driver import FakeDriver
from pinwright_bridge import GIB, MIB, PAGE, allocators, probe, ram, rehearsal
from pinwright_bridge.allocators import ExpertBanks, KvHostCopy, Refused, Staging, slices
from pinwright_bridge.pages import huge_pages_help, view


def pin(name, count, size, methods=("register",), required=True):
    return {"name": name, "count": count, "bytes": size, "methods": list(methods), "required": required}


@pytest.fixture
def run_job(monkeypatch):
    def run(driver, module=rehearsal, free=200 * GIB, **job):
        events = []
        monkeypatch.setattr(rehearsal, "Driver", lambda: driver)
        monkeypatch.setattr(ram, "headrooms", lambda: {"free RAM": free - driver.pinned})
        module.run({"floor_bytes": GIB, "dxg": True, **job}, lambda event, **fields: events.append((event, fields)))
        assert (driver.pinned, driver.on_device) == (0, {})
        return dict(events)

    return run


def test_kv_falls_back_to_register_at_the_alloc_cap():
    driver = FakeDriver(alloc_cap=GIB)
    with pinner_on(driver) as pinner, closing(KvHostCopy(pinner, 4, 400 * MIB, CELL, ["alloc", "register"])) as kv:
        kv.hold()
        assert [block.method for block in kv.blocks] == ["alloc", "alloc", "register", "register"]
    assert driver.pinned == 0


def test_an_engine_with_one_method_gets_no_fallback():
    with (
        pinner_on(FakeDriver(alloc_cap=GIB)) as pinner,
        closing(KvHostCopy(pinner, 4, 400 * MIB, CELL, ["alloc"])) as kv,
    ):
        with pytest.raises(Refused):
            kv.hold()
        assert len(kv.blocks) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_wsl_no_page_is_touched_before_it_is_registered(run_job):
    class Watching(FakeDriver):
        def register(self, address, size):
            with open("/proc/self/pagemap", "rb", buffering=0) as table:
                table.seek(address // PAGE * 8)
                present.append(any(byte & 0x80 for byte in table.read(size // PAGE * 8)[7::8]))
            super().register(address, size)

    for dxg in (True, False):
        present = []
        run_job(Watching(), dxg=dxg, pins=[pin("kv", 2, 4 * MIB)])
        assert present == [not dxg] * 2


def test_empty_bank_is_one_byte():
    with pinner_on(FakeDriver()) as pinner, closing(ExpertBanks(pinner, 2, 0)) as banks:
        banks.hold()
        assert [block.size for block in banks.blocks] == [1, 1]


@pytest.mark.parametrize("size", [1, GIB, 2 * GIB, 50_294_988_800, 600 * GIB + 5])
def test_every_call_is_below_2_gib(size):
    calls = slices(size, CELL)
    assert sum(calls) == size and max(calls) < 2 * GIB and not any(call % CELL for call in calls[:-1])


def test_staging_is_lazy_and_keeps_its_capacity():
    driver = FakeDriver()
    with pinner_on(driver) as pinner, closing(Staging(pinner)) as staging:
        target, sizes = driver.device_alloc(2 * MIB), [[block.size for block in staging.blocks]]
        for size, chunks in ((MIB, 1), (2 * MIB, 3), (PAGE, 3)):
            list(staging.send(size, chunks, target, lambda *_: None))
            sizes.append([block.size for block in staging.blocks])
    assert sizes == [[], [MIB], [2 * MIB] * 2, [2 * MIB] * 2]


def test_staging_survives_delayed_dma_only_because_it_waits():
    assert all(staged_chunks_arrive(FakeDriver(), runs) for runs in DMA_CASES)
    assert all(staged_chunks_arrive(FakeDriver(alloc_cap=100 * 1024), runs) for runs in DMA_CASES)
    assert not staged_chunks_arrive(FakeDriver(), [(64, 5, False)], CarelessStaging)
    assert not staged_chunks_arrive(FakeDriver(), [(64, 1, False), (256, 1, False)], CarelessStaging)


def test_decode_is_the_same_wherever_the_cells_lie(monkeypatch):
    resident = decode(FakeDriver(), 3000, 3000)
    monkeypatch.setattr(allocators, "LARGEST_CALL", MIB)
    streamed = decode(FakeDriver(pointer_differs=True), 3000, 200)
    assert streamed["faults"] == [] and all(needle["found"] for needle in streamed["needles"])
    assert (streamed["tokens"], streamed["state"]) == (resident["tokens"], resident["state"])


@pytest.mark.parametrize(("which", "offset", "size"), [(0, 777 * CELL + 40, 1), (0, 8 * PAGE, PAGE), (1, PAGE, PAGE)])
def test_damaged_memory_fails_the_decode(which, offset, size):
    def damage(*groups):
        view(groups[which].blocks[1].host + offset, size)[:] ^= 0x55

    faults = decode(FakeDriver(), 3000, 200, tamper=damage)["faults"]
    assert faults and all(["KV layer 1", "bank 1"][which] in fault for fault in faults)


def test_rehearsal_holds_everything_at_once_and_decodes(run_job):
    pins = [pin("kv", 2, 2000 * CELL + 1024), pin("experts", 3, MIB), pin("ple", 2, 640 * 1024, ["alloc"], False)]
    events = run_job(
        FakeDriver(pointer_differs=True),
        pins=pins,
        vram=[{"bytes": 7 * GIB, "nvml_free": 5 * GIB}],
        decode={"cells": 2000, "cell_bytes": CELL, "resident": 100},
    )
    assert sum(events["rehearsed"]["pinned"].values()) == sum(p["count"] * p["bytes"] for p in pins)
    assert events["vram"]["held"] == 4 * GIB
    assert events["decoded"]["faults"] == []


def test_refusal_names_the_bank_and_the_total(run_job):
    events = run_job(FakeDriver(pool=100 * MIB), pins=[pin("experts", 9, 32 * MIB)])
    assert (events["refused"]["number"], events["refused"]["pinned"]) == (4, {"register": 96 * MIB})
    assert not events["rehearsed"]["complete"]


def test_a_pool_that_stays_spent_shows_in_the_last_small_pin(run_job):
    events = run_job(FakeDriver(pool=300 * MIB, stays_spent=True), pins=[pin("experts", 4, 128 * MIB, required=False)])
    assert events["rehearsed"]["complete"] and events["no_headroom"]["what"] == "pin"


def test_our_floor_is_not_a_refusal(run_job):
    events = run_job(FakeDriver(), free=GIB + 300 * MIB, pins=[pin("experts", 9, 64 * MIB)])
    assert events["floor"]["what"] == "free RAM" and "refused" not in events


@pytest.mark.skipif(sys.platform != "linux", reason="WSL is Linux")
def test_floor_on_the_windows_side(run_job):
    events = run_job(FakeDriver(), windows_available_bytes=GIB // 2, pins=[pin("experts", 1, 64 * MIB)])
    assert "Windows" in events["floor"]["what"]


@pytest.mark.parametrize(
    ("method", "cap", "free", "held", "stop"),
    [("alloc", 3, 99, 1, "refused"), ("register", 1.5, 99, 1.5, "cap"), ("register", 3, 1.5, 0.5, "floor")],
)
def test_probe(run_job, method, cap, free, held, stop):
    events = run_job(FakeDriver(alloc_cap=GIB), probe, free=int(free * GIB), method=method, cap_bytes=int(cap * GIB))
    assert (events["ceiling"]["held"], events["ceiling"]["stop"]) == (held * GIB, stop)


def test_no_huge_pages_on_fragmented_ram(tmp_path):
    buddyinfo = tmp_path / "buddyinfo"
    buddyinfo.write_text("Node 0, zone   Normal 9000000 400000 2000 100 10 0 0 0 0 12 256\n")
    assert huge_pages_help(2 * GIB, buddyinfo) and not huge_pages_help(40 * GIB, buddyinfo)


def test_the_kernels_ship_for_the_oldest_gpu_and_driver():
    ptx = files("pinwright_bridge").joinpath("kernels.ptx").read_text()
    assert ".version 8.0" in ptx and ".target sm_60" in ptx  # CUDA 12.0, which driver 525 brings
    assert set(re.findall(r"\.entry (\w+)", ptx)) == {"fill", "audit", "ingest", "attend", "project"}
