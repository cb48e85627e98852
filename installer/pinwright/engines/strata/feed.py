"""Upstream's signed feed of ready-made engines."""

import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urljoin

from pydantic import BaseModel, BeforeValidator, Field

from pinwright import disk, files, home, programs, secrets, versions
from pinwright.engines.build import Build
from pinwright.engines.choosing import capability
from pinwright.engines.strata import hardware
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.strata.layouts import MANIFEST, entry_point
from pinwright.errors import BadInput, Failed, hint
from pinwright.machine.facts import Dotted, Gpu, Machine
from pinwright.progress import Progress
from pinwright.store import archives, builds, web

OLDEST_GLIBC = {"linux-x86_64": "2.35", "linux-aarch64": "2.38"}


class Package(BaseModel):
    version: Dotted
    platform: Annotated[str, Field(pattern=r"^[\w-]+$")]
    backend: Annotated[str, Field(pattern=r"^\w+$")]
    variant: Annotated[str, Field(pattern=r"^[\w-]*$"), BeforeValidator(lambda value: value or "")] = ""
    archs: list[str | int] | str = []
    min_driver: dict[str, Any] | None = None
    min_runtime: str | None = None
    url: str
    size: int
    sha256: Annotated[str, Field(min_length=64)]
    manifest_sha256: str
    installed_bytes: int = 0

    @property
    def label(self) -> str:
        return "-".join(filter(None, (self.version, self.platform, self.backend, self.variant)))

    @property
    def driver(self) -> tuple[int, ...]:
        return versions.parts(str((self.min_driver or {}).get("nvidia", 0)))

    def obstacle(self, machine: Machine, backend: str, cuda: str | None, server: str | None) -> str | None:
        gpus, glibc = hardware.ranked(machine)[:2], OLDEST_GLIBC.get(machine.platform, "0")
        if self.backend != backend or (cuda and self.variant not in ("", f"cuda{cuda}")):
            return "it is for another backend"
        if backend == "cuda" and machine.driver and versions.parts(machine.driver) < self.driver:
            return f"it needs driver {(self.min_driver or {})['nvidia']}, and this is {machine.driver}"
        if machine.glibc and versions.parts(machine.glibc) < versions.parts(glibc):
            return f"it needs glibc {glibc}, and this system has {machine.glibc}"
        if server and self.min_runtime and not TEMPLATE.reaches(server, self.min_runtime):
            return (
                f"it needs Strata's server {self.min_runtime}, and this is {server}; engine.run_upstream_setup lets "
                f"--update renew that"
            )
        return next((f"it is not built for the {gpu.name}" for gpu in gpus[:1] if not self._covers(gpu)), None)

    def _covers(self, gpu: Gpu) -> bool:
        if gpu.vendor == "amd":
            return bool(re.search(CATALOGUE.amd_variants.get(self.variant, "$^"), gpu.name))
        own, built = round(10 * capability(gpu)), re.findall(r"(compute_)?(\d+)", str(self.archs))
        # Machine code runs on later GPUs of its generation, and PTX on any later GPU.
        return not built or any(int(n) <= own and (ptx or int(n) // 10 == own // 10) for ptx, n in built)


def _refused(why: str) -> Failed:
    remedy = hint("Try again later. To update without the feed", "setup", "--update", "--set", "engine.source=compile")
    return Failed("feed_refused", f"Strata's update feed was refused, and nothing was installed: {why}.", remedy)


def _trusted_keys() -> list[bytes]:
    """Upstream's, and those in the file that upstream's own variable names."""
    named = os.environ.get("STRATA_UPDATE_TRUSTED_KEYS")
    more = files.parse_json(files.read_text(Path(named)), named).get("keys", []) if named else []
    try:
        return [base64.b64decode(key) for key in (*CATALOGUE.keys, *(entry["public"] for entry in more))]
    except (LookupError, TypeError, ValueError):
        raise BadInput("broken_file", f"{named} must hold keys, each with its base64 `public`.") from None


def _signer(data: bytes, signature: Any) -> str | None:
    """The id of the trusted key that signed."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    for key in _trusted_keys():
        with contextlib.suppress(InvalidSignature, LookupError, TypeError, ValueError):
            if signature["alg"] == "ed25519" and signature["key_id"] == hashlib.sha256(key).hexdigest()[:16]:
                Ed25519PublicKey.from_public_bytes(key).verify(base64.b64decode(signature["value"]), data)
                return str(signature["key_id"])
    return None


def _address(machine: Machine) -> str:
    given = os.environ.get("STRATA_UPDATE_FEED", "").strip() or CATALOGUE.feeds
    name = "strata-feed-linux-aarch64.json" if machine.platform == "linux-aarch64" else "strata-feed.json"
    return given if given.endswith(".json") else f"{given.rstrip('/')}/{name}"


@cache
def _verified(url: str) -> tuple[dict[str, Any], str]:
    reply = web.get(url)
    if reply.status != 200:
        raise web.Unreachable(url, f"HTTP {reply.status}")
    try:
        signer = _signer(reply.body, json.loads(web.get(f"{url}.sig").body))
    except ValueError:
        signer = None
    if not signer:
        raise _refused("its signature is missing, wrong, or not by a trusted key")
    return files.parse_json(reply.body.decode(errors="replace"), url), signer


def packages(machine: Machine, remember: bool) -> list[Package]:
    """Those for this platform. With `remember`, no older feed will be taken after this one."""
    url, notes = _address(machine), home.root() / "feeds.json"
    data, signer = _verified(url)
    accepted, name = files.read_rebuildable(notes).get("sequences", {}), f"{signer}/{url.rpartition('/')[2]}"
    if (data.get("schema_version"), data.get("channel")) != (1, "stable"):
        raise _refused(
            f"it is of the channel {data.get('channel')} and schema {data.get('schema_version')}, not stable and 1"
        )
    try:
        expiry = datetime.fromisoformat(data["expires_at"]) if data.get("expires_at") else None
        sequence, listed = int(data["sequence"]), data["engine"]["packages"]
        ours = [Package.model_validate(p) for p in listed if p["platform"] == machine.platform]
    except (LookupError, TypeError, ValueError) as error:
        raise _refused(f"it cannot be read ({str(error).splitlines()[0]})") from None
    if expiry and expiry.replace(tzinfo=expiry.tzinfo or UTC) < datetime.now(UTC):
        raise _refused(f"it expired at {data['expires_at']}")
    if sequence < accepted.get(name, 0):
        raise _refused(
            f"it is a replay of an old one: its sequence is {sequence}, and {accepted[name]} was already accepted"
        )
    if remember and sequence > accepted.get(name, 0):
        disk.write_json(notes, {"sequences": accepted | {name: sequence}})
    return [package.model_copy(update={"url": urljoin(url, package.url)}) for package in ours]


def _check_contents(package: Package, folder: Path) -> None:
    text = files.read_bytes(folder / MANIFEST)
    if hashlib.sha256(text).hexdigest() != package.manifest_sha256.lower():
        raise archives.damaged(package.label, "its manifest does not have the SHA-256 hash that the feed lists")
    manifest = files.parse_json(text.decode(), MANIFEST)
    signature = manifest.pop("signature", None)
    if not _signer(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode(), signature):
        raise archives.damaged(package.label, "its manifest's signature is missing, wrong, or not by a trusted key")
    for entry in manifest["files"]:
        path = folder / entry["path"]
        if not path.is_file() or disk.hash_file(path, Progress()).hexdigest() != entry["sha256"].lower():
            raise archives.damaged(
                package.label, f"{entry['path']} does not have the SHA-256 hash that its manifest lists"
            )


def install(build: Build, package: Package, progress: Progress) -> None:
    root = Path(build.root)
    disk.require_space(root, build.disk_bytes, "Strata's engine")
    with builds.installing(root, package.version, ("**/*",)):
        (scratch := root / ".unpacking").mkdir()
        web.unpack(web.Source(package.url, package.label, package.size, package.sha256), scratch / "files", progress)
        _check_contents(package, unpacked := archives.folder_with(MANIFEST, scratch / "files"))
        for path in list(unpacked.iterdir()):
            path.replace(root / path.name)
        shutil.rmtree(scratch)
        code, said = programs.run(
            [str(entry_point(root)), "--version"], programs.environment((), {"LD_LIBRARY_PATH": f"{root}:{root}/lib"})
        )
        if code not in (0, 2):  # 2: an engine from before that flag
            raise Failed(
                "install_failed",
                f"Strata's engine {package.version} does not start here: {secrets.excerpt(said.strip(), 300)}",
            )
