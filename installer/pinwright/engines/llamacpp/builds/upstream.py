"""The archives that upstream builds for each release, as GitHub's API or a mirror of it lists them."""

import json
import os
import re
import shutil
import time
from functools import cache
from pathlib import Path, PureWindowsPath

from pydantic import BaseModel

from pinwright import versions
from pinwright.engines.build import Unusable
from pinwright.engines.interface import Facts, Intent
from pinwright.engines.llamacpp.builds.source import Found, Supplier, runs_toolkit
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.progress import Progress
from pinwright.request.settings import Settings
from pinwright.store import archives, web

SYSTEMS = {"linux": "ubuntu", "windows": "win", "macos": "macos"}
PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64", "arm64": "arm64"}
OLDEST_DARWIN = "22.4"  # macOS 13.3
ARCHIVE = r"\.(?:tar\.gz|zip)"


OFFICIAL = "https://api.github.com/repos/ggml-org/llama.cpp/releases"
DOWNLOADS = "https://github.com/ggml-org/llama.cpp/releases/download"
LONGEST_WAIT = 3


class Asset(BaseModel):
    name: str
    size: int
    browser_download_url: str
    state: str = "uploaded"
    digest: str | None = None

    @property
    def source(self) -> web.Source:
        return web.Source(self.browser_download_url, PureWindowsPath(self.name).name, self.size, self.sha256)

    @property
    def sha256(self) -> str | None:
        kind, _, value = (self.digest or "").partition(":")
        return value if kind == "sha256" else None


class Release(BaseModel):
    tag_name: str
    assets: list[Asset] = []
    tarball_url: str | None = None

    @property
    def build(self) -> str | None:
        return self.tag_name[1:] if re.fullmatch(r"b\d{1,9}", self.tag_name) else None


class Limited(Unusable):
    pass


def _oldest_driver(toolkit: float) -> int:
    return next(driver for since, driver in ((13, 580), (12.8, 570), (0, 551)) if toolkit >= since)


def _obstacle(machine: Machine, backend: str) -> str | None:
    processor = PROCESSORS.get(machine.arch)
    if not processor or (machine.os == "macos" and backend not in ("cpu", "metal")):
        return f"it has no {backend} build for {machine.os} on {machine.arch}"
    # Only these two are built on Ubuntu 22.04.
    glibc = "2.34" if processor == "x64" and backend in ("cpu", "vulkan") else "2.38"
    if machine.os == "linux" and machine.glibc and versions.parts(machine.glibc) < versions.parts(glibc):
        return f"its {backend} build needs glibc {glibc}, and this system has {machine.glibc}"
    if machine.os == "macos" and machine.kernel and versions.parts(machine.kernel) < versions.parts(OLDEST_DARWIN):
        return "its build needs macOS 13.3"
    driver = _oldest_driver(12.4 if machine.os == "windows" else 12.8)
    if backend == "cuda" and machine.driver_major and machine.driver_major < driver:
        return f"its CUDA build needs driver {driver}, and this is {machine.driver}"
    return None


def assets_for(machine: Machine, backend: str, release: Release) -> list[Asset]:
    """The server's archive, and for CUDA that of its runtime. None while one of them is missing or uploading."""
    system, processor = SYSTEMS[machine.os], PROCESSORS[machine.arch]
    kind = {"cuda": r"cuda-(\d+\.\d+)-", "vulkan": "vulkan-", "rocm": r"(?:rocm-[\d.]+|hip-radeon)-"}.get(
        backend, "(?:cpu-)?"
    )
    whole = [asset for asset in release.assets if asset.state == "uploaded"]
    pattern = re.compile(rf"llama-b\d+-bin-{system}-{kind}{processor}{ARCHIVE}")
    found = [(match, asset) for asset in whole if (match := pattern.fullmatch(asset.name))]
    if backend != "cuda":
        return [asset for _, asset in found[:1]]
    for match, asset in sorted(found, key=lambda pair: -float(pair[0][1])):
        runtime = re.compile(rf"cudart-llama-(?:b\d+-)?bin-{system}-cuda-{match[1]}-{processor}{ARCHIVE}")
        libraries = [other for other in whole if runtime.fullmatch(other.name)]
        toolkit = float(match[1])
        if libraries and runs_toolkit(machine, toolkit) and (machine.driver_major or 999) >= _oldest_driver(toolkit):
            return [asset, libraries[0]]
    return []


def _look_up(intent: Intent, backend: str, wanted: str | None) -> list[Found]:
    found, listed = [], matching(intent.settings, wanted)
    for release in listed:
        if assets := assets_for(intent.machine, backend, release):
            unchecked = [
                Finding("no_digest", "warning", f"No digest is listed for {asset.name}, so only its size is checked.")
                for asset in assets
                if not asset.sha256
            ]
            found.append(Found(str(release.build), sum(asset.size for asset in assets), unchecked))
    if listed and not found:
        raise Unusable(
            f"release {listed[0].tag_name} has no {backend} archive for this machine, or is still uploading it"
        )
    return found


def _install(facts: Facts, progress: Progress) -> list[Path]:
    build, root = facts.build, Path(facts.build.root)
    release = release_of(facts.intent.settings, str(build.version))
    assets = assets_for(facts.machine, build.backend, release) if release else []
    if not assets:
        raise Unusable(f"it has no {build.backend} archive of build {build.version} for this machine")
    for number, asset in enumerate(assets):
        scratch = root / ".unpacking"
        scratch.mkdir()
        web.unpack(asset.source, unpacked := scratch / "files", progress)
        if number == 0:
            wanted = list(archives.folder_with(Path(build.exe).name, unpacked).iterdir())
        else:  # the runtime lies in a folder of its own, and is sought beside the server
            wanted = [path for path in unpacked.rglob("*") if not path.is_dir()]
        for path in wanted:
            path.replace(root / path.name)
        shutil.rmtree(scratch)
    return []


SUPPLIER = Supplier(
    name="upstream",
    obstacle=_obstacle,
    assumed=lambda intent: TEMPLATE.releases,
    look_up=_look_up,
    install=_install,
    megabytes={"cuda": 700, "rocm": 260, "cpu": 30},
)


@cache
def _listed(url: str) -> list[Release]:
    token = os.environ.get("GITHUB_TOKEN") if url.startswith(OFFICIAL) else None
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    reply = web.get(url, headers)
    if (
        reply.status in (403, 429)
        and (wait := reply.headers.get("Retry-After", "")).isdecimal()
        and int(wait) <= LONGEST_WAIT
    ):
        time.sleep(int(wait))
        reply = web.get(url, headers)
    if reply.status == 404:
        return []
    if (
        reply.status == 429
        or (reply.status == 403 and b"rate limit" in reply.body.lower())
        or (reply.headers.get("X-RateLimit-Remaining") == "0" and reply.status != 200)
    ):
        raise Limited("the releases API's rate limit is used up (GITHUB_TOKEN raises it)")
    try:
        data = json.loads(reply.body)
        return [Release.model_validate(each) for each in (data if isinstance(data, list) else [data])]
    except ValueError:
        raise Unusable(f"the answer (HTTP {reply.status}) is not a list of releases") from None


def _base(settings: Settings) -> str:
    return str(settings["engine.releases_url"] or OFFICIAL).rstrip("/")


def _with_builds(base: str, release: Release) -> list[Release]:
    """A release such as v1.1.0 holds only a note that names the one with the files."""
    note = next((asset for asset in release.assets if asset.name == "nightly-tag.txt"), None)
    if release.build or not note:
        return [release] if release.build else []
    tag = re.search(rb"b\d{1,9}", web.get(note.browser_download_url).body[:100])
    return _listed(f"{base}/tags/{tag[0].decode()}") if tag else []


def matching(settings: Settings, wanted: str | None) -> list[Release]:
    """The release that is named, or else the newest few."""
    base, exact = _base(settings), versions.exact(wanted)
    try:
        if exact:
            found = _listed(f"{base}/tags/{'v' if '.' in exact else 'b'}{exact}")
        else:
            recent = [release for release in _listed(f"{base}?per_page=10") if release.build]
            found = [r for r in recent if TEMPLATE.satisfies(str(r.build), wanted)]
            known = [build for build in TEMPLATE.releases if wanted and TEMPLATE.satisfies(build, wanted)]
            if not found:
                found = _listed(f"{base}/tags/b{known[-1]}" if known and recent else f"{base}/latest")
    except Limited:
        if base != OFFICIAL:
            raise
        return [_pinned()]
    return [each for release in found for each in _with_builds(base, release)]


def _pinned() -> Release:
    """Downloads do not count against the limit, so one release is known by heart."""
    tag, pinned = f"b{TEMPLATE.releases[-1]}", CATALOGUE.pinned_assets
    names = {entry: f"llama-{tag}-bin-{entry}" for entry in pinned}
    assets = [
        Asset(
            name=names[entry],
            size=length,
            digest=f"sha256:{sha256}",
            browser_download_url=f"{DOWNLOADS}/{tag}/{names[entry]}",
        )
        for entry, (length, sha256) in pinned.items()
    ]
    return Release(tag_name=tag, assets=assets)


def release_of(settings: Settings, build: str) -> Release | None:
    """The list that the build was chosen from is tried first, since it costs no further request."""
    wanted = settings["engine.version"]
    for asked in (build,) if versions.exact(wanted) in TEMPLATE.tags else (wanted, build):
        if release := next((each for each in matching(settings, asked) if each.build == build), None):
            return release
    return None
