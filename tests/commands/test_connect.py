"""`connect`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_the_settings(screen, installed):
    installed("default", behaviour="agent")
    assert screen("connect", "openai") == snapshot()


def test_the_screen_for_an_unknown_client(screen):
    assert screen("connect", "cloude", code=2) == snapshot()
