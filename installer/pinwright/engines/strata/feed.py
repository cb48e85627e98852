"""Upstream's signed feed of ready-made engines."""

import hashlib
import json
import os
import shutil
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urljoin

from pydantic import Field

from pinwright.engines.build import Build
from pinwright.engines.strata.catalogue import CATALOGUE
from pinwright.engines.strata.layouts import MANIFEST, entry_point
from pinwright.engines.strata.packages import Requirements, changed_file, is_signed, signer
from pinwright.errors import Failed, hint
from pinwright.machine.facts import Dotted, Machine
from pinwright.store import archives, builds, web
from pinwright.system import disk, files, home, programs, redact
from pinwright.system.progress import Progress


class Package(Requirements):
    version: Dotted
    url: str
    size: int
    sha256: Annotated[str, Field(min_length=64)]
    manifest_sha256: str
    installed_bytes: int = 0

    @property
    def label(self) -> str:
        return "-".join(filter(None, (self.version, self.platform, self.backend, self.variant)))


def _refused(why: str) -> Failed:
    remedy = hint("Try again later. To update without the feed", "setup", "--update", "--set", "engine.source=compile")
    return Failed("feed_refused", f"Strata's update feed was refused, and nothing was installed: {why}.", remedy)


def _address(machine: Machine) -> str:
    given = os.environ.get("STRATA_UPDATE_FEED", "").strip() or CATALOGUE.feeds
    name = "strata-feed-linux-aarch64.json" if machine.platform == "linux-aarch64" else "strata-feed.json"
    return given if given.endswith(".json") else f"{given.rstrip('/')}/{name}"


@cache
def _verified(url: str) -> tuple[dict[str, Any], str]:
    reply = web.get(url)
    if reply.status != 200:
        raise web.refusal(url, "the feed", reply.status)
    try:
        key_id = signer(reply.body, json.loads(web.get(f"{url}.sig").body))
    except ValueError:
        key_id = None
    if not key_id:
        raise _refused("its signature is missing, wrong, or not by a trusted key")
    return files.parse_json(reply.body.decode(errors="replace"), url), key_id


def packages(machine: Machine, remember: bool) -> list[Package]:
    """Lists the packages for this platform. With `remember`, no older feed will be taken after this one."""
    url = _address(machine)
    notes = home.root() / "feeds.json"
    data, key_id = _verified(url)
    accepted = files.read_rebuildable(notes).get("sequences", {})
    name = f"{key_id}/{url.rpartition('/')[2]}"
    if (data.get("schema_version"), data.get("channel")) != (1, "stable"):
        raise _refused(
            f"it is of the channel {data.get('channel')} and schema {data.get('schema_version')}, not stable and 1"
        )
    try:
        expiry = datetime.fromisoformat(data["expires_at"]) if data.get("expires_at") else None
        sequence = int(data["sequence"])
        ours = [Package.model_validate(p) for p in data["engine"]["packages"] if p["platform"] == machine.platform]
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
    if not is_signed(manifest):
        raise archives.damaged(package.label, "its manifest's signature is missing, wrong, or not by a trusted key")
    if name := changed_file(manifest, folder):
        raise archives.damaged(package.label, f"{name} does not have the SHA-256 hash that its manifest lists")


def install(build: Build, package: Package, progress: Progress) -> None:
    """Downloads a package into the build's folder, verifies its files, and checks that the engine starts."""
    root = Path(build.root)
    disk.require_space(root, build.disk_bytes, "Strata's engine")
    with builds.installing(root, package.version, ("**/*",)):
        scratch = root / ".unpacking"
        scratch.mkdir()
        web.unpack(web.Source(package.url, package.label, package.size, package.sha256), scratch / "files", progress)
        unpacked = archives.folder_with(MANIFEST, scratch / "files")
        _check_contents(package, unpacked)
        for path in list(unpacked.iterdir()):
            path.replace(root / path.name)
        shutil.rmtree(scratch)
        code, said = programs.run(
            [str(entry_point(root)), "--version"], programs.environment((), {"LD_LIBRARY_PATH": f"{root}:{root}/lib"})
        )
        if code not in (0, 2):  # 2: an engine from before that flag
            raise Failed(
                "install_failed",
                f"Strata's engine {package.version} does not start here: {redact.excerpt(said.strip(), 300)}",
            )
