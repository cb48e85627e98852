"""Packages of another Debian release, fetched by apt into a private folder, with no root."""

import os
import platform
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pinwright import secrets
from pinwright.builds import programs
from pinwright.errors import Failed
from pinwright.texts import sentence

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
    """One release's index, verified by the system's keyring. Its folder goes when the run ends."""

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
        """Without Debian's epoch and revision."""
        found = re.search(r"^Version: (?:\d+:)?(\d[\d.]*)", self._run("apt-cache", "show", package), re.MULTILINE)
        if not found:
            raise Failed("no_such_version", f"Debian has no package {package}.")
        return found[1]

    def unpacked(self, packages: Sequence[str]) -> Path:
        """The root of these packages and of all that they depend on."""
        self._run("apt-get", "install", "--yes", "--download-only", "--no-install-recommends", *packages)
        for archive in (self.folder / "archives").glob("*.deb"):
            _output("dpkg-deb", "--extract", str(archive), str(self.folder / "root"))
        return self.folder / "root"


def _output(*argv: str) -> str:
    code, said = programs.run(argv, os.environ | {"LC_ALL": "C"}, patience=1800)
    if code != 0:
        errors = [line for line in said.splitlines() if line.startswith("E:")] or said.splitlines()[-1:]
        raise Failed("no_network", sentence(f"{argv[0]} failed: {secrets.excerpt(' '.join(errors[:1]), 300)}"))
    return said


def _mirror() -> str:
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    listed = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)")
    rows = [line.split() for line in listed.splitlines()]
    for suite in (release, "stable", "testing", "unstable", "sid"):
        mirrors = [row[0] for row in rows if row[1:] == [suite, "main"]]
        if mirrors:  # a vendor's repository may use the same names
            return max(mirrors, key=lambda uri: ("debian.org" in uri, "/debian" in uri))
    raise Failed("no_network", "apt's sources name no Debian mirror.")
