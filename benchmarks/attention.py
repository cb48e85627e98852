"""Compares flash attention off with on, on a CPU. Two servers take turns, and their CPU time is compared.

attention.py LLAMA_SERVER DEPTH,DEPTH MODEL...

A model is a GGUF file, or random layers given as LAYERS,WIDTH,FFN,HEADS,KV_HEADS,HEAD_SIZE.
"""

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time

import psutil
import random_models

from pinwright_bridge import smoke

TURNS = 5
DECODED = 24


class Server:
    def __init__(self, exe, model, *flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.job = {"port": free.getsockname()[1]}
        argv = [exe, "-m", model, "--port", str(self.job["port"]), "-c", "8192", "-np", "1", "-cram", "0", *flags]
        env = os.environ | {"OMP_WAIT_POLICY": "passive"}  # a thread that spins would count as work
        self.process = psutil.Popen(argv, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while self.process.poll() is None:
            with contextlib.suppress(*smoke.NO_REPLY):
                if smoke.call(self.job, {"path": "/health"}, 5)[0] == 200:
                    return
            time.sleep(0.1)
        sys.exit(f"The server did not load {model}.")

    def close(self):
        self.process.kill()
        self.process.wait()

    def cpu_seconds(self, depth, decoded):
        prompt = [300 + n % 700 for n in range(depth)]
        body = {"prompt": prompt, "n_predict": decoded, "ignore_eos": True, "temperature": 0}
        before = sum(self.process.cpu_times()[:2])
        status, reply = smoke.call(self.job, {"path": "/completion", "body": body}, 600)
        assert status == 200, reply
        return sum(self.process.cpu_times()[:2]) - before


def compare(label, on, off, depth):
    prefill = on.cpu_seconds(depth, 1) / off.cpu_seconds(depth, 1)
    ratios = [on.cpu_seconds(depth, DECODED) / off.cpu_seconds(depth, DECODED) for _ in range(TURNS)]
    decode = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{label} at {depth}: speed with it off, prefill {prefill:.2f}, decode {decode}", flush=True)


def main(exe, depths, *models):
    for label in models:
        with contextlib.ExitStack() as stack:
            model = label
            if not os.path.exists(label):
                model = f"{stack.enter_context(tempfile.TemporaryDirectory())}/model.gguf"
                random_models.write("plain", model, shape=map(int, label.split(",")))
            on = stack.enter_context(contextlib.closing(Server(exe, model, "-fa", "on")))
            off = stack.enter_context(contextlib.closing(Server(exe, model, "-fa", "off")))
            for depth in depths.split(","):
                compare(os.path.basename(label), on, off, int(depth))


if __name__ == "__main__":
    main(*sys.argv[1:])
