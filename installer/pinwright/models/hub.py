"""The Hugging Face hub, through huggingface_hub's session, addresses, token and errors."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pinwright import files
from pinwright.errors import BadInput, Failed, Finding
from pinwright.files import stamp
from pinwright.models import store
from pinwright.models.download import Download, HubFile
from pinwright.progress import Progress
from pinwright.units import size

TRIES = 4
LONGEST_WAIT = 300  # the hub counts requests in windows of this many seconds


@contextmanager
def _hub(what: str) -> Iterator[Any]:
    import httpx2
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        hub.get_session().timeout = httpx2.Timeout(constants.HF_HUB_DOWNLOAD_TIMEOUT)
        yield hub
    except errors.HFValidationError as error:
        raise BadInput("unknown_model", f"{what}: {error}") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status == 404 or (status == 401 and not isinstance(error, errors.GatedRepoError)):
            message = f"The hub has no {what}, or it is private (HTTP {status})."
            raise BadInput(
                "unknown_model", message, "Check the name and revision; a private one needs HF_TOKEN."
            ) from None
        if status in (401, 403):
            remedy = (
                "If the model is gated, accept its licence on the hub and set HF_TOKEN. A proxy or mirror may also "
                "be refusing it."
            )
            raise Failed("hub_refused", f"The hub refused {what} (HTTP {status}).", remedy) from None
        reason = "is limiting our requests" if status == 429 else "failed"
        raise Failed(
            "hub_busy", f"The hub {reason} for {what} (HTTP {status}).", "Wait, then run the command again."
        ) from None
    except (httpx2.TooManyRedirects, httpx2.DecodingError, json.JSONDecodeError, errors.FileMetadataError) as error:
        raise _not_the_hub(
            what, "an endless redirect" if isinstance(error, httpx2.TooManyRedirects) else "something unreadable"
        ) from None
    except (httpx2.TransportError, errors.OfflineModeIsEnabled) as error:
        stalled = isinstance(error, httpx2.TimeoutException)
        message = (
            f"The connection to the hub {'stalled' if stalled else 'failed'} for {what}: "
            f"{error or type(error).__name__}."
        )
        raise Failed("no_network", message, "Check the network and run the command again; downloads resume.") from None


def _not_the_hub(what: str, answer: str) -> Failed:
    remedy = (
        "A proxy, a mirror or a network's login page is in the way. Sign in or check HF_ENDPOINT, and run the "
        "command again."
    )
    return Failed("hub_refused", f"Asked for {what}, the hub's address answered with {answer}.", remedy)


def unhashed(download: Download) -> list[Finding]:
    """The hub lists no hash for small text files, which is no cause for concern."""
    return [
        Finding("no_digest", "warning", f"The hub lists no hash for {file.name}, so only its size can be checked.")
        for file in download.files
        if not file.sha256 and not file.name.endswith((".json", ".txt", ".jinja"))
    ]


def resolve(repo: str, revision: str | None, choose: Callable[[list[HubFile]], list[HubFile]]) -> Download:
    """Fixes the commit, and the sizes and hashes of the files that `choose` wants. Offline, a held copy serves."""
    try:
        with _hub(repo) as hub:
            # The listing would retry in silence for 23 s, so the hub is first asked whether it answers at all.
            first = hub.get_session().head(
                f"{hub.constants.ENDPOINT}/api/models/{repo}/tree/main", follow_redirects=True
            )
            if first.status_code in (500, 502, 503, 504):
                hub.hf_raise_for_status(first)
            tree = hub.list_repo_tree(repo, revision=revision, recursive=True)
            listed = [
                HubFile(name=f.path, size=f.size, sha256=f.lfs and f.lfs.sha256) for f in tree if hasattr(f, "size")
            ]
            chosen = choose([file for file in listed if _stays_inside(file.name)])
            commit = hub.get_hf_file_metadata(
                hub.hf_hub_url(repo, chosen[0].name, revision=revision), timeout=30
            ).commit_hash
    except Failed as error:
        for held in store.held(repo) if error.cause == "no_network" else ():
            if revision in (None, held.revision):
                try:
                    return held.model_copy(update={"files": choose(held.files)})
                except BadInput:
                    continue
        raise
    if not commit or not commit.isalnum():
        raise Failed("hub_refused", f"The hub named no commit for {repo}.")
    return Download(repo=repo, revision=commit, files=chosen)


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts and not set(name) & set("\\:")


def _asked_wait(headers: Mapping[str, str]) -> int | None:
    found = re.search(r"^(\d+)$", headers.get("Retry-After", "")) or re.search(
        r"\bt=(\d+)", headers.get("RateLimit", "")
    )
    return int(found[1]) if found else None


@contextmanager
def _stream(download: Download, file: HubFile, start: int, end: int | None, progress: Progress) -> Iterator[Any]:
    what = f"{download.repo}/{file.name}"
    with _hub(what) as hub:
        # The hub refuses a large file to a request with no range.
        headers = hub.utils.build_hf_headers() | {"Accept-Encoding": "identity", "Range": f"bytes={start}-{end or ''}"}
        url = hub.hf_hub_url(download.repo, file.name, revision=download.revision)
        for attempt in range(1, TRIES + 1):
            with hub.get_session().stream("GET", url, headers=headers, follow_redirects=True) as response:
                status, asked = response.status_code, _asked_wait(response.headers)
                wait = attempt if asked is None or status != 429 else asked
                if status not in (429, 500, 502, 503, 504) or attempt == TRIES or wait > LONGEST_WAIT:
                    hub.hf_raise_for_status(response)
                    if response.headers.get("Content-Type", "").startswith("text/html"):
                        raise _not_the_hub(what, "a web page")
                    yield response
                    return
            progress.say(f"The hub answered HTTP {status} for {file.name}. Trying again in {wait} s.")
            time.sleep(wait)


def reader(download: Download, file: HubFile) -> Callable[[int, int], bytes]:
    def read(start: int, count: int) -> bytes:
        with _stream(download, file, start, start + count - 1, Progress()) as response:
            skip = 0 if response.status_code == 206 else start  # a server may ignore the range
            data = bytearray()
            for block in response.iter_bytes():
                data += block
                if len(data) >= skip + count:
                    break
            return bytes(data[skip : skip + count])

    return read


def fetch(download: Download, progress: Progress) -> None:
    wanted = [
        file for file in store.missing(download) or download.files if not store.is_sound(download, file, progress)
    ]
    had = sum((stamp(_part(download, file)) or [0])[0] for file in wanted)
    files.require_disk(store.folder_of(download), sum(file.size for file in wanted) - had, download.repo)
    for file in wanted:
        part = _part(download, file)
        store.claim(download, file)
        found = _transfer(download, file, part, progress)
        if file.sha256 not in (None, found):
            part.unlink()
            message = (
                f"{file.name} arrived with the wrong SHA-256 hash (checksum {found[:12]}, not "
                f"{str(file.sha256)[:12]}) and was discarded."
            )
            raise Failed(
                "damaged_download", message, "Run the command again. If it repeats, a proxy or mirror is at fault."
            )
        os.replace(part, store.folder_of(download) / file.name)
        store.note(download, file.name, found)


def _is_page(start: bytes) -> bool:
    return start.lstrip(b"\xef\xbb\xbf \r\n")[:9].lower().startswith((b"<!doctype", b"<html"))


def _part(download: Download, file: HubFile) -> Path:
    return store.part_of(store.folder_of(download) / file.name)


def _transfer(download: Download, file: HubFile, part: Path, progress: Progress) -> str:
    """Our own loop, because hf_hub_download starts from nothing in each new process. Returns the SHA-256."""
    label, failures = f"Downloading {PurePosixPath(file.name).name}", 0
    if part.exists():
        with part.open("rb") as earlier:
            spoilt = _is_page(earlier.read(64)) or part.stat().st_size > file.size
        if spoilt:
            part.unlink()
    hasher = store.hash_file(part, progress) if part.exists() else hashlib.sha256()
    with part.open("ab") as out:
        furthest = out.tell()
        while out.tell() < file.size:
            try:
                with _stream(download, file, out.tell(), None, progress) as response:
                    if response.status_code != 206:
                        out.truncate(out.seek(0))
                        hasher = hashlib.sha256()
                    for block in response.iter_bytes():
                        if out.tell() + len(block) > file.size or (not out.tell() and _is_page(block)):
                            out.truncate(0)
                            raise _not_the_hub(file.name, f"something other than that file of {size(file.size)}")
                        out.write(block)
                        hasher.update(block)
                        progress.update(label, out.tell(), file.size)
                if out.tell() < file.size:
                    raise Failed(
                        "no_network",
                        f"The download of {file.name} was cut short.",
                        "Run the command again; it resumes.",
                    )
            except Failed as error:
                failures = 1 if out.tell() > furthest else failures + 1
                furthest = max(furthest, out.tell())
                if error.cause != "no_network" or failures == TRIES:
                    raise
                progress.say(f"{error} Trying again.")
                time.sleep(failures / 2)
        out.flush()
        os.fsync(out.fileno())
    progress.finish(label)
    return hasher.hexdigest()
