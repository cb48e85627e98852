#!/usr/bin/env python3
"""Runs Pinwright from a clone: python3 bootstrap.py setup --yes, or python3 bootstrap.py --test."""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")


def install(extras):
    mark = VENV / ("installed-" + "-".join(extras))
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    if mark.exists() and mark.read_text() == wanted:
        return
    print(f"Installing Pinwright's dependencies into {VENV}", file=sys.stderr)
    target = f".[{','.join(extras)}]" if extras else "."
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", target]
    compile_ours = [PROGRAMS / "python", "-m", "compileall", "-q", "installer", "engine_bridge"]
    for step in ([sys.executable, "-m", "venv", VENV], pip, compile_ours):
        if subprocess.call(step, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr):
            sys.exit("That failed; see above. It needs the network and, on Debian or Ubuntu, the python3-venv package.")
    mark.write_text(wanted)


def main(args):
    if sys.version_info < (3, 11):  # noqa: UP036 - this is the file that an older Python runs
        sys.exit("Pinwright needs Python 3.11 or newer.")
    if args[:1] == ["--test"]:
        install(["test"])
        os.chdir(ROOT)
        command = [str(PROGRAMS / "python"), "-m", "pytest", "-n", "2", "--dist", "worksteal", *args[1:]]
    else:
        install([])
        command = [str(PROGRAMS / "pinwright"), *args]
    if os.name != "nt":
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: None)  # the child gets Ctrl-C too, and decides
    return subprocess.call(command)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
