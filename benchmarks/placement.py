"""A 30B MoE on a GPU with 11.5 GiB free: the engine's defaults, our plan, our tuned plan, and the best of a grid.

Usage: placement.py LLAMA_SERVER MODEL [TUNE_SECONDS], with the model from random_moe.py. Another process holds all but
11.5 GiB while the plans are made and the defaults are fitted. Then it lets go, so that six engines can take turns,
which needs 70 GiB of VRAM and 100 GiB of RAM. The grid owes nothing to our sizing: NVML gives each point its room.
"""

import contextlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pynvml

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from random_moe import EXPERT_BYTES_A_LAYER, LAYERS

from support import GIB, free_port, http, run, wait_until

FREE, MIB, SLACK = int(11.5 * GIB), 2**20, 64 * 2**20
MICRO_BATCHES, ROUNDS, FINALISTS = (1024, 2048, 4096), 5, 3
HOLDER = f"""from pinwright_bridge.driver import Driver
driver = Driver(); driver.device_alloc(driver.free_vram() - {FREE}); print(flush=True); input()"""


class Contestant:
    def __init__(self, name, argv):
        self.name, self.argv, self.speeds, self.vram = name, argv, [], 0

    def turn(self, number):
        """Each round has its own prompt, since a repeated one would flatter a cache of experts."""
        body = {"n_predict": 64, "ignore_eos": True, "cache_prompt": False, "temperature": 0, "repeat_penalty": 2}
        start = 1000 + 8192 * number
        reply = http(self.port, "/completion", body | {"prompt": list(range(start, start + 8192))})
        if reply and number:  # the first warms it up
            self.speeds.append((reply["timings"]["prompt_per_second"], reply["timings"]["predicted_per_second"]))
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
        self.vram = sum(each.usedGpuMemory for each in running if each.pid == self.process.pid)

    @property
    def speed(self):
        return [statistics.median(column) for column in zip(*self.speeds, strict=True)] or [math.nan] * 2

    @property
    def score(self):
        return math.sqrt(math.prod(self.speed))


@contextlib.contextmanager
def running(field):
    with contextlib.ExitStack() as stack:
        for each in field:
            each.port, each.speeds = free_port(), []
            argv = [*each.argv, "--port", str(each.port)]
            each.process = stack.enter_context(subprocess.Popen(argv, stderr=subprocess.DEVNULL))
        for each in field:
            stack.callback(each.process.kill)
        wait_until(lambda: all(each.process.poll() is not None or http(each.port, "/health") for each in field), 300)
        yield field


def race(field, rounds):
    for number in range(1 + rounds):
        for each in field:
            each.turn(number)
    for each in field if rounds else ():
        print(f"| {each.name} | {each.speed[0]:.0f} | {each.speed[1]:.1f} | {each.vram / MIB:.0f} |", flush=True)


@contextlib.contextmanager
def card_in_use():
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        try:
            yield
        finally:
            holder.kill()


def plans(exe, model, seconds):
    request = ["--model", model, "--set", f"engine.path={exe}", "--set", "validation.check_answer=false"]
    busy = run("setup", "--yes", *request, code=1)
    print(busy.said, flush=True)
    plain = run("setup", "--yes", *request, *(f"--set={key}={value}" for key, value in busy["nearest"].items()))
    print(plain.flags, plain["memory"], plain["verdict"], plain.said, sep="\n", flush=True)
    tuned = run("tune", "--budget", seconds)
    print(*({**row, "args": None} for row in tuned["tuning"]["candidates"]), tuned.said, sep="\n", flush=True)
    return plain, tuned


def grid(argv):
    """For each micro-batch: the rest of the room as whole layers, at two thread counts, as a cache, and as both."""
    cores, found = len(os.sched_getaffinity(0)), []
    for at in reversed([at for at, word in enumerate(argv) if word in ("--n-cpu-moe", "--moe-cache-mib")]):
        argv = argv[:at] + argv[at + 2 :]  # a second --n-cpu-moe would add to the first

    def point(words):
        return Contestant(words, [*argv, *words.split()])

    bare = [point(f"-b {rows} -ub {rows} -ncmoe {LAYERS} --load-mode mmap") for rows in MICRO_BATCHES]
    with running(bare):
        race(bare, 0)
    for rows, least in zip(MICRO_BATCHES, bare, strict=True):
        room, batch = FREE - SLACK - least.vram, f"-b {rows} -ub {rows}"
        most = room // EXPERT_BYTES_A_LAYER
        heat = [f"{batch} -ncmoe {LAYERS - most} -t {threads}" for threads in (cores // 2, cores)]
        for whole in (0, most // 3, 2 * most // 3):
            cache = room - whole * EXPERT_BYTES_A_LAYER
            heat.append(f"{batch} -ncmoe {LAYERS - whole} --moe-cache-mib {cache // MIB}")
        with running([point(words) for words in heat]) as field:
            race(field, 2)
        found += [each for each in field if each.speeds and each.vram <= FREE]
    return sorted(found, key=lambda each: -each.score)


def main(exe, model, seconds="300"):
    pynvml.nvmlInit()
    with contextlib.ExitStack() as stack:
        with card_in_use():
            results = plans(exe, model, seconds)
            (defaults,) = stack.enter_context(running([Contestant("defaults", [exe, "-m", model, "-c", "32768"])]))
        plain, tuned = (Contestant(n, [exe, *r["args"]]) for n, r in zip(("untuned", "tuned"), results, strict=True))
        print("| Settings | Prompt | Decode | VRAM, MiB |\n| --- | --- | --- | --- |")
        finalists = grid(plain.argv)[:FINALISTS]
        print("| The final | | | |")
        race([defaults, *stack.enter_context(running([plain, tuned, *finalists]))], ROUNDS)
    best = max(finalists, key=lambda each: each.score)
    print("untuned to defaults:", *(f"{a / b:.2f}" for a, b in zip(plain.speed, defaults.speed, strict=True)))
    print(f"tuned to the grid's best: {tuned.score / best.score:.3f}")
    for result, each in zip(results, (plain, tuned), strict=True):
        planned = result["memory"]["vram_bytes"]
        print(f"{each.name}: planned {planned / MIB:.0f} MiB, {planned / each.vram:.3f} of NVML's")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PINWRIGHT_HOME"] = scratch
        main(*sys.argv[1:])
