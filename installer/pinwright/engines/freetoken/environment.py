"""FreeToken's own Python environment, and the tools with which it compiles its kernels."""

import os
import re
import shutil
import sys
from pathlib import Path

from pinwright import files, versions
from pinwright.engines import installs
from pinwright.engines.base import UNPACKED, Engine
from pinwright.engines.facts import Install, Situation
from pinwright.errors import Finding, Unmet
from pinwright.progress import Progress
from pinwright.units import GIB

PYTHONS = (13, 12, 11, 10)  # those with wheels; on any other, pip would fall back to an old source release
DOWNLOAD = 3 * GIB


def locate(engine: Engine, situation: Situation) -> Install:
    if not situation.settings["engine.path"]:
        picked, why = engine.pick_version(situation, lambda: engine.template.releases)
        root = installs.managed_root(situation.machine, engine.name, picked)
        ready = installs.is_complete(root, root / "bin/ft")
        return Install(
            picked,
            why,
            root,
            str(root / "bin/ft"),
            "cuda",
            ready,
            managed=True,
            download_bytes=0 if ready else DOWNLOAD,
        )
    exe, present = installs.find_program(situation, "ft", ("bin", "", ".venv/bin"))
    version, why = versions.exact(situation.settings["engine.version"]), "as engine.version says"
    if present and not (situation.machine.file and version):
        said = " ".join(
            path.name
            for path in Path(exe).resolve().parent.parent.glob("lib/python*/site-packages/freetoken-*.dist-info")
        )
        said = said or (installs.ask([str(exe), "--version"])[1] if situation.may_run else "")
        if match := re.search(r"freetoken(?:-| version )(\d+\.\d+\.\d+)", said):
            version, why = match[1], "as the install says"
    if not version:
        version, why = None if present else situation.chosen.version, "the install does not say"
    return Install(version, why, exe.parent, str(exe), "cuda", present)


def python() -> str | None:
    if sys.version_info.minor in PYTHONS:
        return sys.executable
    return next(filter(None, (shutil.which(f"python3.{minor}") for minor in PYTHONS)), None)


def check_tools(install: Install, env: dict[str, str]) -> None:
    """The engine looks for these only after it has loaded the banks."""
    problems, path = [], env.get("PATH", "")
    if install.managed and not install.ready and not python():
        problems.append(
            ("FreeToken has wheels for Python 3.10 to 3.13 only, and none of them is on PATH.", "Install Python 3.13.")
        )
    if not env.get("FREETOKEN_DISABLE_JIT"):
        toolkit = env.get("CUDA_HOME") or env.get("CUDA_PATH")
        nvcc = shutil.which("nvcc", path=f"{toolkit}/bin" if toolkit else f"{path}{os.pathsep}/usr/local/cuda/bin")
        release = re.search(r"release (\d+)", installs.ask([nvcc, "--version"])[1]) if nvcc else None
        if not release or (release[1] != "13" and not env.get("FREETOKEN_ALLOW_CUDA_MISMATCH")):
            found = f"{nvcc} is {release[1]}" if release else "there is none"
            problems.append(
                (
                    f"FreeToken compiles kernels with nvcc 13, and {found}.",
                    "Install the CUDA 13 toolkit (under WSL, without its driver), or set CUDA_HOME.",
                )
            )
        if not install.managed and not shutil.which("ninja", path=path):
            problems.append(
                ("FreeToken compiles kernels with ninja, and there is none.", "pip install ninja, in its environment.")
            )
        compiler = shutil.which(env.get("CXX", "c++"), path=path)
        if (
            not compiler
            or installs.ask([compiler, "-std=c++20", "-fsyntax-only", "-x", "c++", os.devnull], env)[0] != 0
        ):
            problems.append(("FreeToken needs a C++20 compiler, and there is none.", "Install g++ 11 or newer."))
    if problems:
        raise Unmet.of([Finding("toolchain_missing", "error", *problem) for problem in problems])


def create(install: Install, progress: Progress) -> None:
    root, label = Path(install.root), f"Installing FreeToken {install.version}"
    files.require_disk(root, UNPACKED * DOWNLOAD, "FreeToken")
    progress.update(label)
    with installs.installing(root, install.version):
        installs.run_shown([python() or sys.executable, "-m", "venv", str(root)], progress)
        pip = [
            str(root / "bin/python"),
            "-m",
            "pip",
            "install",
            "--no-input",
            "--progress-bar",
            "off",
            "--only-binary",
            ":all:",
        ]
        installs.run_shown([*pip, f"freetoken=={install.version}", "ninja"], progress)
    progress.finish(label)
