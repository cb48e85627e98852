"""`explain`, as a user sees it."""

from inline_snapshot import snapshot

from support import WSL


def test_the_screen_for_a_cause(screen):
    assert screen("explain", "--text", "cudaHostRegister failed: out of memory", machine=WSL) == snapshot()


def test_the_screen_for_no_log(screen):
    assert screen("explain", code=2) == snapshot()
