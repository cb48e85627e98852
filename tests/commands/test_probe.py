"""`probe`, as a user sees it."""

from inline_snapshot import snapshot

from support import faked, linux


def test_the_screen_for_no_gpu(screen):
    assert screen("probe", env=faked(linux())) + screen("probe", "--cap-gib", "0", code=2) == snapshot("""\
info: alloc: skipped, because there is no visible NVIDIA GPU.

info: register: skipped, because there is no visible NVIDIA GPU.
Usage: pinwright probe [OPTIONS]
Try 'pinwright probe --help' for help.

Error: Invalid value for '--cap-gib': 0.0 is not in the range
0.001<=x<=1000000.0.
""")
