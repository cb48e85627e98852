"""The system libraries that upstream's archives need and do not bring."""

import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from pinwright.errors import Failed, Unmet
from pinwright.machine.facts import Machine
from pinwright.store import conda
from pinwright.system import programs
from pinwright.system.progress import Progress


class Library(NamedTuple):
    name: str
    package: str  # conda-forge's
    files: dict[str, str]  # by the name that each needs beside the program, a pattern of its path in the package
    installs: dict[str, str]  # by the system's package manager, its own package


OPENMP = Library(
    "libgomp.so.1",
    "libgomp",
    {"libgomp.so.1": "lib/libgomp.so.1*"},
    {"apt": "libgomp1", "dnf": "libgomp", "pacman": "gcc-libs"},
)
OPENSSL = Library(
    "libssl.so.3",
    "openssl 3.*",
    {name: f"lib/{name}" for name in ("libssl.so.3", "libcrypto.so.3")},
    {"apt": "libssl3", "dnf": "openssl-libs", "pacman": "openssl"},
)
VISUAL_CPP = Library(
    "the Visual C++ runtime",
    "vc14_runtime",
    {name: name for name in ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll", "msvcp140_codecvt_ids.dll")},
    {"winget": "Microsoft.VCRedist.2015+.{arch}"},
)
INSTALL = {"apt": "sudo apt install", "dnf": "sudo dnf install", "pacman": "sudo pacman -S", "winget": "winget install"}
OLDEST_VISUAL_CPP = 40  # with a runtime before 14.40, a program from a newer compiler dies without a word


def _windows_arch(machine: Machine) -> str:
    return "x64" if machine.arch == "x86_64" else "arm64"


def missing(machine: Machine) -> list[Library]:
    """Lists the libraries that this system lacks."""
    if sys.platform == "win32":
        import winreg

        place = rf"SOFTWARE\Microsoft\VisualStudio\14.0\VC\Runtimes\{_windows_arch(machine)}"
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
                return [] if winreg.QueryValueEx(key, "Minor")[0] >= OLDEST_VISUAL_CPP else [VISUAL_CPP]
        except OSError:
            return [VISUAL_CPP]
    # The loader's own list, since this Python may have copies that no other program finds. A Mac has no such list.
    code, known = programs.ask([shutil.which("ldconfig") or "/sbin/ldconfig", "-p"])
    return [library for library in (OPENMP, OPENSSL) if code == 0 and f"{library.name} " not in known]


def supply(machine: Machine, folder: Path, progress: Progress) -> None:
    """Downloads the libraries that the system lacks into the build's own folder, which needs no root."""
    lacking = missing(machine)
    if not lacking:
        return
    names = " and ".join(library.name for library in lacking)
    packages = folder / ".libraries"
    try:
        specs = [library.package for library in lacking]
        conda.install(specs, conda.platform_of(machine), packages, f"Downloading {names}", progress)
    except Failed as error:
        manager = "winget" if os.name == "nt" else next(filter(shutil.which, ("dnf", "pacman")), "apt")
        own = " ".join(library.installs[manager] for library in lacking).format(arch=_windows_arch(machine))
        message = f"llama.cpp needs {names}, which this system lacks and Pinwright could not download. {error}"
        raise Unmet("library_missing", message, f"Install it, and run this again: {INSTALL[manager]} {own}") from None
    for library in lacking:
        for name, pattern in library.files.items():
            shutil.copy(next(packages.glob(pattern)), folder / name)
    shutil.rmtree(packages)
