"""`detect`, as a user sees it."""

from inline_snapshot import snapshot

from support import WSL


def test_the_screen_for_a_wsl_machine(screen):
    assert screen("detect", machine=WSL) == snapshot()


def test_the_screen_for_a_missing_file(screen):
    assert screen("detect", "--machine", "gone.json", code=2) == snapshot()
