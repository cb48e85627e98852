"""`status`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_one_profile(screen, cli):
    cli("setup", "--yes", machine=linux())
    assert screen("status", machine=linux()) == snapshot("""\
  Profile  Model         State    Process  Address         Memory  Disk
  default  smollm2-135m  stopped           127.0.0.1:8080          0 bytes

default
  home/profiles/default/engine.json
  Engine       llama.cpp 12774
  Model        smollm2-135m
  State        stopped; 127.0.0.1, port 8080
  Validated    never
""")


def test_the_screen_for_no_profile(screen):
    assert screen("status") + screen("status", "other", code=2) == snapshot("""\
There are no profiles yet. Make one with:
  pinwright setup
error: There is no profile named other.
  Make one with:
    pinwright setup
""")
