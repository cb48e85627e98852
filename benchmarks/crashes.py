"""Kills real commands on real llama.cpp at random moments, and checks what is left.

Usage: python benchmarks/crashes.py [KILLS [SEED]]. Needs Debian, and the network for its build and conda-forge's.
Debian's build is served as upstream's release from 127.0.0.1, since its own index takes long to download each time.
"""

import difflib
import json
import os
import pprint
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import generated
from fakes.releases import releases
from support import NO_RELEASES, command, editing, free_port, processes_of, profile_bytes, run, wait_until

TINY = ["--model=tiny.gguf", "--context=128", "--set=validation.check_answer=false", "--set=engine.backend=cpu"]
STEPS = {
    "setup": ["setup", "--yes", *TINY, "--set=engine.source=conda-forge", "--set=engine.version=7880"],
    "update": ["setup", "--update", "--set=engine.version=9222", "--set=validation.max_slowdown=1"],
    "source": ["setup", "--update", "--set=engine.version=auto", "--set=engine.source=upstream"],
    "tune": ["tune", "--budget=3"],
    "serve": ["serve", "default", "--detach", NO_RELEASES, f"--set=server.port={free_port()}"],
    "prune": ["prune", "--yes"],
    "rollback": ["rollback", "default"],
}


def settled(home):
    """Each profile, less what differs between two sound runs."""
    found = {}
    for folder in home.glob("profiles/*"):
        files = {name: data for name, data in profile_bytes(home, folder.name).items() if not name.startswith("kept-")}
        files.pop("models.ini", None)  # a router writes it at each start
        if files:
            record = json.loads(files.pop("record.json"))
            found[folder.name] = files, record["state"] | {"validation": None}, len(record["history"])
    return found


def difference(*states):
    return "\n".join(difflib.unified_diff(*(pprint.pformat(state).splitlines() for state in states)))


def restore(copy, home):
    shutil.rmtree(home / "profiles")
    shutil.copytree(copy, home / "profiles")


def main(scratch, api, rounds=1000, seed=0):
    home = scratch / "home"
    os.environ["PINWRIGHT_HOME"] = str(home)
    (home / "profiles").mkdir(parents=True)
    generated.write_gguf("tiny.gguf")  # so that the time goes to Pinwright's steps, not to decoding
    installed_from = run("setup", "--yes", *TINY, "--set=engine.source=debian", env={"PINWRIGHT_HOME": "debian"})
    api.publish(installed_from["engine"]["version"], Path(installed_from["config"]["exe"]).parent)
    STEPS["source"].append(api.option)
    known = {}
    for name, step in STEPS.items():
        if name == "update":
            with editing(home) as config:
                config["args"] += ["--top-k", "7"]
        shutil.copytree(home / "profiles", scratch / name)
        old = settled(home)
        run(*step)  # once to download, and once more for the time that it then takes
        run("stop", "--all")
        restore(scratch / name, home)
        started = time.monotonic()
        run(*step)
        known[name] = old, settled(home), time.monotonic() - started
        run("stop", "--all")
        print(f"{name} takes {known[name][2]:.1f} s", file=sys.stderr)
    chance, tally = random.Random(seed), Counter()
    while tally.total() < rounds:
        name = chance.choice(list(STEPS))
        old, new, seconds = known[name]
        restore(scratch / name, home)
        child = subprocess.Popen(
            command(*STEPS[name]), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )
        # The commit is a few milliseconds of the whole, so half of the kills aim at it.
        if chance.random() < 0.5 or old == new:
            time.sleep(chance.uniform(0, seconds))
        else:
            while child.poll() is None and not (home / "journal").exists():
                time.sleep(0.0005)
            time.sleep(chance.uniform(0, 0.015))
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
        killed, mid_commit = child.wait() == -signal.SIGKILL, (home / "journal").exists()
        if name == "serve":  # a detached engine is meant to outlive the command
            run("stop", "--all")
        if not killed:
            continue
        wait_until(lambda: not processes_of(home), 10)
        run("status")
        if name == "tune" and settled(home) != old:  # a benchmark need not end alike twice
            new = settled(home) if run("validate")["verdict"] == "passed" else None
        assert settled(home) in (old, new), f"{name} left neither old nor new:\n{difference(new, settled(home))}"
        tally[name, "old" if settled(home) == old else "new", "during the commit" if mid_commit else "outside it"] += 1
        if tally.total() % 50 == 0:
            print(tally.total(), "kills", file=sys.stderr)
    for case, count in sorted(tally.items()):
        print(count, *case)
    print(f"{rounds} kills: every profile wholly old or wholly new, and no process left")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, releases(Path(folder, "host")) as api:
        os.chdir(folder)
        main(Path(folder), api, *map(int, sys.argv[1:]))
