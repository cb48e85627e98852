"""`probe`, as a user sees it."""

from inline_snapshot import snapshot

from support import faked, linux


def test_the_screen_for_no_gpu(screen):
    assert screen("probe", env=faked(linux())) + screen("probe", "--cap-gib", "0", code=2) == snapshot()
