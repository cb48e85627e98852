"""The archives that upstream builds for each release, and which of them suits a machine."""

import math
import re
import shutil
from pathlib import Path

from pinwright.engines.build import Unusable
from pinwright.engines.common_choices import capability
from pinwright.engines.interface import Facts, Intent
from pinwright.engines.llamacpp.builds import libraries, releases
from pinwright.engines.llamacpp.builds.releases import Asset, Release
from pinwright.engines.llamacpp.builds.source import Found, Supplier, is_acceptable, runs_toolkit
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.store import archives, web
from pinwright.system import versions
from pinwright.system.progress import Progress

SYSTEMS = {"linux": "ubuntu", "windows": "win", "macos": "macos"}
PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64", "arm64": "arm64"}
OLDEST_DARWIN = "22.4"  # macOS 13.3
ARCHIVE = r"\.(?:tar\.gz|zip)"

TOOLKITS = ("13.5", "13.4", "12.8", "12.4")  # those that upstream has used lately, for when no API lists them
# The GPUs for which an archive holds machine code, each from this toolkit on. Other GPUs get PTX.
MACHINE_CODE = {8.6: 12.0, 8.7: 12.0, 8.9: 12.0, 12.0: 12.8, 10.3: 12.9, 12.1: 12.8}
DRIVER_CUDA = {595: 13.2, 590: 13.1, 580: 13.0, 575: 12.9, 570: 12.8, 560: 12.6, 550: 12.4, 0: 12.0}  # at least
CUDA_12 = "-cuda12"  # ends the folder's name of a build that must be for CUDA 12


def _oldest_driver(toolkit: float) -> int:
    return next(driver for since, driver in ((13, 580), (12.8, 570), (0, 551)) if toolkit >= since)


def _obstacle(machine: Machine, backend: str) -> str | None:
    """Returns why upstream's archive for this backend cannot run on the machine, or None if it can."""
    processor = PROCESSORS.get(machine.arch)
    if not processor or (machine.os == "macos" and backend not in ("cpu", "metal")):
        return f"it has no {backend} build for {machine.os} on {machine.arch}"
    # Only these two are built on Ubuntu 22.04.
    glibc = "2.34" if processor == "x64" and backend in ("cpu", "vulkan") else "2.38"
    if machine.os == "linux" and machine.glibc and versions.parts(machine.glibc) < versions.parts(glibc):
        return f"its {backend} build needs glibc {glibc}, and this system has {machine.glibc}"
    if machine.os == "macos" and machine.kernel and versions.parts(machine.kernel) < versions.parts(OLDEST_DARWIN):
        return "its build needs macOS 13.3"
    driver = _oldest_driver(12.4 if machine.os == "windows" else 12.8)
    if backend == "cuda" and machine.driver_major and machine.driver_major < driver:
        return f"its CUDA build needs driver {driver}, and this is {machine.driver}"
    return None


def _has_kernels(machine: Machine, toolkit: float) -> bool:
    """Whether an archive made with this CUDA toolkit has code that every GPU can run.

    A driver cannot compile the PTX of a newer toolkit than its own.
    """
    least = next(cuda for driver, cuda in DRIVER_CUDA.items() if (machine.driver_major or 580) >= driver)
    compiles_ptx = versions.parts(machine.cuda or str(least)) >= versions.parts(str(toolkit))
    gpus = [gpu for gpu in machine.nvidia if gpu.visible]
    return compiles_ptx or all(toolkit >= MACHINE_CODE.get(capability(gpu), math.inf) for gpu in gpus)


def _usual_names(machine: Machine, backend: str) -> list[str]:
    """Lists the names that this machine's archives usually have, with {tag} for the release's tag."""
    system = SYSTEMS[machine.os]
    processor = PROCESSORS[machine.arch]
    ending = f"{processor}.zip" if machine.os == "windows" else f"{processor}.tar.gz"
    if backend != "cuda":
        kind = {"vulkan": "vulkan-", "rocm": "rocm-10.0-"}.get(backend, "cpu-" if machine.os == "windows" else "")
        return [f"llama-{{tag}}-bin-{system}-{kind}{ending}"]
    runtime = "cudart-llama" if machine.os == "windows" else "cudart-llama-{tag}"
    return [
        f"{start}-bin-{system}-cuda-{toolkit}-{ending}" for toolkit in TOOLKITS for start in ("llama-{tag}", runtime)
    ]


def assets_for(machine: Machine, backend: str, release: Release, cuda: str | None = None) -> list[Asset]:
    """Returns the server's archive, and for CUDA that of its runtime too, from the newest toolkit that works.

    The list is empty while one of them is missing or still uploading.
    """
    system = SYSTEMS[machine.os]
    ending = PROCESSORS[machine.arch] + ARCHIVE
    kinds = {"cuda": r"cuda-(\d+\.\d+)-", "vulkan": "vulkan-", "rocm": r"(?:rocm-[\d.]+|hip-radeon)-"}
    uploaded = {asset.name: asset for asset in release.assets if asset.state == "uploaded"}
    server = re.compile(rf"llama-b\d+-bin-{system}-{kinds.get(backend, '(?:cpu-)?')}{ending}")
    matches = list(filter(None, map(server.fullmatch, uploaded)))
    if backend != "cuda":
        return [uploaded[match[0]] for match in matches[:1]]
    for match in sorted(matches, key=lambda match: -float(match[1])):
        toolkit = float(match[1])
        runtime = re.compile(rf"cudart-llama-(?:b\d+-)?bin-{system}-cuda-{match[1]}-{ending}")
        runtimes = list(filter(runtime.fullmatch, uploaded))
        starts = runs_toolkit(machine, toolkit) and (machine.driver_major or 999) >= _oldest_driver(toolkit)
        if runtimes and starts and _has_kernels(machine, toolkit) and cuda in (None, str(int(toolkit))):
            return [uploaded[match[0]], uploaded[runtimes[0]]]
    return []


def cuda_generation(intent: Intent) -> str | None:
    """Returns the CUDA generation that the build must have, or None to go by the driver and the GPUs."""
    return "12" if intent.measured.build_has_no_kernels else intent.settings["engine.cuda"]


def _look_up(intent: Intent, backend: str, wanted: str | None) -> list[Found]:
    """Finds the first release that has archives for this machine. The stable one is tried first."""
    incomplete = None
    for release in releases.matching(intent.settings, wanted, _usual_names(intent.machine, backend)):
        if not is_acceptable(str(release.build), wanted, intent.skipped):
            continue
        if assets := assets_for(intent.machine, backend, release, cuda_generation(intent)):
            unchecked = [
                Finding("no_digest", "warning", f"No digest is listed for {asset.name}, so only its size is checked.")
                for asset in assets
                if not asset.sha256
            ]
            return [Found(str(release.build), sum(asset.size for asset in assets), unchecked)]
        incomplete = incomplete or release
    if incomplete:
        raise Unusable(
            f"release {incomplete.tag_name} has no {backend} archive for this machine, or is still uploading"
        )
    return []


def _install(facts: Facts, progress: Progress) -> list[Path]:
    build = facts.build
    root = Path(build.root)
    release = releases.of_build(facts.intent.settings, str(build.version), _usual_names(facts.machine, build.backend))
    cuda = "12" if root.name.endswith(CUDA_12) else facts.settings["engine.cuda"]
    assets = assets_for(facts.machine, build.backend, release, cuda) if release else []
    if not assets:
        raise Unusable(f"it has no {build.backend} archive of build {build.version} for this machine")
    libraries.supply(facts.machine, root, progress)  # first, since the archives may be 700 MB
    for number, asset in enumerate(assets):
        scratch = root / ".unpacking"
        scratch.mkdir()
        unpacked = scratch / "files"
        web.unpack(asset.source, unpacked, progress)
        if number == 0:
            wanted = list(archives.folder_with(Path(build.exe).name, unpacked).iterdir())
        else:  # the CUDA runtime comes in a folder of its own, and must be beside the server
            wanted = [path for path in unpacked.rglob("*") if not path.is_dir()]
        for path in wanted:
            path.replace(root / path.name)
        shutil.rmtree(scratch)
    return []


SUPPLIER = Supplier(
    name="upstream",
    obstacle=_obstacle,
    look_up=_look_up,
    install=_install,
    megabytes={"cuda": 700, "rocm": 260, "cpu": 30},
)
