"""`start`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_a_detached_start(screen, installed):
    installed()
    assert screen("start", "--detach") == snapshot("""\
Starting default...
default answers at http://127.0.0.1:PORT, as process PID.
Connect a client:
  pinwright connect openai
Stop it:
  pinwright stop default
""")


def test_the_screen_for_no_such_profile(screen):
    assert screen("start", code=2) == snapshot("""\
error: There is no profile named default.
  Make it with:
    pinwright setup
""")
