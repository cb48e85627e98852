"""Debian's current llama.cpp. apt downloads it and its C library into one private folder, without root."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pinwright.engines.build import Unusable
from pinwright.engines.interface import Facts
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.builds.source import Found, Supplier
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.errors import Failed
from pinwright.machine.facts import Machine
from pinwright.system import programs, redact
from pinwright.system.progress import Progress
from pinwright.system.text_tools import sentence

SUITE = "forky"
ASSUMED = "11669"  # the suite's build, for plans that do not use the network
PACKAGES = ["llama.cpp-tools", "llama.cpp-tools-extra", "patchelf"]
PROGRAMS = ("llama-server", "llama-fit-params")


KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# The system's hooks and pins are about the system's own packages.
PRIVATE_SETTINGS = """
#clear APT::Update;
#clear APT::Default-Release;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::Contents-deb;
#clear DPkg;
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "1";
Acquire::http::Timeout "15";
Debug::NoLocking "true";
"""
PLACES = {
    "Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "Etc::Preferences": "empty",
    "Etc::PreferencesParts": "none", "State": ".", "State::Lists": "lists", "State::Status": "empty", "Cache": ".",
    "Log": "none",
}  # fmt: skip


class Index:
    """A private apt index of one Debian suite, verified by the system's keyring. It is deleted when the run ends."""

    def __init__(self, suite: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="pinwright-apt-")
        self.folder = Path(self._scratch.name)
        for name in ("none", "lists/partial", "archives/partial"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "empty").touch()
        (self.folder / "apt.conf").write_text(PRIVATE_SETTINGS)
        (self.folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_mirror()} {suite} main\n")
        self._run("apt-get", "update")

    def _run(self, program: str, *words: str) -> str:
        places = [f"-oDir::{name}={self.folder / place}" for name, place in PLACES.items()]
        return _output(program, "-q", "-c", str(self.folder / "apt.conf"), *places, *words)

    def version(self, package: str) -> str:
        """Returns a package's version, without Debian's epoch and revision."""
        found = re.search(r"^Version: (?:\d+:)?(\d[\d.]*)", self._run("apt-cache", "show", package), re.MULTILINE)
        if not found:
            raise Failed("no_such_version", f"Debian has no package {package}.")
        return found[1]

    def unpacked(self, packages: Sequence[str]) -> Path:
        """Downloads and unpacks these packages with their dependencies, and returns the root folder."""
        self._run("apt-get", "install", "--yes", "--download-only", "--no-install-recommends", *packages)
        for archive in (self.folder / "archives").glob("*.deb"):
            _output("dpkg-deb", "--extract", str(archive), str(self.folder / "root"))
        return self.folder / "root"


def _output(*argv: str) -> str:
    code, said = programs.run(argv, os.environ | {"LC_ALL": "C"}, timeout=1800)
    if code != 0:
        errors = [line for line in said.splitlines() if line.startswith("E:")] or said.splitlines()[-1:]
        raise Failed("no_network", sentence(f"{argv[0]} failed: {redact.excerpt(' '.join(errors[:1]), 300)}"))
    return said


def _mirror() -> str:
    """Returns the Debian mirror that the system's apt uses."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    listed = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)")
    rows = [line.split() for line in listed.splitlines()]
    for suite in (release, "stable", "testing", "unstable", "sid"):
        mirrors = [row[0] for row in rows if row[1:] == [suite, "main"]]
        if mirrors:  # a vendor's repository may use the same names
            return max(mirrors, key=lambda uri: ("debian.org" in uri, "/debian" in uri))
    raise Failed("no_network", "apt's sources name no Debian mirror.")


def _obstacle(machine: Machine, backend: str) -> str | None:
    if machine.distribution != "debian":
        return "this is not Debian"
    return None if backend in ("cpu", "vulkan") else f"it has no {backend} build that runs from a private folder"


@cache
def _index() -> Index:
    return Index(SUITE)


def _libraries(root: Path) -> Path:
    return next(root.glob("usr/lib/*-linux-gnu"))


def _bundled(root: Path, program: str) -> list[str]:
    """Returns the command that runs one of the unpacked programs on the packages' own C library."""
    libraries = _libraries(root)
    loader = next(libraries.glob("ld-linux*"))
    return [str(loader), "--library-path", f"{libraries}:{libraries}/llama", str(root / "usr/bin" / program)]


def _current() -> str:
    """Returns the build number of Debian's current package. An unknown release is downloaded and asked."""
    release = _index().version(PACKAGES[0])
    if "." not in release or release in TEMPLATE.tags:
        return TEMPLATE.tags.get(release, release)
    said = programs.ask([*_bundled(_index().unpacked(PACKAGES), "llama-server"), "--version"])[1]
    build = binary.printed_version(said)
    if not build:
        raise Unusable(f"its package {release} does not say which build it is")
    return str(TEMPLATE.order(build)[0])


def _install(facts: Facts, progress: Progress) -> list[Path]:
    """Copies the programs and their libraries into the build's root, and patches them to run from there."""
    build = facts.build
    label = f"Downloading Debian's {build}"
    current = _current()
    if current != build.version:
        raise Unusable(f"Debian has replaced build {build.version} with {current}")
    progress.update(label)
    unpacked = _index().unpacked([*PACKAGES, "libggml0-backend-vulkan"] if build.backend == "vulkan" else PACKAGES)
    root = Path(build.root).resolve()
    for pattern in ("*.so*", "llama/*", "ggml/backends*/*"):
        for path in _libraries(unpacked).glob(pattern):
            shutil.copy2(path, root, follow_symlinks=False)
    patchelf = _bundled(unpacked, "patchelf")
    loader = next(root.glob("ld-linux*"))
    for name in PROGRAMS:
        shutil.copy2(unpacked / "usr/bin" / name, root)
        patch = ["--set-interpreter", str(loader), "--force-rpath", "--set-rpath", "$ORIGIN", str(root / name)]
        programs.run_installer([*patchelf, *patch], progress)
    # A search path of their own would lead them to the system's libraries.
    ours = [
        str(path) for path in root.iterdir() if re.match("lib(llama|ggml|mtmd)", path.name) and not path.is_symlink()
    ]
    programs.run_installer([*patchelf, "--remove-rpath", *ours], progress)
    progress.finish(label)
    return [loader]


SUPPLIER = Supplier(
    name="debian",
    obstacle=_obstacle,
    assumed=lambda intent: [ASSUMED],
    look_up=lambda intent, backend, wanted: [Found(_current())],
    install=_install,
    megabytes={"cpu": 30},
    unpacks_to=2,
)
