"""The Hugging Face hub, through huggingface_hub's session, addresses, token and errors."""

import json
import logging
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

from pinwright.errors import BadInput, Failed, Finding
from pinwright.store import gguf, models, web
from pinwright.store.hub_files import Download, HubFile
from pinwright.system import disk
from pinwright.system.progress import Progress

TOKEN_REFUSED = "pinwright_token_refused"  # marks a request that was repeated without its token


@contextmanager
def _hub(what: str) -> Iterator[Any]:
    """Yields the huggingface_hub module, ready for use, and turns its errors into ours about `what`."""
    import httpx2
    import huggingface_hub as hub
    from huggingface_hub import constants, errors

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        session = web.opened(hub.get_session)
        session.timeout = httpx2.Timeout(constants.HF_HUB_DOWNLOAD_TIMEOUT)
        session.auth = _token_fallback()
        with web.network_errors(constants.ENDPOINT, what):
            yield hub
    except errors.HFValidationError as error:
        raise BadInput("unknown_model", f"{what}: {error}") from None
    except errors.HfHubHTTPError as error:
        raise _refusal(what, error.response, isinstance(error, errors.GatedRepoError)) from None
    except (json.JSONDecodeError, errors.FileMetadataError):
        raise web.intercepted(what, "something unreadable") from None
    except errors.OfflineModeIsEnabled:
        raise web.Unreachable(constants.ENDPOINT, "HF_HUB_OFFLINE is set") from None


def _token_fallback() -> Any:
    """Repeats a refused request without its token. The hub refuses an expired one even for a public repository."""
    import httpx2

    class TokenFallback(httpx2.Auth):
        def auth_flow(self, request: Any) -> Generator[Any, Any, None]:
            response = yield request
            if response.status_code == 401 and "Authorization" in request.headers:
                del request.headers["Authorization"]
                request.extensions[TOKEN_REFUSED] = True
                yield request

    return TokenFallback()


def _refusal(what: str, response: Any, is_gated: bool) -> Failed:
    """Makes the error for an HTTP status that the hub answered with."""
    status = response.status_code
    if status in (401, 403) and response.request.extensions.get(TOKEN_REFUSED):
        message = f"The hub refused your token, which may have expired, and {what} is not public (HTTP {status})."
        remedy = "Check the name. For a private or gated model, put a new token in HF_TOKEN or run `hf auth login`."
        return Failed("hub_refused", message, remedy)
    if status == 404 or (status == 401 and not is_gated):
        message = f"The hub has no {what}, or it is private (HTTP {status})."
        return BadInput("unknown_model", message, "Check the name and revision; a private one needs HF_TOKEN.")
    if status in (401, 403):
        remedy = (
            "If the model is gated, accept its licence on the hub and set HF_TOKEN. A proxy or mirror may also be "
            "refusing it."
        )
        return Failed("hub_refused", f"The hub refused {what} (HTTP {status}).", remedy)
    reason = "is limiting our requests" if status == 429 else "failed"
    return Failed("hub_busy", f"The hub {reason} for {what} (HTTP {status}).", "Wait, then run the command again.")


@contextmanager
def _source(download: Download, file: HubFile) -> Iterator[web.Source]:
    with _hub(f"{download.repo}/{file.name}") as hub:
        yield web.Source(
            url=hub.hf_hub_url(download.repo, file.name, revision=download.revision),
            name=PurePosixPath(file.name).name,
            size=file.size,
            sha256=file.sha256,
            headers=hub.utils.build_hf_headers(),
            client=hub.get_session(),
            explain_status=hub.hf_raise_for_status,
        )


def read_range(download: Download, file: HubFile, start: int, count: int) -> bytes:
    """Downloads `count` bytes of a file on the hub, from position `start`."""
    with _source(download, file) as source:
        return web.read_range(source, start, count)


def unhashed(download: Download) -> list[Finding]:
    """Warns of files for which the hub lists no hash. For small text files that is normal."""
    return [
        Finding("no_digest", "warning", f"The hub lists no hash for {file.name}, so only its size can be checked.")
        for file in download.files
        if not file.sha256 and not file.name.endswith((".json", ".txt", ".jinja"))
    ]


def resolve(repo: str, revision: str | None, choose: Callable[[list[HubFile]], list[HubFile]]) -> Download:
    """Looks up a repository's commit, and the sizes and hashes of the files that `choose` picks.

    If the hub cannot be reached, a copy on disk is used.
    """
    try:
        with _hub(repo) as hub:
            # The listing would retry in silence for 23 s, so the hub is first asked whether it answers at all.
            listing_url = f"{hub.constants.ENDPOINT}/api/models/{repo}/tree/main"
            first = hub.get_session().head(listing_url, follow_redirects=True)
            if first.status_code in (500, 502, 503, 504):
                hub.hf_raise_for_status(first)
            tree = hub.list_repo_tree(repo, revision=revision, recursive=True)
            listed = [
                HubFile(name=f.path, size=f.size, sha256=f.lfs and f.lfs.sha256) for f in tree if hasattr(f, "size")
            ]
            chosen = choose([file for file in listed if _stays_inside(file.name)])
            file_url = hub.hf_hub_url(repo, chosen[0].name, revision=revision)
            commit = hub.get_hf_file_metadata(file_url, timeout=30).commit_hash
    except Failed as error:
        if error.cause != "no_network":
            raise
        for copy in models.on_disk(repo):
            if revision in (None, copy.revision):
                with suppress(BadInput):
                    return copy.model_copy(update={"files": choose(copy.files)})
        raise
    if not commit or not commit.isalnum():
        raise Failed("hub_refused", f"The hub named no commit for {repo}.")
    return Download(repo=repo, revision=commit, files=chosen)


def gguf_versions(repo: str) -> list[str]:
    """Lists the repositories that the hub knows as GGUF quantisations of this one."""
    with suppress(Failed), _hub(repo) as hub:
        found = hub.list_models(filter=[f"base_model:quantized:{repo}", "gguf"], sort="downloads", limit=5)
        return [model.id for model in found]
    return []


def _stays_inside(name: str) -> bool:
    """Tells whether a file of this name stays inside its model's folder, on every system."""
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts and not set(name) & set("\\:")


def download_files(download: Download, progress: Progress) -> None:
    """Downloads the files of a model that are missing or damaged.

    It uses our own downloader, because hf_hub_download starts from nothing in each new process.
    """
    folder = models.folder_of(download)
    for file in models.missing(download) or download.files:
        models.is_intact(download, file, progress)  # its verdict goes into the receipt
    wanted = models.missing(download)
    arrived = sum(disk.size_of(models.part_of(folder / file.name)) for file in wanted)
    disk.require_space(folder, sum(file.size for file in wanted) - arrived, download.repo)
    for file in wanted:
        models.claim(download, file)
        part = models.part_of(folder / file.name)
        with _source(download, file) as source:
            sha256 = web.download(source, part, progress)
        os.replace(part, folder / file.name)
        models.note(download, file.name, sha256)


def remote_header(download: Download) -> gguf.Header:
    """Reads the header of a model on the hub, across all of its shards."""
    shards = shards_of(download, download.files[0].name)
    return gguf.join([header_of(download.repo, download.revision, file.name, file.size) for file in shards])


@cache  # a run plans several times
def header_of(repo: str, revision: str, name: str, length: int) -> gguf.Header:
    """Reads the header of one file on the hub, without downloading the rest."""
    file = HubFile(name=name, size=length)
    download = Download(repo=repo, revision=revision, files=[file])
    return gguf.read_header(partial(read_range, download, file), length, f"{repo}/{name}")


def shards_of(download: Download, name: str) -> list[HubFile]:
    """Lists the files of a download that are shards of the same model as `name`."""
    return [file for file in download.files if file.name in gguf.shard_names(name)]
