"""`serve`, as a user sees it."""

from inline_snapshot import snapshot

from support import faked, free_port, linux


def test_the_screen_for_a_router(screen, installed):
    installed("one")
    installed("two")
    assert screen(
        "serve", "one", "two", "--detach", f"--set=server.port={free_port()}", env=faked(linux(64))
    ) == snapshot("""\
Starting the engine and decoding...

serve: llama.cpp 11669, model one, two
  passed    config: the flags suit llama.cpp 11669; 46.02 MiB of RAM
  skipped   pins: the plan uses no GPU
  skipped   memory-decode: the plan uses no GPU
  passed    engine-decode: loaded in 0.0 s; prefilled 0 tokens, then decoded
            80.0 tokens/s; one: it counted correctly; two: it counted correctly
  passed    exposure: foreign web pages are refused: it needs the API key
  skipped   prompt-cache: it is only for coding profiles
  skipped   long-context: a router's profiles are each checked by themselves

Verdict: passed
Starting serve...
serve answers at http://127.0.0.1:PORT, as process PID.
Connect a client:
  pinwright connect openai --name serve
Stop it:
  pinwright stop serve
""")


def test_the_screen_for_a_missing_member(screen):
    assert screen("serve", "one", code=2) == snapshot("""\
serve

error: There is no profile named one.
  Make it with:
    pinwright setup --name one

Verdict: failed
""")
