"""`remove`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_removal(screen, cli):
    cli("setup", "--yes", machine=linux())
    assert screen("remove", "default", code=2) + screen("remove", "default", "--yes") == snapshot("""\
error: This deletes files, and there is no terminal to ask on.
  Add --yes.
Removed the profile default.
There is nothing to free.
""")
