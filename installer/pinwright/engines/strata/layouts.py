"""Upstream's three layouts: the old checkout, the checkout with terminal/, and the packaged install."""

import contextlib
import json
import os
import re
import sys
from dataclasses import dataclass
from os.path import exists
from pathlib import Path, PurePath
from typing import Any

from pinwright.config.flags import Config
from pinwright.config.merge import texts_in
from pinwright.errors import BadInput
from pinwright.machine.paths import beside
from pinwright.system import files, versions

COMPONENT = "component:strata-engine"
MANIFEST = "engine-component.json"
VENV_PYTHON = ".venv/Scripts/python.exe" if sys.platform == "win32" else ".venv/bin/python"
BUNDLED_PYTHON = "python/python.exe" if sys.platform == "win32" else "python/bin/python3"
PATH_IN_WORD = re.compile(r"(--[\w-]+=)?(.*?[\\/.].*?)(:-?[\d.]+)?")


def read_object(path: PurePath) -> dict[str, Any]:
    """Reads one of upstream's JSON files. They are only hints, so an absent or unreadable one is empty."""
    with contextlib.suppress(OSError, ValueError):
        data = json.loads(Path(path).read_bytes())
        return data if isinstance(data, dict) else {}
    return {}


def upstream_settings() -> dict[str, Any]:
    if sys.platform == "win32":
        return read_object(Path(os.environ.get("APPDATA", ""), "Strata/settings.json"))
    return read_object(
        Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "strata/settings.json")
    )


@dataclass(frozen=True)
class Install:
    root: PurePath
    base: PurePath  # holds serve/ and data/
    packaged: bool = False

    @property
    def has_moved(self) -> bool:
        return self.base != self.root and not self.packaged

    @property
    def is_old_layout(self) -> bool:
        return self.base == self.root

    @property
    def python(self) -> Path:
        if self.packaged:
            return Path(self.base, BUNDLED_PYTHON)
        usual = Path(self.base, VENV_PYTHON)
        unmoved = Path(self.root, VENV_PYTHON)
        return unmoved if exists(unmoved) and not exists(usual) else usual

    @property
    def server(self) -> Path:
        return Path(self.base, "serve/server.py")

    @property
    def has_server(self) -> bool:
        return exists(self.python) and exists(self.server)

    @property
    def config_folder(self) -> PurePath:
        return Path(os.environ.get("STRATA_INSTALL_DIR") or self.root / "install") if self.packaged else self.base

    @property
    def configs(self) -> list[Path]:
        found = (path for folder in {self.root, self.config_folder} for path in Path(folder).glob("strata-*.json"))
        return [path for path in sorted(found) if isinstance(read_object(path).get("args"), list)]

    @property
    def control_version(self) -> str | None:
        """The version of the Python side, which is numbered like the engine."""
        sources = [self.base / "VERSION", self.root / "engine/CMakeLists.txt", self.root / "CMakeLists.txt"]
        return _stated(sources, r"(?:^\s*|project\s*\([^)]*?VERSION\s+)(0\.1\.\d+(?:\.\d+)?)")

    @property
    def product_version(self) -> str | None:
        return _stated([self.base / "strata_cli/__init__.py"], r"""PRODUCT_VERSION\s*=\s*["'](\d[\d.]*)""")

    @property
    def data_dir(self) -> str:
        """The folder that upstream remembers. Its setup uses the files there for any checkout, even a new one."""
        known = read_object(self.root / "app-settings.json") if self.packaged else {}
        return str(known.get("data_dir") or upstream_settings().get("data_dir") or "")

    @property
    def variables(self) -> dict[str, str]:
        """The variables for upstream's setup. Without them, a packaged one installs packages and compiles."""
        packaged = {
            "STRATA_CONTROL_INSTALL": "1",
            "STRATA_INSTALL_DIR": str(self.config_folder),
            "PYTHONNOUSERSITE": "1",
        }
        return packaged if self.packaged else {}

    @property
    def components(self) -> Path:
        return Path(
            os.environ.get("STRATA_COMPONENTS_DIR") or (self.root if self.packaged else packaged_root()) / "components"
        )

    def moved(self, config: Config) -> dict[str, str]:
        """The config's values that name something which upstream has since moved into terminal/."""
        found = {}
        for word in texts_in({key: value for key, value in config.items() if key != "cwd"}) if self.has_moved else ():
            if not (match := PATH_IN_WORD.fullmatch(word)):
                continue
            old = Path(os.path.normpath(beside(config, match[2])))
            gone = old.is_relative_to(self.root) and not old.is_relative_to(self.base) and not exists(old)
            if gone and exists(new := self.base / old.relative_to(self.root)):
                found[word] = f"{match[1] or ''}{new}{match[3] or ''}"
        return found


def _stated(paths: list[PurePath], pattern: str) -> str | None:
    for path in paths:
        with contextlib.suppress(BadInput):
            if match := re.search(pattern, files.read_text(Path(path))):
                return match[1]
    return None


def entry_point(folder: PurePath) -> Path:
    return Path(folder, str(read_object(folder / MANIFEST).get("entrypoint", "strata")))


def packaged_root() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA", ""), "Strata")
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "strata")


def _packaged(root: PurePath) -> Install | None:
    bases = [path.parents[1] for path in Path(root).glob("terminal/*/serve/server.py")]
    if not bases:
        return None
    installed = Install(root, max(bases, key=lambda base: (base.name == "current", versions.parts(base.name))), True)
    # `strata update` leaves that one as it is, and puts a newer server among the components.
    pointer = read_object(installed.components / "control/active.json")
    name = Path(str(pointer.get("folder") or pointer.get("version"))).name
    active = Install(root, installed.components / "control" / name, True)
    is_newer = versions.parts(active.control_version or "0") > versions.parts(installed.control_version or "0")
    return active if is_newer and active.has_server else installed


def install_at(path: PurePath, of_component: bool = False) -> Install:
    """Finds the install that `path` is in. It may be any folder of it that a config or a user may name."""
    for folder in (path, *path.parents[:3]):
        if exists(folder / "terminal/serve/server.py"):
            return Install(folder, folder / "terminal")
        if packaged := _packaged(folder):
            return packaged
        if exists(folder / "serve/server.py") and not {"terminal", "control"} & set(folder.parts[-2:]):
            return Install(folder, folder)
    if of_component and (packaged := _packaged(packaged_root())):
        return packaged
    return Install(path.parent if path.name == "terminal" else path, path)


def findable_configs() -> list[Path]:
    """The configs of the installs that upstream remembers, and of those in the usual places."""
    known = [upstream_settings().get("installs"), read_object(packaged_root() / "app-settings.json").get("installs")]
    roots = [Path(str(folder)) for folders in known if isinstance(folders, list) for folder in folders]
    roots += [packaged_root(), Path.cwd(), *Path.home().glob("[Ss]trata*")]
    return list(dict.fromkeys(config for root in roots for config in install_at(root).configs))
