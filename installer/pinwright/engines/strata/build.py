"""What Pinwright knows about a Strata build, beyond what it knows about any engine's."""

from dataclasses import dataclass
from pathlib import Path

from pinwright.engines.build import Build
from pinwright.engines.strata.feed import Package
from pinwright.engines.strata.layouts import Install


@dataclass(frozen=True, kw_only=True)
class StrataBuild(Build):
    install: Install  # the checkout or packaged install whose server runs the engine
    binary: Path  # `exe`, or the file behind it where `exe` names a component
    is_present: bool  # the binary; `ready` needs the server too
    cuda: str
    lib_dirs: list[str]
    cwd: str
    server_version: str | None  # numbered like the engine
    product_version: str | None
    installed_version: str | None
    older_version: str | None = None  # the installed one, where upstream's update must first replace it
    is_behind: bool = False  # upstream has commits that the checkout lacks
    package: Package | None = None  # from the feed


def strata_build(build: Build) -> StrataBuild:
    assert isinstance(build, StrataBuild)
    return build
