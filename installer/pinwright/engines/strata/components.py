"""Which of a packaged install's engines its server will run."""

import contextlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pinwright import versions
from pinwright.engines.strata import hardware
from pinwright.engines.strata.layouts import MANIFEST, Install, entry_point, read_object
from pinwright.engines.strata.packages import Requirements, changed_file, is_signed
from pinwright.machine.facts import Machine


class Component(NamedTuple):
    folder: Path
    version: tuple[int, ...]
    driver: tuple[int, ...]
    is_released: bool  # and not a build that the user added
    is_pinned: bool

    @property
    def exe(self) -> Path:
        return entry_point(self.folder)


def chosen(install: Install, machine: Machine) -> Component | None:
    """The pinned one while it is usable, or else the newest usable release. A tie goes to the newer driver."""
    usable = _suited(install, machine)
    candidates = [each for each in usable if each.is_pinned]
    released = [each for each in usable if each.is_released]
    candidates += sorted(released, key=lambda each: (each.version, each.driver), reverse=True)
    # Hashing takes seconds, and with only one engine it would change nothing.
    return next((each for each in candidates if len(usable) == 1 or _is_whole(each.folder)), None)


def _suited(install: Install, machine: Machine) -> list[Component]:
    state = read_object(install.components / ".updates/state.json").get("engine")
    pinned = state.get("pinned") if isinstance(state, dict) else None
    manifests = {path.parent: read_object(path) for path in install.components.glob(f"engine/*/{MANIFEST}")}
    signed = {folder for folder, manifest in manifests.items() if "signature" in manifest and is_signed(manifest)}
    backend, found = "hip" if hardware.amd_only(machine) else "cuda", []
    for folder, manifest in manifests.items():
        with contextlib.suppress(ValueError):
            needs, version = Requirements.model_validate(manifest), versions.parts(str(manifest.get("version", 0)))
            # Where none is signed by a key that we know, upstream may have a new key, so that rules none out.
            is_released = folder in signed or (not signed and manifest.get("source") != "local")
            if not needs.obstacle(machine, backend, None, install.control_version):
                found.append(Component(folder, version, needs.driver, is_released, folder.name == pinned))
    return found


@cache
def _is_whole(folder: Path) -> bool:
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        return not changed_file(read_object(folder / MANIFEST), folder)
    return False
