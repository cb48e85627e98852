"""What an engine package needs of a machine, and who signed it. The feed and an installed component state the same."""

import base64
import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from pinwright.engines.common_choices import capability
from pinwright.engines.strata import hardware
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE
from pinwright.errors import BadInput
from pinwright.machine.facts import Gpu, Machine
from pinwright.system import disk, files, versions
from pinwright.system.progress import Progress

OLDEST_GLIBC = {"linux-x86_64": "2.35", "linux-aarch64": "2.38"}


class Requirements(BaseModel):
    platform: Annotated[str, Field(pattern=r"^[\w-]*$")] = ""
    backend: Annotated[str, Field(pattern=r"^\w*$")] = ""
    variant: Annotated[str, Field(pattern=r"^[\w-]*$"), BeforeValidator(lambda value: value or "")] = ""
    archs: list[str | int] | str = []
    min_driver: dict[str, Any] | None = None
    min_runtime: str | None = None

    @property
    def driver(self) -> tuple[int, ...]:
        return versions.parts(str((self.min_driver or {}).get("nvidia", 0)))

    def obstacle(self, machine: Machine, backend: str, cuda: str | None, server: str | None) -> str | None:
        """Why the package cannot run here, if there is a reason."""
        gpus = hardware.ranked(machine)
        glibc = OLDEST_GLIBC.get(machine.platform, "0")
        if self.platform not in ("", machine.platform):
            return f"it is for {self.platform}"
        if self.backend not in ("", backend) or (cuda and self.variant not in ("", f"cuda{cuda}")):
            return "it is for another backend"
        if backend == "cuda" and machine.driver and versions.parts(machine.driver) < self.driver:
            return f"it needs driver {(self.min_driver or {})['nvidia']}, and this is {machine.driver}"
        if machine.glibc and versions.parts(machine.glibc) < versions.parts(glibc):
            return f"it needs glibc {glibc}, and this system has {machine.glibc}"
        if server and self.min_runtime and not TEMPLATE.reaches(server, self.min_runtime):
            return f"it needs Strata's server {self.min_runtime}, and this is {server}"
        return f"it is not built for the {gpus[0].name}" if gpus and not self._covers(gpus[0]) else None

    def _covers(self, gpu: Gpu) -> bool:
        if gpu.vendor == "amd":
            targets = re.findall(r"gfx\w+", str(self.archs).lower())  # an x in one stands for any digit
            return not targets or any(re.fullmatch("gfx" + each[3:].replace("x", "."), gfx_of(gpu)) for each in targets)
        own = round(10 * capability(gpu))
        built = re.findall(r"(compute_)?(\d+)", str(self.archs))
        # Machine code runs on later GPUs of its generation, and PTX on any later GPU.
        return not built or any(int(n) <= own and (ptx or int(n) // 10 == own // 10) for ptx, n in built)


def gfx_of(gpu: Gpu) -> str:
    if named := re.search(r"gfx\w+", gpu.name.lower()):
        return named[0]
    return next((gfx for gfx, names in CATALOGUE.amd_targets.items() if re.search(names, gpu.name)), "")


def _trusted_keys() -> list[bytes]:
    """Upstream's, and those in the file that upstream's own variable names."""
    named = os.environ.get("STRATA_UPDATE_TRUSTED_KEYS")
    more = files.parse_json(files.read_text(Path(named)), named).get("keys", []) if named else []
    try:
        return [base64.b64decode(key) for key in (*CATALOGUE.keys, *(entry["public"] for entry in more))]
    except (LookupError, TypeError, ValueError):
        raise BadInput("broken_file", f"{named} must hold keys, each with its base64 `public`.") from None


def signer(data: bytes, signature: Any) -> str | None:
    """The id of the trusted key that signed."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    for key in _trusted_keys():
        with contextlib.suppress(InvalidSignature, LookupError, TypeError, ValueError):
            if signature["alg"] == "ed25519" and signature["key_id"] == hashlib.sha256(key).hexdigest()[:16]:
                Ed25519PublicKey.from_public_bytes(key).verify(base64.b64decode(signature["value"]), data)
                return str(signature["key_id"])
    return None


def is_signed(manifest: dict[str, Any]) -> bool:
    rest = {key: value for key, value in manifest.items() if key != "signature"}
    return bool(signer(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode(), manifest.get("signature")))


def changed_file(manifest: dict[str, Any], folder: Path) -> str | None:
    """The first of a manifest's files that is missing or has another hash."""
    for entry in manifest.get("files", ()):
        path = folder / entry["path"]
        if not path.is_file() or disk.hash_file(path, Progress()).hexdigest() != entry["sha256"].lower():
            return str(entry["path"])
    return None
