"""`models`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_the_list(screen):
    assert screen("models", "--use", "coding", machine=linux(32, 12)) == snapshot("""\
    Model                Quant       Download  Context  Prefill  Decode
    qwen3.8-27b          UD-Q2_K_XL  9.3 GiB   64K      2400     66
  * qwen3.6-35b-a3b      Q4_K_M      19.0 GiB  64K      2300     40
    ornith-1.5-35b-a3b   Q4_K_M      20.1 GiB  64K      2200     37
    flint                UD-Q3_K_XL  17.2 GiB  64K      2600     52
    qwen3-coder-next     Q3_K_M      36.1 GiB  64K      1000     27
    qwen3-coder-30b-a3b  IQ4_XS      15.5 GiB  64K      2700     27
    gpt-oss-20b          MXFP4       11.3 GiB  64K      5300     38
    qwen3.5-9b           Q6_K        7.2 GiB   64K      7800     110
Speeds are estimates, in tokens/s. --all lists every model and engine.
* is the most capable model that fits and stays quick: about 42 tokens/s, with
64K of context:
  pinwright setup --yes --model best --set model.use=coding
""")


def test_the_screen_for_an_unknown_use(screen):
    assert screen("models", "--use", "games", code=2) == snapshot("""\
Usage: pinwright models [OPTIONS]
Try 'pinwright models --help' for help.

Error: Invalid value for '--use': 'games' is not one of 'chat', 'coding', 'vision', 'embedding'.
""")
