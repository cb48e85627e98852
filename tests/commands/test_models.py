"""`models`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_the_list(screen):
    assert screen("models", "--use", "coding", machine=linux(32, 12)) == snapshot()


def test_the_screen_for_an_unknown_use(screen):
    assert screen("models", "--use", "games", code=2) == snapshot()
