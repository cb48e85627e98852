"""The installer's own speed beside an earlier commit's: speed.py first-run COMMIT, or speed.py plan COMMIT.

`first-run` times the README's first command in a fresh clone with empty caches. It needs Debian and the network.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
NO_RELEASES = "--set=engine.releases_url=http://127.0.0.1:9/releases"


def clone(commit, folder):
    subprocess.run(["git", "clone", "-q", ROOT, folder], check=True)
    subprocess.run(["git", "-C", folder, "checkout", "-q", commit], check=True)
    return Path(folder)


def seconds(argv, folder):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env |= {name: str(folder / name) for name in ("PINWRIGHT_HOME", "XDG_CACHE_HOME", "HF_HOME")}
    started = time.perf_counter()
    subprocess.run(argv, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started


def first_run(commit):
    folder = clone(commit, Path("clone").absolute())
    taken = seconds([shutil.which("python3"), "bootstrap.py", "setup", "--yes", NO_RELEASES], folder)
    shutil.rmtree(folder)
    os.sync()
    return taken


def plan(commit):
    if not (folder := Path(commit).absolute()).exists():
        seconds([shutil.which("python3"), "bootstrap.py", "plan"], clone(commit, folder))
    return seconds([folder / ".venv/bin/pinwright", "plan", "--json", "--model", "qwen3-4b"], folder)


def main(what, earlier):
    measure, rounds = {"first-run": (first_run, 3), "plan": (plan, 21)}[what]
    ours = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "--short", "HEAD"], text=True).strip()
    turns = [(measure(ours), measure(earlier)) for _ in range(rounds)]
    for commit, times in zip((ours, earlier), zip(*turns, strict=True), strict=True):
        print(f"{commit}: {median(times):.3g} s ({min(times):.3g} to {max(times):.3g})")
    print(f"ratio: {median(now / before for now, before in turns):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*sys.argv[1:])
