"""`logs`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_a_log(screen, cli, installed):
    installed("default", behaviour="pinned")
    before = screen("logs")
    cli("start", "--detach")
    assert before + screen("logs") == snapshot()


def test_the_screen_for_no_such_profile(screen):
    assert screen("logs", code=2) == snapshot()
