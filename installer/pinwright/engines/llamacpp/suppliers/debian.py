"""Debian's current llama.cpp, with the C library that it needs, in one folder."""

import re
import shutil
from functools import cache
from pathlib import Path

from pinwright.builds import apt, programs
from pinwright.builds.build import Unusable
from pinwright.engines.interface import Plan
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.suppliers.supplier import Found, Supplier
from pinwright.machine.facts import Machine
from pinwright.progress import Progress

SUITE, ASSUMED = "forky", "11669"
PACKAGES = ["llama.cpp-tools", "llama.cpp-tools-extra", "patchelf"]
PROGRAMS = ("llama-server", "llama-fit-params")


def _obstacle(machine: Machine, backend: str) -> str | None:
    if machine.distribution != "debian":
        return "this is not Debian"
    return None if backend in ("cpu", "vulkan") else f"it has no {backend} build that runs from a private folder"


@cache
def _index() -> apt.Index:
    return apt.Index(SUITE)


def _libraries(root: Path) -> Path:
    return next(root.glob("usr/lib/*-linux-gnu"))


def _bundled(root: Path, program: str) -> list[str]:
    """Runs a program of the packages on their own C library."""
    libraries = _libraries(root)
    loader = next(libraries.glob("ld-linux*"))
    return [str(loader), "--library-path", f"{libraries}:{libraries}/llama", str(root / "usr/bin" / program)]


def _current() -> str:
    release = _index().version(PACKAGES[0])
    if "." not in release or release in TEMPLATE.tags:
        return TEMPLATE.tags.get(release, release)
    said = programs.ask([*_bundled(_index().unpacked(PACKAGES), "llama-server"), "--version"])[1]
    if not (build := binary.printed_version(said)):
        raise Unusable(f"its package {release} does not say which build it is")
    return str(TEMPLATE.order(build)[0])


def _install(plan: Plan, progress: Progress) -> list[Path]:
    build, label = plan.build, f"Fetching Debian's {plan.build}"
    if (current := _current()) != build.version:
        raise Unusable(f"Debian has replaced build {build.version} with {current}")
    progress.update(label)
    unpacked = _index().unpacked([*PACKAGES, "libggml0-backend-vulkan"] if build.backend == "vulkan" else PACKAGES)
    libraries, root = _libraries(unpacked), Path(build.root).resolve()
    for pattern in ("*.so*", "llama/*", "ggml/backends*/*"):
        for path in libraries.glob(pattern):
            shutil.copy2(path, root, follow_symlinks=False)
    patchelf, loader = _bundled(unpacked, "patchelf"), next(root.glob("ld-linux*"))
    for name in PROGRAMS:
        shutil.copy2(unpacked / "usr/bin" / name, root)
        patch = ["--set-interpreter", str(loader), "--force-rpath", "--set-rpath", "$ORIGIN", str(root / name)]
        programs.run_shown([*patchelf, *patch], progress)
    # A search path of their own would lead them to the system's libraries.
    ours = [
        str(path) for path in root.iterdir() if re.match("lib(llama|ggml|mtmd)", path.name) and not path.is_symlink()
    ]
    programs.run_shown([*patchelf, "--remove-rpath", *ours], progress)
    progress.finish(label)
    return [loader]


SUPPLIER = Supplier(
    name="debian",
    obstacle=_obstacle,
    assumed=lambda intent: [ASSUMED],
    look_up=lambda intent, backend, wanted: [Found(_current(), 0)],
    install=_install,
    megabytes={"cpu": 30},
    unpacks_to=2,
)
