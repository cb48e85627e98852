"""What `setup --yes` installs, beside Ollama on the same GGUF. Usage: ollama.py OLLAMA [ROUNDS]."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import NO_RELEASES, free_port, http, run, wait_until

TOKENS, WORDS = 64, {"short": 30, "long": 500}
VOCABULARY = ["river", "stone", "house", "light", "green", "market", "winter", "music", "road", "paper"]


def ours(port, prompt):
    body = {"prompt": prompt, "n_predict": TOKENS, "temperature": 0, "cache_prompt": False}
    timings = http(port, "/completion", body)["timings"]
    return timings["prompt_per_second"], timings["predicted_per_second"]


def theirs(port, prompt):
    options = {"num_predict": TOKENS, "temperature": 0}
    said = http(
        port, "/api/generate", {"model": "m", "prompt": prompt, "raw": True, "stream": False, "options": options}
    )
    return tuple(said[f"{kind}_count"] / said[f"{kind}_duration"] * 1e9 for kind in ("prompt_eval", "eval"))


def compare(contestants, rounds):
    chance = random.Random(0)
    print("| Prompt | Speed | Pinwright | Ollama | Ratio |\n| --- | --- | --- | --- | --- |")
    for length, words in WORDS.items():
        turns = []
        for turn in range(rounds + 1):  # the first warms up; no two start alike, so neither engine reuses a prefix
            prompt = f"{chr(97 + turn)} {' '.join(chance.choices(VOCABULARY, k=words))}\nCount on: 1, 2, 3, 4,"
            turns.append([ask(port, prompt) for ask, port in contestants])
        for at, kind in enumerate(("prompt", "decode")):
            one, other = (statistics.median(turn[who][at] for turn in turns[1:]) for who in (0, 1))
            print(f"| {length} | {kind} | {one:.1f} | {other:.1f} | {one / other:.2f} |", flush=True)


def main(ollama, rounds="7"):
    port, other = free_port(), free_port()
    made = run("setup", "--yes", NO_RELEASES, f"--set=server.port={port}")
    print(made["engine"], made.flags)
    env = os.environ | {"HOME": os.getcwd(), "OLLAMA_HOST": f"127.0.0.1:{other}", "OLLAMA_NO_CLOUD": "1"}
    Path("Modelfile").write_text(f"FROM {made['args'][1]}\n")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": env}
    with subprocess.Popen([ollama, "serve"], **quiet) as server:
        try:
            run("start", "--detach")
            print(wait_until(lambda: http(other, "/api/version")))
            subprocess.run([ollama, "create", "m"], check=True, **quiet)
            compare([(ours, port), (theirs, other)], int(rounds))
        finally:
            server.terminate()
            run("stop")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PINWRIGHT_HOME"] = os.path.join(scratch, "home")
        main(*sys.argv[1:])
