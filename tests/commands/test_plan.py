"""`plan`, as a user sees it."""

from inline_snapshot import snapshot

from support import linux


def test_the_screen_for_a_plan(screen):
    assert screen("plan", "--model", "qwen3.5-9b", machine=linux(64, 12)) == snapshot("""\
default: llama.cpp 12774, model qwen3.5-9b
  engine.backend = "cuda"
      recommendation: for the NVIDIA GeForce RTX 4090
  engine.gpus = [0]
      recommendation: the fewest GPUs that hold the model, largest first
  engine.name = "llama.cpp"
      default: nothing else sets it
  engine.releases_url = "http://127.0.0.1:9/releases"
      system: system.toml
  engine.source = "upstream"
      recommendation: the first that suits this machine
  engine.version = "12774"
      recommendation: the newest that Pinwright knows of
  memory.gpu_layers = 33
      recommendation: what fits in 10.38 GiB of VRAM, after a reserve
  memory.kv_type = "f16"
      recommendation: full precision fits
  model.context = 32768
      recommendation: enough for most uses, and a longer one slows the engine
  model.draft = "off"
      recommendation: the model has no draft head that this build and a GPU's
      memory allow
  model.id = "qwen3.5-9b"
      flag: given for this run
  server.host = "127.0.0.1"
      default: nothing else sets it
  server.port = 8080
      default: nothing else sets it
  validation.check_answer = true
      default: nothing else sets it
  validation.max_slowdown = 0.2
      default: nothing else sets it
  validation.timeout_seconds = 60
      default: nothing else sets it

Flags
  --model home/models/unsloth--Qwen3.5-9B-GGUF/main/qwen3.5-9b-Q4_K_M.gguf
  --host 127.0.0.1
  --port 8080
  --ctx-size 32768
  --parallel 1
  --n-gpu-layers 999
  --device CUDA0
  --temp 1.0
  --top-p 0.95
  --top-k 20
  --min-p 0
  --presence-penalty 1.5
  --fit off
  --cache-ram 8192
  --ctx-checkpoints 8
  --cors-origins localhost

Memory, sized by formula
  VRAM   █████████████████░░░░░░░░░░░░░  6.61 GiB of 12.00 GiB
  RAM    █░░░░░░░░░░░░░░░░░░░░░░░░░░░░░  669.73 MiB of 64.00 GiB
         caches may add 8.39 GiB later
  Pinned █░░░░░░░░░░░░░░░░░░░░░░░░░░░░░  96.95 MiB of 60.00 GiB
         estimated: RAM less a reserve
         compute: 1 x 96.95 MiB, by alloc, optional

To download
  llama.cpp 12774: about 700.00 MiB
  qwen3.5-9b: about 5.31 GiB
  Disk space needed: about 7.36 GiB

Setup would change this profile. Nothing was changed now.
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
