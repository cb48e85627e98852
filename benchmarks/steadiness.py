"""Whether timing cries wolf: repeated tunes, and updates to a faster, an equal and a slower build.

Usage: steadiness.py [ROUNDS]. Needs Debian on x86-64. Both builds are served as upstream's releases from 127.0.0.1.
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from fakes.installs import script
from fakes.releases import releases
from support import run

QUICK = ["--context", "1K", "--set=engine.backend=cpu"]


def installed(source):
    exe = run("setup", "--yes", "--name", source, *QUICK, f"--set=engine.source={source}")["config"]["exe"]
    return script(Path(source, "llama-server"), f'#!/bin/sh\nexec "{exe}" "$@"\n').parent


def main(rounds):
    quick, slow = installed("debian"), installed("conda-forge")
    with releases("host") as api:

        def is_held(number, tree):
            api.publish(number, tree)
            result = run("setup", "--update", "--name", "default")
            assert result["changed"] != ("update_slower" in result.causes)
            if not result["changed"]:
                print(result.said)
            return not result["changed"]

        api.publish(11668, slow)
        run("setup", "--yes", *QUICK, api.option, "--set=engine.source=upstream")
        print("the faster build held:", is_held(11669, quick), flush=True)
        print("equal builds held:", sum(is_held(11670 + n, quick) for n in range(rounds)), "of", rounds, flush=True)
        print("the slower build held:", is_held(11670 + rounds, slow), flush=True)
    tunes = []
    for _ in range(1 + rounds):
        tunes.append(tuned := run("tune"))
        rows = tuned["tuning"]["candidates"]
        print(
            tuned["changed"],
            *([row[key] for key in ("differs", "turns", "prompt_tps", "decode_tps")] for row in rows),
            flush=True,
        )
    print("later tunes that changed something:", sum(tuned["changed"] for tuned in tunes[1:]), "of", rounds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PINWRIGHT_HOME"] = os.path.join(scratch, "home")
        main(int(sys.argv[1]) if sys.argv[1:] else 10)
