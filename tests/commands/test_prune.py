"""`prune`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_nothing_to_free(screen):
    assert screen("prune", code=2) + screen("prune", "--dry-run") == snapshot("""\
error: This deletes files, and there is no terminal to ask on.
  Add --yes.
There is nothing to free.
""")
