"""`serve`, as a user sees it."""

from inline_snapshot import snapshot

from support import faked, free_port, linux


def test_the_screen_for_a_router(screen, installed):
    installed("one")
    installed("two")
    assert (
        screen("serve", "one", "two", "--detach", f"--set=server.port={free_port()}", env=faked(linux(64)))
        == snapshot()
    )


def test_the_screen_for_a_missing_member(screen):
    assert screen("serve", "one", code=2) == snapshot()
