"""Upstream's releases, from GitHub's API or a mirror of it. Where that fails, their files are found without it."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import PureWindowsPath

from pydantic import BaseModel

from pinwright.engines.build import Unusable
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.errors import Failed
from pinwright.request.settings import Settings
from pinwright.store import web
from pinwright.system import versions

OFFICIAL = "https://api.github.com/repos/ggml-org/llama.cpp/releases"
REPOSITORY = "https://github.com/ggml-org/llama.cpp"
TAG_FILE = "nightly-tag.txt"  # a stable release's only file, which names the build that it is
LONGEST_WAIT_SECONDS = 3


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
    prerelease: bool = False  # upstream marks every development build so

    @property
    def build(self) -> str | None:
        return self.tag_name[1:] if re.fullmatch(r"b\d{1,9}", self.tag_name) else None


@cache
def _listed(url: str) -> list[Release]:
    """Returns the releases at an API address. It retries once if a rate limit asks for a short wait."""
    token = os.environ.get("GITHUB_TOKEN") if url.startswith(OFFICIAL) else None
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    reply = web.get(url, headers)
    wait = reply.headers.get("Retry-After", "")
    if reply.status in (403, 429) and wait.isdecimal() and int(wait) <= LONGEST_WAIT_SECONDS:
        time.sleep(int(wait))
        reply = web.get(url, headers)
    if reply.status == 404:
        return []
    if (
        reply.status == 429
        or (reply.status == 403 and b"rate limit" in reply.body.lower())
        or (reply.headers.get("X-RateLimit-Remaining") == "0" and reply.status != 200)
    ):
        raise Unusable("the releases API's rate limit is used up (GITHUB_TOKEN raises it)")
    try:
        data = json.loads(reply.body)
        return [Release.model_validate(each) for each in (data if isinstance(data, list) else [data])]
    except ValueError:
        raise Unusable(f"the answer (HTTP {reply.status}) is not a list of releases") from None


def _base(settings: Settings) -> str:
    return str(settings["engine.releases_url"] or OFFICIAL).rstrip("/")


def _builds_of(base: str, releases: list[Release]) -> Iterator[Release]:
    """Yields the releases that hold the archives. A stable release has none, and only names the build that has."""
    for release in releases:
        tag_file = next((asset for asset in release.assets if asset.name == TAG_FILE), None)
        if release.build:
            yield release
        elif tag_file:
            tag = _tag_in(tag_file.browser_download_url)
            if tag:
                yield from _listed(f"{base}/tags/{tag}")


def _tag_in(url: str) -> str | None:
    reply = web.get(url)
    tag = re.fullmatch(rb"\s*(b\d{1,9})\s*", reply.body) if reply.status == 200 else None
    return tag[1].decode() if tag else None


def _from_api(base: str, wanted: str | None) -> Iterator[Release]:
    if exact := versions.exact(wanted):
        prefix = "v" if "." in exact else "b"
        yield from _builds_of(base, _listed(f"{base}/tags/{prefix}{exact}"))
        return
    yield from _builds_of(base, _listed(f"{base}/latest"))
    # A range may lie beyond the stable release, and so asks for a development build.
    recent = [release for release in _listed(f"{base}?per_page=10") if wanted or not release.prerelease]
    yield from _builds_of(base, recent)
    known = [build for build in TEMPLATE.releases if TEMPLATE.satisfies(build, wanted)]
    if recent and known:
        yield from _listed(f"{base}/tags/b{known[-1]}")


def _without_api(base: str, wanted: str | None, archives: Sequence[str]) -> Release | None:
    """Finds a release by trying the usual download addresses, which do not count against the API's limit.

    Only the digests that Pinwright knows can then be checked.
    """
    site = f"{REPOSITORY}/releases" if base == OFFICIAL else base
    if exact := versions.exact(wanted):
        tag = _tag_in(f"{site}/download/v{exact}/{TAG_FILE}") if "." in exact else f"b{exact}"
    else:
        tag = _tag_in(f"{site}/latest/download/{TAG_FILE}") or f"b{TEMPLATE.releases[-1]}"
    if not tag:
        return None
    assets = []
    for archive in archives:
        name = archive.format(tag=tag)
        url = f"{site}/download/{tag}/{name}"
        if length := web.size_of(url):
            known = CATALOGUE.known_digests.get(name)
            assets.append(Asset(name=name, size=length, browser_download_url=url, digest=known and f"sha256:{known}"))
    source = f"{REPOSITORY}/archive/refs/tags/{tag}.tar.gz" if base == OFFICIAL else None
    return Release(tag_name=tag, assets=assets, tarball_url=source) if assets or source else None


def matching(settings: Settings, wanted: str | None, archives: Sequence[str] = ()) -> Iterator[Release]:
    """Yields the named release, or else the stable one and then others. Each is looked up only when it is needed.

    `archives` are the names to try without the API, with {tag} for the release's.
    """
    base = _base(settings)
    try:
        yield from _from_api(base, wanted)
    except (Unusable, web.Unreachable) as error:
        try:
            release = _without_api(base, wanted, archives)
        except Failed:
            release = None
        if not release:
            raise error from None
        yield release


def of_build(settings: Settings, build: str, archives: Sequence[str] = ()) -> Release | None:
    """Returns the release with this build number, if there is one."""
    return next(matching(settings, build, archives), None)
