"""`plan`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_plan(screen):
    assert screen("plan", "--model", "qwen3.5-9b", machine=linux(64, 12)) == snapshot()


def test_the_screen_for_a_request_that_does_not_fit(screen):
    assert screen("plan", "--model", "qwen3.5-9b", "--context", "1M", machine=linux(64, 12), code=3) == snapshot()
