"""`start`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_a_detached_start(screen, installed):
    installed()
    assert screen("start", "--detach") == snapshot()


def test_the_screen_for_no_such_profile(screen):
    assert screen("start", code=2) == snapshot()
