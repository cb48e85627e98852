"""`rollback`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_rollback(screen, cli):
    for context in ("2K", "4K"):
        cli("setup", "--yes", "--context", context, machine=linux())
    assert screen("rollback", machine=linux()) + screen("rollback", code=1) == snapshot()
