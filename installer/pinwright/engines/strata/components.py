"""Which of a packaged install's engines its server will run."""

import contextlib
from functools import cache
from pathlib import Path

from pinwright.engines.strata import hardware
from pinwright.engines.strata.layouts import MANIFEST, Install, read_object
from pinwright.engines.strata.packages import Requirements, changed_file, is_signed
from pinwright.machine.facts import Machine
from pinwright.system import versions


def pinned(install: Install) -> object:
    """The name of the engine's folder that Strata's own state pins."""
    state = read_object(install.components / ".updates/state.json").get("engine")
    return state.get("pinned") if isinstance(state, dict) else None


def chosen(install: Install, machine: Machine) -> Path | None:
    """The folder of the pinned engine while it is usable, or else that of the newest usable release."""
    manifests = {path.parent: read_object(path) for path in install.components.glob(f"engine/*/{MANIFEST}")}
    backend = "hip" if hardware.amd_only(machine) else "cuda"
    ranks = {}  # of the usable ones. A tie in versions goes to the newer driver
    for folder, manifest in manifests.items():
        with contextlib.suppress(ValueError):
            needs = Requirements.model_validate(manifest)
            if not needs.obstacle(machine, backend, None, install.control_version):
                ranks[folder] = versions.parts(str(manifest.get("version"))) + needs.driver
    released = [folder for folder, manifest in manifests.items() if "signature" in manifest and is_signed(manifest)]
    if not released:  # upstream may have a new key, so only a build that the user added is ruled out
        released = [folder for folder, manifest in manifests.items() if manifest.get("source") != "local"]
    candidates = [folder for folder in ranks if folder.name == pinned(install)]
    candidates += sorted(
        (folder for folder in ranks if folder in released), key=lambda folder: ranks[folder], reverse=True
    )
    # Hashing takes seconds, and with only one engine it would change nothing.
    return next((folder for folder in candidates if len(ranks) == 1 or _is_intact(folder)), None)


@cache
def _is_intact(folder: Path) -> bool:
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        return not changed_file(read_object(folder / MANIFEST), folder)
    return False
