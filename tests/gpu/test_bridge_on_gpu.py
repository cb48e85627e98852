"""The bridge on a real NVIDIA GPU."""

import mmap
from contextlib import closing
from importlib.resources import files

import pytest

from bridge_rig import CELL, DMA_CASES, CarelessStaging, decode, pinner_on, staged_chunks_arrive
from fakes.driver import OUT_OF_MEMORY, FakeDriver
from pinwright.machine import detect, nvidia
from pinwright_bridge import MIB, PAGE, allocators
from pinwright_bridge.allocators import ExpertBanks, KvHostCopy
from pinwright_bridge.driver import Driver, DriverError
from pinwright_bridge.pages import advise, view
from support import TESTS

pytestmark = pytest.mark.gpu
SPIN = """
.visible .entry spin(.param .u64 ticks) {
    .reg .u64 %wanted, %first, %now; .reg .pred %more;
    ld.param.u64 %wanted, [ticks]; mov.u64 %first, %clock64;
AGAIN:
    mov.u64 %now, %clock64; sub.u64 %now, %now, %first; setp.lt.u64 %more, %now, %wanted; @%more bra AGAIN;
    ret;
}
"""


@pytest.fixture(scope="module")
def driver():
    return Driver()


@pytest.fixture(scope="module")
def delayed():
    """A driver, and a function that holds its stream back for about 5 ms."""
    driver = Driver()
    driver.load(files("pinwright_bridge").joinpath("kernels.ptx").read_text() + SPIN)
    return driver, lambda: driver.launch("spin", 1, [10_000_000])


@pytest.mark.parametrize("runs", DMA_CASES, ids=str)
def test_delayed_dma(delayed, runs):
    assert staged_chunks_arrive(delayed[0], runs, delay=delayed[1])


def test_delayed_dma_fails_without_the_wait(delayed):
    results = {runs: staged_chunks_arrive(delayed[0], runs, CarelessStaging, delayed[1]) for runs in DMA_CASES}
    reusing = [runs for runs in DMA_CASES if any(chunks > 2 and not pageable for _, chunks, pageable in runs[:1])]
    print(f"{list(results.values()).count(False)} of {len(results)} cases fail without the wait")
    assert not any(results[runs] for runs in reusing)


class Capped(Driver):
    def __init__(self, capped_call, cap):
        self.capped_call, self.left = capped_call, cap
        super().__init__()

    def _call(self, name, *args):
        if name == self.capped_call:
            self.left -= args[0] if name == "cuMemHostAlloc" else args[1]
            if self.left < 0:
                raise DriverError(name, OUT_OF_MEMORY)
        return super()._call(name, *args)


@pytest.mark.parametrize(
    ("call", "methods"), [("cuMemHostAlloc", ["alloc", "register"]), ("cuMemHostRegister", ["register", "alloc"])]
)
def test_fallback_under_a_cap(call, methods):
    with pinner_on(Capped(call, 130 * MIB)) as pinner, closing(KvHostCopy(pinner, 4, 64 * MIB, CELL, methods)) as kv:
        kv.hold()
        assert [block.method for block in kv.blocks] == [methods[0]] * 2 + [methods[1]] * 2


def test_empty_bank(driver):
    with pinner_on(driver) as pinner, closing(ExpertBanks(pinner, 2, 0)) as banks:
        banks.hold()
        assert [block.size for block in banks.blocks] == [1, 1]


@pytest.mark.parametrize("method", ["register", "alloc"])
def test_tokens_equal_numpy(driver, method, monkeypatch):
    reference = decode(FakeDriver(), 5000, 5000)
    monkeypatch.setattr(allocators, "LARGEST_CALL", MIB)
    result = decode(driver, 5000, 300, method=method)
    assert (result["tokens"], result["state"], result["faults"]) == (reference["tokens"], reference["state"], [])


@pytest.mark.parametrize("cells", [131072, 1048576])
def test_needles_and_tokens_equal_all_in_vram(driver, cells):
    streamed, resident = decode(driver, cells, 32768, layers=12), decode(driver, cells, cells, layers=12)
    assert [needle["found"] for needle in streamed["needles"]] == [True, True]
    assert streamed["faults"] == resident["faults"] == []
    assert (streamed["tokens"], streamed["state"]) == (resident["tokens"], resident["state"])


def test_corrupted_cell_fails(driver):
    def flip(kv, _):
        view(kv.buffers[1][0].host + 777 * CELL + 40, 1)[0] ^= 1

    assert "KV layer 1: the GPU read wrong data" in decode(driver, 131072, 32768, tamper=flip)["faults"][0]


def test_lost_page_fails(driver):
    def lose(kv, _):  # the CPU gets a fresh page while the GPU keeps the old one, as after a fork under WSL
        advise(kv.buffers[0][0].host + 1000 * PAGE, PAGE, mmap.MADV_DONTNEED)

    assert f"page at byte {1000 * PAGE}" in decode(driver, 131072, 32768, tamper=lose)["faults"][0]


def test_cuda_and_nvml_agree_on_the_gpus_size(driver):
    gpu = detect.detect().nvidia[0]
    assert nvidia._by_cuda(gpu.model_dump()) == {"vram_gib": pytest.approx(gpu.vram_gib, rel=0.02), "integrated": False}


def test_a_driver_compiles_ptx_only_up_to_its_own_cuda_version():
    """The choice among upstream's CUDA archives rests on this. CUDA 13.N writes PTX 9.N."""
    from cuda.bindings import driver as cuda

    Driver().use(0)
    minor = cuda.cuDriverGetVersion()[1] % 1000 // 10
    ptx = (TESTS.parent / "engine_bridge/pinwright_bridge/kernels.ptx").read_text()

    def load(version):
        return cuda.cuModuleLoadData(ptx.replace(".version 8.0", f".version {version}").encode() + b"\0")[0]

    major = cuda.cuDriverGetVersion()[1] // 1000 - 4
    assert load(f"{major}.{minor}") == cuda.CUresult.CUDA_SUCCESS
    assert load(f"{major}.{minor + 2}") == cuda.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION
