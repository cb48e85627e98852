"""CMake and compilers: the machine's own, and conda-forge's for what it lacks."""

import os
import re
import shutil
from pathlib import Path

from pinwright.builds import conda, programs
from pinwright.errors import Unmet
from pinwright.machine.facts import Machine
from pinwright.progress import Progress

LINUX_PACKAGES = {"cmake": ["cmake"], "ninja": ["ninja"], "c++": ["c-compiler", "cxx-compiler"]}
CUDA_PACKAGES = ["cuda-nvcc", "cuda-cudart-dev", "cuda-driver-dev", "libcublas-dev"]
OWN_COMPILER = {
    "windows": ("cl", "Install Visual Studio's C++ build tools, and run this in its Developer PowerShell."),
    "macos": ("c++", "Install Apple's command line tools: xcode-select --install"),
}
STEP = re.compile(r"\[ *(\d+)(?:/(\d+)|%)\]")


def _nvcc_folder(cuda_major: int) -> str | None:
    """A toolkit that is newer than the driver or the cards allow is of no use."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    for nvcc in filter(None, [shutil.which("nvcc"), *(shutil.which("nvcc", path=f"{h}/bin") for h in homes if h)]):
        release = re.search(r"release (\d+)", programs.ask([nvcc, "--version"])[1])
        if release and 12 <= int(release[1]) <= cuda_major:
            return os.path.dirname(nvcc)
    return None


def provide(machine: Machine, cuda_major: int | None, folder: Path, progress: Progress) -> dict[str, str]:
    """The environment to build in. `cuda_major` is the newest CUDA that may be used, where one is needed."""
    env = {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}  # it turns AVX off
    lacking = [
        tool for tool in ("cmake", "ninja", "c++") if not shutil.which(env.get("CXX", tool) if tool == "c++" else tool)
    ]
    if shutil.which("make") and "ninja" in lacking:
        lacking.remove("ninja")
    nvcc = _nvcc_folder(cuda_major) if cuda_major else None
    if machine.os in OWN_COMPILER:
        compiler, remedy = OWN_COMPILER[machine.os]
        if not shutil.which(compiler) or (cuda_major and not nvcc):
            raise Unmet("toolchain_missing", f"Compiling needs {compiler}{' and nvcc' if cuda_major else ''}.", remedy)
        lacking = [tool for tool in lacking if tool != "c++"]
    specs = [package for tool in lacking for package in LINUX_PACKAGES[tool]]
    if cuda_major and not nvcc:
        specs += [*CUDA_PACKAGES, f"cuda-version {cuda_major}.*", "c-compiler", "cxx-compiler"]
    path = [nvcc] if nvcc else []
    if specs:
        conda.install(
            list(dict.fromkeys(specs)),
            conda.platform_of(machine),
            folder,
            "Installing a toolchain from conda-forge",
            progress,
        )
        path += [str(folder / "bin"), str(folder / "Library/bin")]
    if "cxx-compiler" in specs:
        env |= {"CC": str(folder / "bin/cc"), "CXX": str(folder / "bin/c++"), "CUDAHOSTCXX": str(folder / "bin/c++")}
    return env | {"PATH": os.pathsep.join([*path, env.get("PATH", "")])}


class Steps(Progress):
    """Turns the build tool's lines into one bar."""

    def __init__(self, label: str, progress: Progress) -> None:
        self._label, self._progress = label, progress

    def say(self, line: str) -> None:
        if step := STEP.match(line):
            self._progress.advance(self._label, int(step[1]) / max(1, int(step[2] or 100)))


def adopt_libraries(folder: Path, toolchain: Path) -> None:
    """Copies beside the programs what they need of the toolchain, so that it can go."""
    env = os.environ | {"LD_LIBRARY_PATH": f"{folder}:{toolchain}/lib"}
    listed = programs.run(["ldd", *(str(path) for path in folder.iterdir() if path.is_file())], env)[1]
    for name, path in set(re.findall(r"(\S+) => (.+) \(0x", listed)):
        if Path(path).is_relative_to(toolchain):
            shutil.copy2(path, folder / name)
