"""`remove`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_removal(screen, cli):
    cli("setup", "--yes", machine=linux())
    assert screen("remove", "default", code=2) + screen("remove", "default", "--yes") == snapshot()
