"""What Pinwright knows about a Strata build, beyond what it knows about any engine's."""

from dataclasses import dataclass
from pathlib import Path

from pinwright.engines.build import Build
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.strata.feed import Package
from pinwright.engines.strata.layouts import Install
from pinwright.system import versions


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

    def server_reaches(self, product: str) -> bool:
        """Whether the server is of this product version or newer, by its own number or else by its engine's."""
        if self.product_version:
            return versions.parts(self.product_version) >= versions.parts(product)
        if self.install.is_old_layout and self.is_present:
            return False
        known = self.server_version or self.version
        return bool(known and TEMPLATE.reaches(known, CATALOGUE.products[product]))


def strata_build(build: Build) -> StrataBuild:
    assert isinstance(build, StrataBuild)
    return build
