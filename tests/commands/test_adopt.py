"""`adopt`, as a user sees it."""

from pathlib import Path

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_script(screen):
    Path("run.sh").write_text("nice /opt/llama-server -m /m.gguf -c 4096")
    assert screen("adopt", "run.sh", "--set=engine.version=11669", machine=linux()) == snapshot()


def test_the_screen_for_a_script_that_cannot_be_followed(screen):
    Path("run.sh").write_text("llama-server -m $(ls *.gguf)")
    assert screen("adopt", "run.sh", machine=linux(), code=2) == snapshot()
