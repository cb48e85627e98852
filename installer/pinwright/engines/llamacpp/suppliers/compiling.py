"""A release compiled for this machine's CPU and cards."""

import os
import re
import shlex
import shutil
from functools import cache
from pathlib import Path

from pinwright import versions
from pinwright.builds import archives, programs, toolchain, web
from pinwright.builds.build import Unusable
from pinwright.engines.choosing import capability
from pinwright.engines.interface import Intent, Plan
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.suppliers import releases
from pinwright.engines.llamacpp.suppliers.supplier import Found, Supplier, runs_toolkit
from pinwright.errors import BadInput
from pinwright.progress import Progress
from pinwright.units import GIB

MARK = "include/llama.h"  # shows the root of the source
TARGETS = ("llama-server", "llama-fit-params")
ALWAYS = [
    "CMAKE_BUILD_TYPE=Release", "GGML_NATIVE=ON", "BUILD_SHARED_LIBS=ON", "LLAMA_BUILD_TESTS=OFF",
    "LLAMA_BUILD_EXAMPLES=OFF", "LLAMA_BUILD_APP=OFF", "LLAMA_OPENSSL=OFF", "CMAKE_BUILD_WITH_INSTALL_RPATH=ON",
]  # fmt: skip
BACKENDS = {"cuda": "GGML_CUDA=ON", "vulkan": "GGML_VULKAN=ON", "rocm": "GGML_HIP=ON"}
RAM_A_JOB = 2 * GIB


def _given(intent: Intent) -> Path | None:
    given = intent.settings["engine.source_archive"]
    return Path(given).expanduser() if given else None


@cache
def _release_in(source: Path) -> str | None:
    """The source states its release, and a name such as llama.cpp-b12774 its build."""
    if named := re.search(r"\bb(\d{4,6})\b", source.name):
        return named[1]
    if source.is_dir():
        texts = [(archives.folder_with(MARK, source).parent / "CMakeLists.txt").read_bytes()]
    else:
        texts = archives.read_all(source, "CMakeLists.txt")
    for text in texts:
        if len(parts := re.findall(rb"set\(LLAMA_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)\)", text)) == 3:
            return str(TEMPLATE.order(b".".join(parts).decode())[0])
    return None


def _assumed(intent: Intent) -> list[str]:
    if not (source := _given(intent)) or (intent.machine.file and not source.exists()):
        return TEMPLATE.releases
    if not source.exists():
        raise BadInput("bad_value", f"engine.source_archive: there is no {source}.")
    if not (version := versions.exact(intent.settings["engine.version"]) or _release_in(source)):
        raise BadInput("unknown_version", f"{source} does not say which build it is.", "Add --set engine.version=N.")
    return [str(TEMPLATE.order(version)[0])]


def _look_up(intent: Intent, backend: str, wanted: str | None) -> list[Found]:
    if _given(intent):
        return [Found(version, 0) for version in _assumed(intent)]
    return [Found(str(r.build), 0) for r in releases.matching(intent.settings, wanted) if r.tarball_url]


def _source(plan: Plan, work: Path, progress: Progress) -> Path:
    build, source = plan.build, _given(plan.intent)
    if not source:
        listed = releases.matching(plan.intent.settings, build.details.get("asked_as", build.version))
        if not (url := next((r.tarball_url for r in listed if r.build == build.version), None)):
            raise Unusable(f"the source of build {build.version} is not on offer")
        web.download(url, source := work / f"llama.cpp-b{build.version}.tar.gz", None, None, progress)
    if source.is_file():
        archives.unpack(source, work / "source")
        source = work / "source"
    return archives.folder_with(MARK, source).parent


def _options(plan: Plan) -> list[str]:
    machine, build = plan.machine, plan.build
    origin = "@loader_path" if machine.os == "macos" else "$ORIGIN"
    options = [*ALWAYS, f"LLAMA_BUILD_NUMBER={build.version}", f"CMAKE_INSTALL_RPATH={origin}"]
    if machine.os == "macos":
        options.append(f"CMAKE_OSX_ARCHITECTURES={machine.arch}")
    if build.backend in BACKENDS:
        options.append(BACKENDS[build.backend])
    if build.backend == "cuda":
        cards = sorted({f"{round(capability(gpu) * 10)}-real" for gpu in machine.nvidia})
        options += [f"CMAKE_CUDA_ARCHITECTURES={';'.join(cards)}", "GGML_CUDA_NCCL=OFF"]
    if _given(plan.intent):
        options.append("LLAMA_USE_PREBUILT_UI=OFF")  # the build would download it
    return [f"-D{option}" for option in options] + shlex.split(os.environ.get("CMAKE_ARGS", ""))


def _install(plan: Plan, progress: Progress) -> list[Path]:
    machine, root, label = plan.machine, Path(plan.build.root), f"Compiling {plan.build}"
    (work := root / ".work").mkdir()
    source, tools, tree = _source(plan, work, progress), work / "tools", work / "build"
    cuda = 13 if runs_toolkit(machine, 13) else 12
    env = toolchain.provide(machine, cuda if plan.build.backend == "cuda" else None, tools, progress)
    cmake, steps = str(shutil.which("cmake", path=env["PATH"])), toolchain.Steps(label, progress)
    generator = ["-G", "Ninja"] if shutil.which("ninja", path=env["PATH"]) else []
    jobs = max(1, min(machine.cpu.threads or 1, machine.usable_ram // RAM_A_JOB))
    targets = TARGETS if (source / "tools/fit-params").exists() else TARGETS[:1]
    progress.advance(label, 0)
    programs.run_shown([cmake, "-S", str(source), "-B", str(tree), *generator, *_options(plan)], steps, env=env)
    build = [cmake, "--build", str(tree), "--config", "Release", "--parallel", str(jobs), "--target", *targets]
    programs.run_shown(build, steps, env=env)
    for path in archives.folder_with(Path(plan.build.exe).name, tree / "bin").iterdir():
        path.replace(root / path.name)
    if tools.exists() and machine.os == "linux":
        toolchain.adopt_libraries(root, tools)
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
