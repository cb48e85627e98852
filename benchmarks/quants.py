"""A 27B dense model for coding, on a GPU with 15 GiB free: the quant that we choose, beside an earlier release's plan.

Usage: quants.py LLAMA_SERVER EARLIER_CHECKOUT FOLDER. It writes the model into FOLDER at both sizes, with random
weights, unless they are there. A random MTP head guesses nothing, so speed is measured without it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pynvml
import random_models
from contest import MIB, Contestant, compare, gpu_with_only, running, set_up

from pinwright.engines.llamacpp.catalogue import CATALOGUE
from support import GIB, run

FREE, PROMPT_TOKENS, ROUNDS = 15 * GIB, 2048, 5
REQUEST = ["--set=model.use=coding", "--set=memory.vram_limit_gib=14.7"]


def file_of(folder, quant):
    gigabytes = CATALOGUE.entry("qwen3.8-27b").sizes_gb[quant]
    if not (path := Path(folder, f"dense-{gigabytes}.gguf")).exists():
        random_models.write("dense", path, gigabytes)
    return str(path)


def earlier_plan(checkout, *options):
    roots = [str(Path(checkout, root)) for root in ("installer", "engine_bridge", "templates")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*roots, os.environ.get("PYTHONPATH", "")])}
    argv = [sys.executable, "-m", "pinwright", "plan", "--json", "--name", "earlier", *options]
    return json.loads(subprocess.check_output(argv, env=env))["args"]


def main(exe, checkout, folder):
    pynvml.nvmlInit()
    engine = f"--set=engine.path={exe}"
    earlier = earlier_plan(checkout, "--model", file_of(folder, "UD-Q4_K_M"), engine, *REQUEST)
    chosen = run("plan", "--model", "qwen3.8-27b", engine, *REQUEST)["model"]
    print(*earlier, "\n", chosen, flush=True)
    with gpu_with_only(FREE):
        model = file_of(folder, chosen["quant"])
        plans = {
            draft: set_up(exe, model, "--name", draft, REQUEST[0], f"--set=model.draft={draft}")
            for draft in ("off", "auto")
        }
    field = [Contestant(f"draft {draft}", [exe, *plan["args"]], PROMPT_TOKENS) for draft, plan in plans.items()]
    with running([*field, before := Contestant("earlier", [exe, *earlier], PROMPT_TOKENS)]):
        compare([*field, before], ROUNDS)
    print(f"decode against the earlier plan: {field[0].speed[1] / before.speed[1]:.2f}")
    for plan, each in zip(plans.values(), field, strict=True):
        planned = plan["memory"]["vram_bytes"]
        print(f"{each.name}: planned {planned / MIB:.0f} MiB, {planned / each.vram:.3f} of NVML's")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PINWRIGHT_HOME"]:
        main(*sys.argv[1:])
