"""`plan`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_plan(screen):
    assert screen("plan", "--model", "qwen3.5-9b", machine=linux(64, 12)) == snapshot("""\
default: llama.cpp 12774, model qwen3.5-9b
  Quant       Q6_K: the best balance of precision, context and speed
  Context     32K: enough for most uses, and a longer one slows the engine
  KV cache    f16: full precision fits
  GPU layers  33: what fits in 10.38 GiB of VRAM, after a reserve
  Speed       prefill 6300 and decode 120 tokens/s, estimated
  Better      model.quant=UD-Q6_K_XL, 8.2 GiB, 32K, decode 100
  Faster      model.quant=UD-Q5_K_XL, 6.3 GiB, 32K, decode 120

Memory, sized by formula
  VRAM   ██████████████░░░░░░  8.02 GiB of 12.00 GiB
  RAM    █░░░░░░░░░░░░░░░░░░░  904.88 MiB of 64.00 GiB, caches may add 8.4 GiB
  Pinned █░░░░░░░░░░░░░░░░░░░  96.95 MiB of 60.00 GiB, estimated
  Download about 700.00 MiB for the engine and 6.95 GiB for the model; 9.00 GiB
           on disk

Setup would change this profile. --verbose shows every setting and flag.
""")


def test_the_screen_for_a_request_that_does_not_fit(screen):
    assert screen("plan", "--model", "qwen3.5-9b", "--context", "1M", machine=linux(64, 12), code=3) == snapshot("""\
error: model.context: 1048576 is above the 262144 tokens that this model was
  trained for.
  Use --context 256K or less.

info: The nearest request that fits is the same command with these flags at its
  end.
  --context 256K
""")
