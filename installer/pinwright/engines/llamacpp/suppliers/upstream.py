"""The archives that upstream builds for each release."""

import re
import shutil
from pathlib import Path

from pinwright import versions
from pinwright.builds import archives
from pinwright.builds.build import Unusable
from pinwright.engines.interface import Intent, Plan
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.suppliers import releases
from pinwright.engines.llamacpp.suppliers.releases import Asset, Release
from pinwright.engines.llamacpp.suppliers.supplier import Found, Supplier, runs_toolkit
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.progress import Progress

SYSTEMS = {"linux": "ubuntu", "windows": "win", "macos": "macos"}
PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64", "arm64": "arm64"}
OLDEST_DARWIN = "22.4"  # macOS 13.3
ARCHIVE = r"\.(?:tar\.gz|zip)"


def _oldest_driver(toolkit: float) -> int:
    return next(driver for since, driver in ((13, 580), (12.8, 570), (0, 551)) if toolkit >= since)


def _obstacle(machine: Machine, backend: str) -> str | None:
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


def assets_for(machine: Machine, backend: str, release: Release) -> list[Asset]:
    """The server's archive, and for CUDA that of its runtime. None while one of them is missing or uploading."""
    system, processor = SYSTEMS[machine.os], PROCESSORS[machine.arch]
    kind = {"cuda": r"cuda-(\d+\.\d+)-", "vulkan": "vulkan-", "rocm": r"(?:rocm-[\d.]+|hip-radeon)-"}.get(
        backend, "(?:cpu-)?"
    )
    whole = [asset for asset in release.assets if asset.state == "uploaded"]
    pattern = re.compile(rf"llama-b\d+-bin-{system}-{kind}{processor}{ARCHIVE}")
    found = [(match, asset) for asset in whole if (match := pattern.fullmatch(asset.name))]
    if backend != "cuda":
        return [asset for _, asset in found[:1]]
    for match, asset in sorted(found, key=lambda pair: -float(pair[0][1])):
        runtime = re.compile(rf"cudart-llama-(?:b\d+-)?bin-{system}-cuda-{match[1]}-{processor}{ARCHIVE}")
        libraries = [other for other in whole if runtime.fullmatch(other.name)]
        toolkit = float(match[1])
        if libraries and runs_toolkit(machine, toolkit) and (machine.driver_major or 999) >= _oldest_driver(toolkit):
            return [asset, libraries[0]]
    return []


def _look_up(intent: Intent, backend: str, wanted: str | None) -> list[Found]:
    found, listed = [], releases.matching(intent.settings, wanted)
    for release in listed:
        if assets := assets_for(intent.machine, backend, release):
            unchecked = [
                Finding("no_digest", "warning", f"No digest is listed for {asset.name}, so only its size is checked.")
                for asset in assets
                if not asset.sha256
            ]
            found.append(Found(str(release.build), sum(asset.size for asset in assets), unchecked))
    if listed and not found:
        raise Unusable(
            f"release {listed[0].tag_name} has no {backend} archive for this machine, or is still uploading it"
        )
    return found


def _install(plan: Plan, progress: Progress) -> list[Path]:
    build, root = plan.build, Path(plan.build.root)
    listed = releases.matching(plan.intent.settings, build.details.get("asked_as", build.version))
    assets = [asset for r in listed if r.build == build.version for asset in assets_for(plan.machine, build.backend, r)]
    if not assets:
        raise Unusable(f"it has no {build.backend} archive of build {build.version} for this machine")
    for number, asset in enumerate(assets):
        scratch = root / ".unpacking"
        scratch.mkdir()
        archives.unpack(asset.fetch(scratch, progress), unpacked := scratch / "files")
        if number == 0:
            wanted = list(archives.folder_with(Path(build.exe).name, unpacked).iterdir())
        else:  # the runtime lies in a folder of its own, and is sought beside the server
            wanted = [path for path in unpacked.rglob("*") if not path.is_dir()]
        for path in wanted:
            path.replace(root / path.name)
        shutil.rmtree(scratch)
    return []


SUPPLIER = Supplier(
    name="upstream",
    obstacle=_obstacle,
    assumed=lambda intent: TEMPLATE.releases,
    look_up=_look_up,
    install=_install,
    megabytes={"cuda": 700, "rocm": 260, "cpu": 30},
)
