"""`adopt`, as a user sees it."""

from pathlib import Path

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_script(screen):
    Path("run.sh").write_text("nice /opt/llama-server -m /m.gguf -c 4096")
    assert screen("adopt", "run.sh", "--set=engine.version=11669", machine=linux()) == snapshot("""\
Adopted as default: llama.cpp 11669, model /m.gguf
  home/profiles/default/engine.json

warning: From its next start default needs an API key, because any web page
  could use it until now.
  Your clients must send the key that this prints:
    pinwright status default --key

warning: The wrapper `nice` was left out. To keep it, put it before: pinwright
  start

info: run.sh was left as it is, and nothing has been run yet.
    pinwright setup --yes --machine machine.json
""")


def test_the_screen_for_a_script_that_cannot_be_followed(screen):
    Path("run.sh").write_text("llama-server -m $(ls *.gguf)")
    assert screen("adopt", "run.sh", machine=linux(), code=2) == snapshot("""\
error: run.sh, line 1: $(ls *.gguf) could change the engine's command, and
  Pinwright never runs the file.
  Start the server as you usually do, and adopt it by its process id:
    pinwright adopt --pid PID
""")
