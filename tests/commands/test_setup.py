"""`setup`, as a user sees it."""

from inline_snapshot import snapshot

import generated
from fakes import installs
from support import command, faked, free_port, linux, posix
from terminal import Session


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
  passed    engine-decode: loaded in 0.0 s; prefilled 0 tokens, then decoded
            80.0 tokens/s; it counted correctly
  passed    exposure: foreign web pages are refused: it needs the API key

Verdict: passed

Chat with it:
  pinwright chat
""")


def test_the_screen_for_a_change(screen, cli):
    cli("setup", "--yes", "--model", "qwen3.5-4b", machine=linux(64, 12))
    assert screen("setup", "--yes", "--context", "8K", machine=linux(64, 12)) == snapshot("""\
Changes to engine.json
  - --ctx-size 32768
  + --ctx-size 8192
      you set model.context

default: llama.cpp 12774, model qwen3.5-4b
  predicted config: the flags suit llama.cpp 12774; 545.18 MiB of RAM and 4.31
            GiB of VRAM
  predicted pins: 36.95 MiB to pin, by arithmetic alone
  predicted memory-decode: nothing is run for a --machine file
  predicted engine-decode: nothing is run for a --machine file
  predicted exposure: nothing is run for a --machine file
  predicted prompt-cache: nothing is run for a --machine file
  predicted long-context: nothing is run for a --machine file

Verdict: predicted
Config: home/profiles/default/engine.json
""")


def test_the_screen_for_no_terminal(screen):
    assert screen("setup", code=2) == snapshot("""\
error: There is no terminal to ask questions on.
  Add --yes to take the recommendations, or --from FILE.
""")


def test_the_screens_for_a_temperature_a_lora_and_a_flag(screen, installed):
    installed()
    generated.write_lora("style.gguf")
    changes = ["sampling.temperature=0.7", "model.lora+=style.gguf", "extra.args+=--metrics"]
    assert "".join(screen("setup", "--yes", "--set", change) for change in changes) == snapshot("""\
Starting the engine and decoding...

Changes to engine.json
  + --temp 0.7
      you set sampling.temperature

default: llama.cpp 11669, model m.gguf
  passed    config: the flags suit llama.cpp 11669; 23.01 MiB of RAM
  passed    engine-decode: loaded in 0.0 s; prefilled 0 tokens, then decoded
            80.0 tokens/s; it counted correctly
  passed    exposure: foreign web pages are refused: it needs the API key

Verdict: passed
Starting the engine and decoding...

Changes to engine.json
  + --lora style.gguf
      you set model.lora

default: llama.cpp 11669, model m.gguf
  passed    config: the flags suit llama.cpp 11669; 23.01 MiB of RAM
  passed    engine-decode: loaded in 0.0 s; prefilled 0 tokens, then decoded
            80.0 tokens/s; it counted correctly
  passed    exposure: foreign web pages are refused: it needs the API key

Verdict: passed
Starting the engine and decoding...

Changes to engine.json
  + --metrics
      you put it in extra.args

default: llama.cpp 11669, model m.gguf
  passed    config: the flags suit llama.cpp 11669; 23.01 MiB of RAM
  passed    engine-decode: loaded in 0.0 s; prefilled 0 tokens, then decoded
            80.0 tokens/s; it counted correctly
  passed    exposure: foreign web pages are refused: it needs the API key

Verdict: passed
""")


def test_the_screen_for_a_list_that_is_replaced(screen, cli):
    cli("setup", "--yes", "--set", "extra.args=--metrics --seed 1", machine=linux(64))
    assert screen("plan", "--set", "extra.args=--seed 2", machine=linux(64)).partition("Changes")[2] == snapshot("""\
 to engine.json
  - --metrics
      you took it out of extra.args
  - --seed 1
  + --seed 2
      you put it in extra.args

warning: The new extra.args replaces the old list, so this is dropped:
  --metrics
  To add to a list, write extra.args+=FLAGS.

info: This small model only proves the set-up. qwen3.6-35b-a3b (about 12
  tokens/s) is the best here, with 8K of context: it beats gemma-4-26b-a4b
  because it is more capable (score 32.1 against 26.1), though that one answers
  sooner (about 139 s a turn against 155 s).
  To take it:
    pinwright setup --yes --model best --machine machine.json

Setup would change this profile. --verbose shows every setting and flag.
""")


def test_the_screen_for_a_change_while_it_runs(screen, cli, installed):
    installed()
    cli("start", "--detach")
    assert screen("setup", "--yes", "--set", "sampling.top_k=5", code=1) == snapshot("""\
error: Nothing was changed, because default is running and must stop for the
  checks.
  Run the same command with --restart.
""")


@posix
def test_a_terminal_offers_the_restart(cli, installed):
    installed()
    before = cli("start", "--detach")["pid"]
    session = Session(command("setup", "--set", "sampling.top_k=5"))
    session.answer("Restart it with this change?")
    assert session.end() == 0 and "running again" in session.text
    status = cli("status")
    assert "--top-k 5" in status.flags and status["pid"] not in (None, before)
