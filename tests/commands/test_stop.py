"""`stop`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_a_stop(screen, cli, installed):
    installed()
    cli("start", "--detach")
    assert screen("stop") + screen("stop") + screen("stop", "--all") == snapshot("""\
Stopped default.
default was not running.
Nothing was running.
""")


def test_the_screen_for_no_such_profile(screen, installed):
    installed()
    assert screen("stop", "defualt", code=2) == snapshot("""\
error: There is no profile named defualt.
  Did you mean default?
""")
