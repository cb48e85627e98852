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
    assert screen(
        "setup", "--yes", "--model", generated.write_gguf("m.gguf"), *options, env=faked(linux(64))
    ) == snapshot("""\
Starting the engine and decoding...

default: llama.cpp 11669, model m.gguf
  passed    config: the flags suit llama.cpp 11669; 23.01 MiB of RAM
  skipped   pins: the plan uses no GPU
  skipped   memory-decode: the plan uses no GPU
  passed    engine-decode: loaded in 0.0 s; prefilled 0 tokens, then decoded
            80.0 tokens/s; it counted correctly
  passed    exposure: foreign web pages are refused: it needs the API key

Verdict: passed

Start it, or with --detach in the background:
  pinwright start default
Then ask it, at http://127.0.0.1:PORT/v1:
  curl http://127.0.0.1:PORT/v1/chat/completions -H 'Content-Type: application/json' -H "Authorization: Bearer $(pinwright status default --key)" -d '{"model":"default","messages":[{"role":"user","content":"Hello"}]}'
Repeat this install:
  pinwright setup --from home/profiles/default/pinwright.toml
Connect a client (claude, codex, opencode, aider, continue, openai, anthropic):
  pinwright connect openai --name default
""")


def test_the_screen_for_a_change(screen, cli):
    cli("setup", "--yes", "--model", "qwen3.5-4b", machine=linux(64, 12))
    assert screen("setup", "--yes", "--context", "8K", machine=linux(64, 12)) == snapshot("""\
Changes to engine.json
  - --ctx-size 32768
  + --ctx-size 8192
      the request changed model.context

default: llama.cpp 12774, model qwen3.5-4b
  predicted config: the flags suit llama.cpp 12774; 388.19 MiB of RAM and 3.54
            GiB of VRAM
  predicted pins: 36.95 MiB to pin, by arithmetic alone
  predicted memory-decode: nothing is run for a --machine file
  predicted engine-decode: nothing is run for a --machine file
  predicted exposure: nothing is run for a --machine file

Verdict: predicted
Config: home/profiles/default/engine.json
""")


def test_the_screen_for_no_terminal(screen):
    assert screen("setup", code=2) == snapshot("""\
error: There is no terminal to ask questions on.
  Add --yes to take the recommendations, or --from FILE.
""")
