"""`logs`, as a user sees it."""

from inline_snapshot import snapshot


def test_the_screen_for_a_log(screen, cli, installed):
    installed("default", behaviour="pinned")
    before = screen("logs")
    cli("start", "--detach")
    assert before + screen("logs") == snapshot("""\
info: default has written no log yet.
load_tensors: CUDA_Host model buffer size = 3.50 MiB
load_tensors: CUDA0 model buffer size = 4.30 MiB
""")


def test_the_screen_for_no_such_profile(screen):
    assert screen("logs", code=2) == snapshot("""\
error: There is no profile named default.
  Make it with:
    pinwright setup
""")
