"""`status`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_one_profile(screen, cli):
    cli("setup", "--yes", machine=linux())
    assert screen("status", machine=linux()) == snapshot()


def test_the_screen_for_no_profile(screen):
    assert screen("status") + screen("status", "other", code=2) == snapshot()
