"""A 30B MoE on a card with 11.5 GiB free: the engine's defaults, our plan, our tuned plan, and a grid.

Usage: placement.py LLAMA_SERVER MODEL [TUNE_SECONDS], with the model from random_moe.py. It needs a card that can hold
all ten contestants at once, so that they can take turns. Another process holds all but 11.5 GiB while the defaults and
the plans are made, and a point of the grid counts only if NVML shows that it stays within that.
"""

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pynvml

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import GIB, free_port, http, run, wait_until

FREE, MIB, ROUNDS = int(11.5 * GIB), 2**20, 3
HOLDER = f"""from pinwright_bridge.driver import Driver
driver = Driver(); driver.device_alloc(driver.free_vram() - {FREE}); print(flush=True); input()"""
GRID = [
    *(
        f"-b {rows} -ub {rows} -ncmoe {layers}"
        for rows, layers in ((1024, 23), (2048, 24), (4096, 25), (4096, 27), (8192, 29))
    ),
    "-b 2048 -ub 2048 -ncmoe 24 -t 8",
    "-b 2048 -ub 2048 -ncmoe 48 --moe-cache-mib 7500",
]


class Contestant:
    def __init__(self, name, exe, args):
        self.name, self.args, self.port, self.speeds = name, args, free_port(), []
        self.process = subprocess.Popen([exe, *args, "--port", str(self.port)], stderr=subprocess.DEVNULL)

    def wait(self):
        wait_until(lambda: http(self.port, "/health") or self.process.poll() is not None, 300)

    def turn(self):
        body = {"prompt": list(range(1000, 9192)), "n_predict": 48, "ignore_eos": True, "cache_prompt": False}
        if reply := http(self.port, "/completion", body | {"temperature": 0, "repeat_penalty": 2}):
            self.speeds.append((reply["timings"]["prompt_per_second"], reply["timings"]["predicted_per_second"]))

    @property
    def speed(self):
        return [statistics.median(column) for column in zip(*self.speeds, strict=True)] or [0, 0]

    @property
    def vram(self):
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
        return sum(each.usedGpuMemory for each in running if each.pid == self.process.pid)


def plans(exe, model, seconds):
    request = ["--model", model, "--set", f"engine.path={exe}", "--set", "validation.check_answer=false"]
    busy = run("setup", "--yes", *request, code=1)
    print(busy.said, flush=True)
    plain = run("setup", "--yes", *request, *(f"--set={key}={value}" for key, value in busy["nearest"].items()))
    print(plain.flags, plain["memory"], plain["checks"], sep="\n", flush=True)
    tuned = run("tune", "--budget", seconds)
    print(json.dumps([{**row, "args": None} for row in tuned["tuning"]["candidates"]]), tuned.said, flush=True)
    return plain, tuned


def report(field, planned):
    print("| Settings | Prompt | Decode | VRAM, MiB |\n| --- | --- | --- | --- |")
    for each in field:
        print(f"| {each.name} | {each.speed[0]:.0f} | {each.speed[1]:.1f} | {each.vram / MIB:.0f} |")
    defaults, plain, tuned, *grid = field
    best = max((each for each in grid if each.vram <= FREE), key=lambda each: math.prod(each.speed))
    print(
        "untuned to defaults:",
        *(f"{a / (b or math.nan):.2f}" for a, b in zip(plain.speed, defaults.speed, strict=True)),
    )
    print(
        f"tuned to the grid's best, {best.name}: {math.sqrt(math.prod(tuned.speed) / (math.prod(best.speed) or 1)):.3f}"
    )
    print(
        "planned to NVML:",
        *(f"{a / (b.vram or math.nan):.3f}" for a, b in zip(planned, (plain, tuned), strict=True)),
        flush=True,
    )


def main(exe, model, seconds="300"):
    pynvml.nvmlInit()
    field = []
    try:
        with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            plain, tuned = plans(exe, model, seconds)
            field.append(Contestant("the engine's defaults", exe, ["-m", model, "-c", "32768"]))
            field[0].wait()
            holder.kill()
        field += [Contestant("our plan", exe, plain["args"]), Contestant("tuned", exe, tuned["args"])]
        field += [Contestant(point, exe, [*plain["args"], *point.split()]) for point in GRID]
        for each in field:
            each.wait()
        for _, each in itertools.product(range(ROUNDS), field):
            each.turn()
            if each is field[-1]:
                report(field, [result["memory"]["vram_bytes"] for result in (plain, tuned)])
    finally:
        for each in field:
            each.process.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PINWRIGHT_HOME"] = scratch
        main(*sys.argv[1:])
