"""conda-forge's llama.cpp packages."""

import re
from pathlib import Path

from pinwright.engines.build import Unusable
from pinwright.engines.common_choices import capability
from pinwright.engines.interface import Facts, Intent
from pinwright.engines.llamacpp.builds.source import Found, Supplier, runs_toolkit
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.machine.facts import Machine
from pinwright.store import builds, conda, owned
from pinwright.system.progress import Progress

LAST_WITHOUT_AVX = "9222"  # the newest that was tried. The decode check reports it for any other


def _runs(machine: Machine, backend: str, variant: str) -> bool:
    if backend != "cuda":  # the Vulkan backend comes with the plain package
        return variant == "cpu" or (variant == "mps" and machine.os == "macos")
    if not (match := re.fullmatch(r"cuda(\d{3})", variant)):
        return False
    toolkit = int(match[1]) / 10
    return runs_toolkit(machine, toolkit) and (toolkit >= 12.8 or all(capability(gpu) < 10 for gpu in machine.nvidia))


def suitable(machine: Machine, backend: str, offered: list[tuple[str, str]]) -> dict[str, str]:
    """Each version's best variant. It goes by name, because the solver would rank a newer CPU build above CUDA."""
    oldest = TEMPLATE.features["vulkan"].min_engine if backend == "vulkan" else None
    return {
        version: variant
        for version, variant in sorted(offered)
        if _runs(machine, backend, variant) and TEMPLATE.reaches(version, oldest)
    }


def _look_up(intent: Intent, backend: str, wanted: str | None) -> list[Found]:
    return [
        Found(version, 0)
        for version in suitable(intent.machine, backend, conda.variants("llama.cpp", conda.platform_of(intent.machine)))
    ]


def _install(facts: Facts, progress: Progress) -> list[Path]:
    build, platform = facts.build, conda.platform_of(facts.machine)
    variant = suitable(facts.machine, build.backend, conda.variants("llama.cpp", platform)).get(str(build.version))
    if not variant:
        raise Unusable(f"it has no {build.backend} build {build.version} for this machine")
    # A damaged build's files are hard links into the cache, which shares the damage.
    if builds.damaged_copy(Path(build.root)).exists():
        owned.remove(conda.cache_folder(), owned.files_in(conda.cache_folder()))
    conda.install(
        [f"llama.cpp =={build.version} {variant}_*"], platform, Path(build.root), f"Installing {build}", progress
    )
    return []


SUPPLIER = Supplier(
    name="conda-forge",
    obstacle=lambda machine, backend: "it has no ROCm build" if backend == "rocm" else None,
    assumed=lambda intent: TEMPLATE.releases,
    look_up=_look_up,
    install=_install,
    megabytes={"cuda": 700, "cpu": 200},
    unpacks_to=5,
)
