"""Compiles a release for this machine's CPU and GPUs. Tools that the machine lacks come from conda-forge."""

import os
import re
import shlex
import shutil
from functools import cache
from pathlib import Path

from pinwright.engines.build import Build, Unusable
from pinwright.engines.common_choices import capability
from pinwright.engines.interface import Facts, Intent
from pinwright.engines.llamacpp.builds import releases
from pinwright.engines.llamacpp.builds.source import Found, Supplier, is_acceptable, runs_toolkit
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.errors import BadInput, Unmet
from pinwright.machine.facts import Machine
from pinwright.request.settings import Settings
from pinwright.store import archives, toolchain, web
from pinwright.system import programs, versions
from pinwright.system.progress import Progress
from pinwright.system.units import GIB

SOURCE_ROOT_MARKER = "include/llama.h"
TARGETS = ("llama-server", "llama-fit-params")
COMMON_OPTIONS = [
    "CMAKE_BUILD_TYPE=Release", "GGML_NATIVE=ON", "BUILD_SHARED_LIBS=ON", "LLAMA_BUILD_TESTS=OFF",
    "LLAMA_BUILD_EXAMPLES=OFF", "LLAMA_BUILD_APP=OFF", "LLAMA_OPENSSL=OFF", "CMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    "GGML_OPENMP=OFF",  # ggml's own threads decode faster
]  # fmt: skip
BACKENDS = {"cuda": "GGML_CUDA=ON", "vulkan": "GGML_VULKAN=ON", "rocm": "GGML_HIP=ON"}
RAM_PER_JOB = 2 * GIB


def _source_archive(settings: Settings) -> Path | None:
    given = settings["engine.source_archive"]
    return Path(given).expanduser() if given else None


@cache
def _release_in(source: Path) -> str | None:
    """Returns the build number of a source archive or folder, from its name or else its CMakeLists.txt."""
    if named := re.search(r"\bb(\d{4,6})\b", source.name):
        return named[1]
    if source.is_dir():
        texts = [(archives.folder_with(SOURCE_ROOT_MARKER, source).parent / "CMakeLists.txt").read_bytes()]
    else:
        texts = archives.read_all(source, "CMakeLists.txt")
    for text in texts:
        parts = re.findall(rb"set\(LLAMA_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)\)", text)
        if len(parts) == 3:
            return str(TEMPLATE.order(b".".join(parts).decode())[0])
    return None


def _assumed(intent: Intent) -> list[str]:
    """Lists the builds that can be compiled, as far as is known without the network."""
    source = _source_archive(intent.settings)
    if not source or (not intent.mode.is_local and not source.exists()):
        return TEMPLATE.releases
    if not source.exists():
        raise BadInput("bad_value", f"engine.source_archive: there is no {source}.")
    version = versions.exact(intent.settings["engine.version"]) or _release_in(source)
    if not version:
        raise BadInput("unknown_version", f"{source} does not say which build it is.", "Add --set engine.version=N.")
    return [str(TEMPLATE.order(version)[0])]


def _look_up(intent: Intent, backend: str, wanted: str | None) -> list[Found]:
    if _source_archive(intent.settings):
        return [Found(version) for version in _assumed(intent)]
    for release in releases.matching(intent.settings, wanted):
        if release.tarball_url and is_acceptable(str(release.build), wanted, intent.skipped):
            return [Found(str(release.build))]
    return []


def _unpack_source(settings: Settings, version: str, target: Path, progress: Progress) -> Path:
    """Returns the root of the source tree. An archive or a download is first unpacked into `target`."""
    given = _source_archive(settings)
    if not given:
        release = releases.of_build(settings, version)
        if not release or not release.tarball_url:
            raise Unusable(f"the source of build {version} is not available")
        web.unpack(web.Source(release.tarball_url, f"llama.cpp-b{version}.tar.gz"), target, progress)
    elif given.is_file():
        archives.unpack(given, target)
    else:
        target = given
    return archives.folder_with(SOURCE_ROOT_MARKER, target).parent


def _cmake_options(machine: Machine, build: Build, settings: Settings) -> list[str]:
    origin = "@loader_path" if machine.os == "macos" else "$ORIGIN"
    options = [*COMMON_OPTIONS, f"LLAMA_BUILD_NUMBER={build.version}", f"CMAKE_INSTALL_RPATH={origin}"]
    if machine.os == "macos":
        options.append(f"CMAKE_OSX_ARCHITECTURES={machine.arch}")
    if build.backend in BACKENDS:
        options.append(BACKENDS[build.backend])
    if build.backend == "cuda":
        gpus = sorted({f"{round(capability(gpu) * 10)}-real" for gpu in machine.nvidia})
        options += [f"CMAKE_CUDA_ARCHITECTURES={';'.join(gpus)}", "GGML_CUDA_NCCL=OFF"]
    if _source_archive(settings):
        options.append("LLAMA_USE_PREBUILT_UI=OFF")  # the build would download it
    return [f"-D{option}" for option in options] + shlex.split(os.environ.get("CMAKE_ARGS", ""))


def _install(facts: Facts, progress: Progress) -> list[Path]:
    """Compiles the build in a scratch folder, and moves its programs and libraries into the build's root."""
    machine = facts.machine
    build = facts.build
    root = Path(build.root)
    work = root / ".work"
    tools = work / "tools"
    tree = work / "build"
    work.mkdir()
    source = _unpack_source(facts.intent.settings, str(build.version), work / "source", progress)
    cuda = 13 if runs_toolkit(machine, 13) else 12
    env = _provide_tools(machine, cuda if build.backend == "cuda" else None, tools, progress)

    label = f"Compiling {build}"
    progress.advance(label, 0)
    steps = Steps(label, progress)
    cmake = str(shutil.which("cmake", path=env["PATH"]))
    generator = ["-G", "Ninja"] if shutil.which("ninja", path=env["PATH"]) else []
    options = _cmake_options(machine, build, facts.intent.settings)
    programs.run_installer([cmake, "-S", str(source), "-B", str(tree), *generator, *options], steps, env=env)
    jobs = max(1, min(machine.cpu.threads or 1, machine.usable_ram // RAM_PER_JOB))
    targets = TARGETS if (source / "tools/fit-params").exists() else TARGETS[:1]
    command = [cmake, "--build", str(tree), "--config", "Release", "--parallel", str(jobs), "--target", *targets]
    programs.run_installer(command, steps, env=env)

    for path in archives.folder_with(Path(build.exe).name, tree / "bin").iterdir():
        path.replace(root / path.name)
    if tools.exists() and machine.os == "linux":
        adopt_libraries(root, tools)
    shutil.rmtree(work)
    progress.finish(label)
    return []


SUPPLIER = Supplier(
    name="compile",
    obstacle=lambda machine, backend: None,
    assumed=_assumed,
    look_up=_look_up,
    install=_install,
    megabytes={"cpu": 40},
    unpacks_to=50,
)


LINUX_PACKAGES = {"cmake": ["cmake"], "ninja": ["ninja"], "c++": ["c-compiler", "cxx-compiler"]}
OWN_COMPILER = {
    "windows": ("cl", "Install Visual Studio's C++ build tools, and run this in its Developer PowerShell."),
    "macos": ("c++", "Install Apple's command line tools: xcode-select --install"),
}
STEP = re.compile(r"\[ *(\d+)(?:/(\d+)|%)\]")


def _nvcc_folder(cuda_major: int) -> str | None:
    """Finds the folder of an installed nvcc that is no newer than the driver and the GPUs allow."""
    usable = (nvcc for nvcc, release in toolchain.nvccs(os.environ).items() if 12 <= release <= cuda_major)
    return next(map(os.path.dirname, usable), None)


def _provide_tools(machine: Machine, cuda_major: int | None, folder: Path, progress: Progress) -> dict[str, str]:
    """Installs the missing build tools into `folder`, and returns the environment to build in.

    `cuda_major` is the newest CUDA that may be used, where one is needed.
    """
    env = {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}  # it turns AVX off
    commands = {"cmake": "cmake", "ninja": "ninja", "c++": env.get("CXX", "c++")}
    lacking = [tool for tool, command in commands.items() if not shutil.which(command)]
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
        specs += [*toolchain.CUDA_PACKAGES, f"cuda-version {cuda_major}.*", "c-compiler", "cxx-compiler"]
    path = [nvcc] if nvcc else []
    if specs:
        toolchain.install(machine, specs, folder, progress)
        path += [str(folder / "bin"), str(folder / "Library/bin")]
    if "cxx-compiler" in specs:
        env |= toolchain.compiler_variables(folder)
    return env | {"PATH": os.pathsep.join([*path, env.get("PATH", "")])}


class Steps(Progress):
    """Turns the build tool's output into one progress bar."""

    def __init__(self, label: str, progress: Progress) -> None:
        self._label = label
        self._progress = progress

    def say(self, line: str) -> None:
        if step := STEP.match(line):
            self._progress.advance(self._label, int(step[1]) / max(1, int(step[2] or 100)))


def adopt_libraries(folder: Path, tools: Path) -> None:
    """Copies the toolchain's libraries that the programs need beside them, so that it can be deleted."""
    env = os.environ | {"LD_LIBRARY_PATH": f"{folder}:{tools}/lib"}
    listed = programs.run(["ldd", *(str(path) for path in folder.iterdir() if path.is_file())], env)[1]
    for name, path in set(re.findall(r"(\S+) => (.+) \(0x", listed)):
        if Path(path).is_relative_to(tools):
            shutil.copy2(path, folder / name)
