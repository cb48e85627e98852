"""nvcc and the C++ compiler, with which FreeToken compiles its kernels. Where they are lacking, we supply them."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath

from pinwright.engines.build import Build
from pinwright.engines.freetoken.build import FreeTokenBuild
from pinwright.engines.freetoken.catalogue import TEMPLATE
from pinwright.engines.interface import Intent
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.store import builds, toolchain
from pinwright.system import programs
from pinwright.system.progress import Progress
from pinwright.system.units import MIB, size

# The CUDA that its PyTorch was built with. Kernels from a newer GCC could need a newer libstdc++ than the system's.
PACKAGES = [*toolchain.CUDA_PACKAGES, "cuda-version 13.0.*", "gcc 12.*", "gxx 12.*"]
DOWNLOAD = 670 * MIB
UNPACKED = 2100 * MIB
FOLDER = "compilers-cuda13"


def supplied_in(env: Mapping[str, str]) -> Path | None:
    """The folder of our compilers, if these variables name it."""
    home = Path(env.get("CUDA_HOME", ""))
    return home if home.name == FOLDER else None


def are_installed(root: PurePath) -> bool:
    return builds.is_complete(root, root / "bin/nvcc")


def with_compilers(intent: Intent, build: FreeTokenBuild) -> FreeTokenBuild:
    if not _are_wanted(intent, build):
        return build
    root = builds.managed_root(intent.machine, TEMPLATE.name, FOLDER)
    build = replace(build, env={"CUDA_HOME": str(root), **toolchain.compiler_variables(root)})
    if are_installed(root):
        return build
    message = f"FreeToken needs nvcc 13 and a C++20 compiler. They come from conda-forge, in about {size(DOWNLOAD)}."
    return replace(
        build,
        download_bytes=build.download_bytes + DOWNLOAD,
        disk_bytes=build.disk_bytes + UNPACKED,
        findings=[Finding("toolchain_supplied", "info", message, "To use your own, set extra.env.CUDA_HOME.")],
    )


def _are_wanted(intent: Intent, build: Build) -> bool:
    """A profile keeps the tools that it names. Any other gets ours only if it cannot compile without them."""
    stated = intent.config.get("env", {}) | intent.settings.env()
    if "CUDA_HOME" in stated or "CXX" in stated:
        return bool(supplied_in(stated))
    if not (intent.mode.replans and intent.mode.is_local):
        return False
    env = {**os.environ, **stated}
    env["PATH"] = os.pathsep.join([os.path.dirname(build.exe), env.get("PATH", os.defpath)])  # as at a start
    return bool(lacking(env))


def lacking(env: Mapping[str, str]) -> list[str]:
    """Says what an engine with this environment would not find."""
    if env.get("FREETOKEN_DISABLE_JIT"):
        return []
    problems = []
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH") or ""
    nvcc, release = next(iter(toolchain.nvccs(env).items()), ("", 0))
    if not release or not nvcc.startswith(home):  # with a home named, it looks nowhere else
        problems.append("FreeToken compiles kernels with nvcc 13, and there is none.")
    elif release != 13 and not env.get("FREETOKEN_ALLOW_CUDA_MISMATCH"):
        problems.append(f"FreeToken compiles kernels with nvcc 13, and {nvcc} is {release}.")
    compiler = shutil.which(env.get("CXX", "c++"), path=env.get("PATH"))
    if not compiler or programs.ask([compiler, "-std=c++20", "-fsyntax-only", "-x", "c++", os.devnull], dict(env))[0]:
        problems.append("FreeToken needs a C++20 compiler, and there is none.")
    return problems


def install(machine: Machine, progress: Progress) -> None:
    root = Path(builds.managed_root(machine, TEMPLATE.name, FOLDER))
    with builds.installing(root, None, watched=["bin/*"]):
        toolchain.install(machine, PACKAGES, root, progress)
