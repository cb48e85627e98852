"""Runs engines beside each other on a GPU that is partly in use, and times them in turns."""

import contextlib
import math
import statistics
import subprocess
import sys
from pathlib import Path

import pynvml

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import free_port, http, run, wait_until

MIB = 2**20
HOLDER = """import sys; from pinwright_bridge.driver import Driver
driver = Driver(); driver.device_alloc(driver.free_vram() - int(sys.argv[1])); print(flush=True); input()"""


class Contestant:
    def __init__(self, name, argv, tokens=8192):
        self.tokens = tokens
        self.name, self.argv, self.speeds, self.vram = name, argv, [], 0

    def turn(self, number):
        """Each round has its own prompt, since a repeated one would flatter a cache of experts."""
        body = {"n_predict": 64, "ignore_eos": True, "cache_prompt": False, "temperature": 0, "repeat_penalty": 2}
        start = 1000 + self.tokens * number
        reply = http(self.port, "/completion", body | {"prompt": list(range(start, start + self.tokens))})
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


def compare(field, rounds):
    for number in range(1 + rounds):
        for each in field:
            each.turn(number)
    for each in field if rounds else ():
        print(f"| {each.name} | {each.speed[0]:.0f} | {each.speed[1]:.1f} | {each.vram / MIB:.0f} |", flush=True)


@contextlib.contextmanager
def gpu_with_only(free):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, str(free)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        try:
            yield
        finally:
            holder.kill()


def set_up(exe, model, *options):
    """Takes the nearest request that fits what is free, as a user would."""
    request = ["--model", model, "--set", f"engine.path={exe}", "--set", "validation.check_answer=false", *options]
    busy = run("setup", "--yes", *request, code=1)
    made = run("setup", "--yes", *request, *(f"--set={key}={value}" for key, value in busy["nearest"].items()))
    print(made.flags, made["memory"], made["verdict"], made.said, sep="\n", flush=True)
    return made
