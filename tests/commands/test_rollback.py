"""`rollback`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_rollback(screen, cli):
    for context in ("2K", "4K"):
        cli("setup", "--yes", "--context", context, machine=linux())
    assert screen("rollback", machine=linux()) + screen("rollback", code=1) == snapshot("""\
Rolled back.

default
  home/profiles/default/engine.json
  Engine       llama.cpp 12774
  Model        smollm2-135m
  State        stopped; 127.0.0.1, port 8080
  Validated    never

info: engine.json as it was, with your edits, is kept as
  home/profiles/default/kept-TIME.engine.json.

info: pinwright.toml as it was, with your edits, is kept as
  home/profiles/default/kept-TIME.pinwright.toml.
error: The profile default has nothing earlier to roll back to.
""")
