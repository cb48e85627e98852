"""conda-forge's llama.cpp packages."""

import re
from pathlib import Path

from pinwright.engines.build import Unusable
from pinwright.engines.common_choices import capability
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp.builds.source import Found, Supplier, runs_toolkit
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.machine.facts import Machine
from pinwright.store import builds, conda, owned
from pinwright.system.progress import Progress

LAST_WITHOUT_AVX = "9222"  # the newest that was tried. The decode check reports it for any other


def _runs(machine: Machine, backend: str, variant: str) -> bool:
    """Whether a variant of the package, such as cuda129, has this backend and runs on this machine."""
    if backend != "cuda":  # the Vulkan backend comes with the plain package
        return variant == "cpu" or (variant == "mps" and machine.os == "macos")
    match = re.fullmatch(r"cuda(\d{3})", variant)
    if not match:
        return False
    toolkit = int(match[1]) / 10
    return runs_toolkit(machine, toolkit) and (toolkit >= 12.8 or all(capability(gpu) < 10 for gpu in machine.nvidia))


def suitable(machine: Machine, backend: str, offered: list[tuple[str, str]]) -> dict[str, str]:
    """Maps each version to its best variant for this machine.

    The variant is chosen by name, because the solver would rank a newer CPU build above a CUDA one.
    """
    oldest = TEMPLATE.features["vulkan"].min_engine if backend == "vulkan" else None
    return {
        version: variant
        for version, variant in sorted(offered)
        if _runs(machine, backend, variant) and TEMPLATE.reaches(version, oldest)
    }


def _available(machine: Machine, backend: str) -> dict[str, str]:
    return suitable(machine, backend, conda.variants("llama.cpp", conda.platform_of(machine)))


def _install(facts: Facts, progress: Progress) -> list[Path]:
    build = facts.build
    variant = _available(facts.machine, build.backend).get(str(build.version))
    if not variant:
        raise Unusable(f"it has no {build.backend} build {build.version} for this machine")
    # A damaged build's files are hard links into the cache, which shares the damage.
    if builds.damaged_copy(Path(build.root)).exists():
        owned.remove(conda.cache_folder(), owned.files_in(conda.cache_folder()))
    spec = f"llama.cpp =={build.version} {variant}_*"
    conda.install([spec], conda.platform_of(facts.machine), Path(build.root), f"Installing {build}", progress)
    return []


SUPPLIER = Supplier(
    name="conda-forge",
    obstacle=lambda machine, backend: "it has no ROCm build" if backend == "rocm" else None,
    look_up=lambda intent, backend, wanted: [Found(version) for version in _available(intent.machine, backend)],
    install=_install,
    megabytes={"cuda": 700, "cpu": 200},
    unpacks_to=5,
)
