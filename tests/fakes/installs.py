"""Lays the fake servers out as their real installs lie."""

import json
import os
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def server(path, *play):
    return script(
        path,
        f"#!{sys.executable} -S\nimport sys\nsys.path.insert(0, {str(TESTS)!r})\nfrom fakes.server import "
        f"play\nplay(*{play!r})\n",
    )


def llama(folder, version="9222", behaviour="", refuses=()):
    return server(Path(folder).resolve() / "llama-server", "llama", version, behaviour, refuses)


def freetoken(folder, version="0.2.1"):
    """With the tools that its preflight looks for."""
    tools = Path(folder).resolve() / "bin"
    for name in ("nvcc", "ninja", "c++"):
        script(tools / name, "#!/bin/sh\necho release 13.0\n")
    return server(tools / "ft", "freetoken", version)


def strata_engine(root, version, binary=None):
    """`binary` is the text inside the engine. By default it has no version in it, so the stamp decides."""
    script(root / "engine" / ("strata.exe" if os.name == "nt" else "strata"), binary or "\x7fELF")
    (root / "engine/BUILD.json").write_text(json.dumps({"version": version, "source": "local"}))


def wrapped(exe, number, flags):
    """Returns the folder of a build that always adds these flags."""
    text = f'#!/bin/sh\n[ "$1" = --version ] && exec echo "version: {number} (abc1234)"\nexec {exe} "$@" {flags}\n'
    return script(Path(str(number), "llama-server").resolve(), text).parent
