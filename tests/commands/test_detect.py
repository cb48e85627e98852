"""`detect`, as a user sees it."""

from inline_snapshot import snapshot

from support import WSL


def test_the_screen_for_a_wsl_machine(screen):
    assert screen("detect", machine=WSL) == snapshot("""\
The machine in machine.json
  System   linux 6.6.87.2-microsoft-standard-WSL2, WSL 2, /dev/dxg
  CPU      16 cores, avx2 avx512
  RAM      157.00 GiB, memlock 64.00 MiB
  Windows  192.00 GiB of RAM
  GPU 0    NVIDIA GeForce RTX 5090, 31.80 GiB, compute 12.0, driver 580.97
  Can pin  94.00 GiB (measured)
  Of that  by cudaHostAlloc, 1.00 GiB (measured)
""")


def test_the_screen_for_a_missing_file(screen):
    assert screen("detect", "--machine", "gone.json", code=2) == snapshot(
        "error: Cannot read gone.json: No such file or directory.\n"
    )
