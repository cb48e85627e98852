"""`stop`, as a user sees it."""

from inline_snapshot import snapshot

from support import posix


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


@posix
def test_a_bare_stop_or_logs_means_the_profile_that_runs(cli, installed):
    installed("default")
    installed("chatter")
    installed("coder", "extra.env.FAKE_BEHAVIOUR=pinned")
    cli("start", "coder", "--detach")
    assert "CUDA_Host" in cli("logs", text=True).out
    cli("start", "chatter", "--detach")
    assert "chatter, coder" in cli("stop", code=2).said
    cli("stop", "chatter")
    assert cli("stop")["changed"] and not cli("status", "coder")["running"]
