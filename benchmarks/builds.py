"""Decode speed after 1,000 tokens, in many short turns: builds.py MODEL TURNS CONTESTANT...

The arguments are those of conversations.py. Short turns let a machine's changing load fall on every contestant alike.
"""

import contextlib
import os
import sys
import tempfile
from statistics import median, quantiles

from conversations import prompts, start

TOKENS = 24


def main(model, turns, *contestants):
    prompt = prompts(0)[0][0]
    with contextlib.ExitStack() as stack:
        servers = [start(stack, number, contestant, model)[0] for number, contestant in enumerate(contestants)]
        answers = [[server.ask(prompt, TOKENS) for server in servers] for _ in range(1 + int(turns))][1:]
    speeds = [[(count - 1) / (seconds - first) for seconds, first, count in turn] for turn in answers]
    print("| Contestant | Tokens/s | Ratio to the last: quartiles |")
    for at, contestant in enumerate(contestants):
        ratios = ", ".join(f"{ratio:.2f}" for ratio in quantiles(turn[at] / turn[-1] for turn in speeds))
        print(f"| {contestant} | {median(turn[at] for turn in speeds):.1f} | {ratios} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.setdefault("PINWRIGHT_HOME", os.path.join(scratch, "home"))
        main(*sys.argv[1:])
