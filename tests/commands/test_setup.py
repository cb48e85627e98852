"""`setup`, as a user sees it."""

from inline_snapshot import snapshot

import generated
from fakes import installs
from support import faked, free_port, linux


def test_the_screen_for_a_first_setup(screen):
    options = [
        f"--set=engine.path={installs.llama('bin', '11669')}",
        "--set=engine.backend=cpu",
        f"--set=server.port={free_port()}",
    ]
    assert (
        screen("setup", "--yes", "--model", generated.write_gguf("m.gguf"), *options, env=faked(linux(64)))
        == snapshot()
    )


def test_the_screen_for_a_change(screen, cli):
    cli("setup", "--yes", "--model", "qwen3.5-4b", machine=linux(64, 12))
    assert screen("setup", "--yes", "--context", "8K", machine=linux(64, 12)) == snapshot()


def test_the_screen_for_no_terminal(screen):
    assert screen("setup", code=2) == snapshot()
