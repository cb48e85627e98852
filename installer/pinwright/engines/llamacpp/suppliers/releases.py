"""Upstream's releases, as GitHub's API or a mirror of it lists them."""

import json
import os
import re
import time
from functools import cache
from pathlib import Path, PureWindowsPath

from pydantic import BaseModel

from pinwright import versions
from pinwright.builds import web
from pinwright.builds.build import Unusable
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.progress import Progress
from pinwright.request.settings import Settings

OFFICIAL = "https://api.github.com/repos/ggml-org/llama.cpp/releases"
DOWNLOADS = "https://github.com/ggml-org/llama.cpp/releases/download"
LONGEST_WAIT = 3


class Asset(BaseModel):
    name: str
    size: int
    browser_download_url: str
    state: str = "uploaded"
    digest: str | None = None

    def fetch(self, folder: Path, progress: Progress) -> Path:
        target = folder / PureWindowsPath(self.name).name
        web.download(self.browser_download_url, target, self.size, self.sha256, progress)
        return target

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
