"""Compilers: finding the machine's own, and supplying conda-forge's without root."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePath

from pinwright.machine.facts import Machine
from pinwright.store import conda
from pinwright.system import programs
from pinwright.system.progress import Progress

CUDA_PACKAGES = ["cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev", "libcublas-dev"]


def nvccs(env: Mapping[str, str]) -> dict[str, int]:
    """Returns each nvcc with its major release, in the order in which build tools look for one."""
    homes = [env.get("CUDA_HOME"), env.get("CUDA_PATH")]
    folders = [*(f"{home}/bin" for home in homes if home), env.get("PATH", os.defpath), "/usr/local/cuda/bin"]
    found = {}
    for nvcc in dict.fromkeys(filter(None, (shutil.which("nvcc", path=folder) for folder in folders))):
        if release := re.search(r"release (\d+)", programs.ask([nvcc, "--version"])[1]):
            found[nvcc] = int(release[1])
    return found


def install(machine: Machine, specs: list[str], folder: Path, progress: Progress) -> None:
    label = "Installing a toolchain from conda-forge"
    conda.install(list(dict.fromkeys(specs)), conda.platform_of(machine), folder, label, progress)


def compiler_variables(folder: PurePath) -> dict[str, str]:
    """Names the compilers in this folder to CMake, nvcc and Python's build tools."""
    cxx = str(folder / "bin/c++")
    return {"CC": str(folder / "bin/cc"), "CXX": cxx, "CUDAHOSTCXX": cxx, "NVCC_CCBIN": cxx}
