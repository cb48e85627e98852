"""Release hosts and feeds. One that does not answer costs three seconds, once in a run."""

import hashlib
import http.client
import threading
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pinwright import __version__
from pinwright.builds.archives import damaged
from pinwright.errors import BadInput, Failed
from pinwright.progress import Progress
from pinwright.units import MIB

REACH_SECONDS, DOWNLOAD_SECONDS, STALL_SECONDS = 2.5, 20, 60
LARGEST_DOCUMENT = 16 * MIB
_answered: set[str] = set()
_silent: dict[str, str] = {}  # by host, why


class Unreachable(Failed):
    def __init__(self, url: str, why: str) -> None:
        super().__init__("no_network", f"{urlsplit(url).hostname} cannot be reached ({why}).", "Check the network.")


class Reply(NamedTuple):
    status: int
    headers: Any
    body: bytes


def _open(url: str, headers: Mapping[str, str]) -> Any:
    if urlsplit(url).scheme not in ("http", "https"):
        raise BadInput("bad_value", f"{url} is not an http or https address.")
    host, results = urlsplit(url).netloc, list[Any]()
    if host in _silent:
        raise Unreachable(url, _silent[host])
    request = urllib.request.Request(url, headers={"User-Agent": f"pinwright/{__version__}"})
    for name, value in headers.items():
        request.add_unredirected_header(name, value)

    def connect() -> None:
        try:
            results.append(urllib.request.build_opener().open(request, timeout=STALL_SECONDS))
        except (OSError, ValueError, http.client.HTTPException) as error:
            results.append(error)

    # In a thread, since a socket's time-out does not cover looking the name up.
    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    thread.join(DOWNLOAD_SECONDS if host in _answered or "Range" in headers else REACH_SECONDS)
    if results and hasattr(results[0], "headers"):  # an HTTP error is an answer too
        _answered.add(host)
        return results[0]
    _silent[host] = str(getattr(results[0], "reason", results[0])) if results else "it did not answer in time"
    raise Unreachable(url, _silent[host])


def get(url: str, headers: Mapping[str, str] | None = None) -> Reply:
    with _open(url, headers or {}) as response:
        try:
            return Reply(response.status, response.headers, response.read(LARGEST_DOCUMENT))
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(url, str(error)) from None


def download(url: str, target: Path, length: int | None, sha256: str | None, progress: Progress) -> None:
    label, hasher = f"Downloading {target.name}", hashlib.sha256()
    with _open(url, {"Range": "bytes=0-"}) as response, target.open("wb") as out:
        if response.status not in (200, 206):
            raise Unreachable(url, f"HTTP {response.status} for {target.name}")
        while length is None or out.tell() <= length:
            try:
                block = response.read(MIB)
            except (OSError, http.client.HTTPException):
                block = b""
            if not block:
                break
            out.write(block)
            hasher.update(block)
            progress.update(label, out.tell(), length)
    progress.finish(label)
    if length not in (None, arrived := target.stat().st_size):
        raise damaged(target.name, f"{arrived} bytes arrived where {length} were announced")
    if sha256 and sha256.lower() != hasher.hexdigest():
        raise damaged(target.name, f"its SHA-256 digest is {hasher.hexdigest()[:12]}, not {sha256[:12]}")
