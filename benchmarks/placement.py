"""A 30B MoE on a GPU with 11.5 GiB free: our plan beside the engine's defaults, without and with the usual advice.

Usage: placement.py LLAMA_SERVER MODEL [TUNE_SECONDS], with the model from `random_models.py moe`. Another process holds
all but 11.5 GiB while each engine is placed, and then lets go, so that they can take turns. With TUNE_SECONDS it also
compares `tune` with the best of a grid, which needs 70 GiB of VRAM and 100 GiB of RAM. NVML sizes the grid's points.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import pynvml

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from contest import MIB, Contestant, compare, gpu_with_only, running, set_up
from random_models import EXPERT_BYTES_A_LAYER
from random_models import MOE_LAYERS as LAYERS

from support import GIB, run

FREE, SLACK = int(11.5 * GIB), 64 * MIB
USUAL_ADVICE = "-b 4096 -ub 4096 -ctk q8_0 -ctv q8_0 --load-mode none"
MICRO_BATCHES, ROUNDS, FINALISTS = (1024, 2048, 4096), 5, 3


def grid(argv):
    """For each micro-batch: the rest of the room as whole layers, at two thread counts, as a cache, and as both."""
    cores, found = len(os.sched_getaffinity(0)), []
    for at in reversed([at for at, word in enumerate(argv) if word in ("--n-cpu-moe", "--moe-cache-mib")]):
        argv = argv[:at] + argv[at + 2 :]  # a second --n-cpu-moe would add to the first

    def point(words):
        return Contestant(words, [*argv, *words.split()])

    bare = [point(f"-b {rows} -ub {rows} -ncmoe {LAYERS} --load-mode mmap") for rows in MICRO_BATCHES]
    with running(bare):
        compare(bare, 0)
    for rows, least in zip(MICRO_BATCHES, bare, strict=True):
        room, batch = FREE - SLACK - least.vram, f"-b {rows} -ub {rows}"
        most = room // EXPERT_BYTES_A_LAYER
        heat = [f"{batch} -ncmoe {LAYERS - most} -t {threads}" for threads in (cores // 2, cores)]
        for whole in (0, most // 3, 2 * most // 3):
            cache = room - whole * EXPERT_BYTES_A_LAYER
            heat.append(f"{batch} -ncmoe {LAYERS - whole} --moe-cache-mib {cache // MIB}")
        with running([point(words) for words in heat]) as field:
            compare(field, 2)
        found += [each for each in field if each.speeds and each.vram <= FREE]
    return sorted(found, key=lambda each: -each.score)


def main(exe, model, seconds=None):
    pynvml.nvmlInit()
    with gpu_with_only(FREE):
        planned = set_up(exe, model)
        tuned = seconds and run("tune", "--budget", seconds)
    field = [Contestant("Pinwright", [exe, *planned["args"]])]
    if tuned:
        field += [Contestant("tuned", [exe, *tuned["args"]]), *grid(field[0].argv)[:FINALISTS]]
    with contextlib.ExitStack() as stack:
        baselines = [
            Contestant(words or "defaults", [exe, "-m", model, "-c", "32768", *words.split()])
            for words in ("", USUAL_ADVICE)
        ]
        for each in baselines:
            with gpu_with_only(FREE):
                stack.enter_context(running([each]))
        print("| Settings | Prefill | Decode | VRAM, MiB |\n| --- | --- | --- | --- |")
        compare([*baselines, *stack.enter_context(running(field))], ROUNDS)
    for each in baselines:
        print(f"against {each.name}:", *(f"{a / b:.2f}" for a, b in zip(field[0].speed, each.speed, strict=True)))
    print(f"planned VRAM: {planned['memory']['vram_bytes'] / field[0].vram:.3f} of NVML's")
    if tuned:
        print(f"tuned against the grid's best: {field[1].score / max(each.score for each in field[2:]):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PINWRIGHT_HOME"] = scratch
        main(*sys.argv[1:])
