"""The one downloader, for models, engines, release lists and feeds. It retries, resumes and checks what arrives."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from pinwright import __version__
from pinwright.errors import BadInput, Failed
from pinwright.store import archives, owned
from pinwright.system import disk, home
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest
from pinwright.system.units import MIB, size

CONNECT_SECONDS = 3
READ_SECONDS = 20  # a host that takes the connection is slow, and not absent
ATTEMPTS = 4
LONGEST_WAIT = 300  # the hub counts requests in windows of this many seconds
LARGEST_DOCUMENT = 16 * MIB
TEMPORARY_STATUSES = (429, 500, 502, 503, 504)
PROXY_VARIABLES = ("all_proxy", "http_proxy", "https_proxy")
RESUME = "Check the network and run the command again; downloads resume."
_unreachable: dict[str, "Unreachable"] = {}  # by host, so that a run waits for each only once


class Unreachable(Failed):
    def __init__(self, url: str, why: str) -> None:
        super().__init__("no_network", f"{urlsplit(url).hostname} cannot be reached ({why}).", RESUME)


class Refused(Unreachable):
    """The server answered, and asking again would not help. As for any `Unreachable`, another source may serve."""

    def __init__(self, url: str, name: str, status: int) -> None:
        verb = "does not have" if status in (404, 410) else "refused"
        message = f"{urlsplit(url).hostname} {verb} {name} (HTTP {status})."
        Failed.__init__(self, "no_network", message, "Check the version, and the address of any mirror that you set.")


def refusal(url: str, name: str, status: int) -> Unreachable:
    """Makes the error for an HTTP status that brought no file."""
    if status >= 500 or status in (408, 429):
        return Unreachable(url, f"HTTP {status} for {name}")
    return Refused(url, name, status)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Source(NamedTuple):
    """A file on a server."""

    url: str
    name: str
    size: int | None = None
    sha256: str | None = None
    headers: Mapping[str, str] = {}
    client: Any = None  # an httpx2 client other than ours
    explain_status: Callable[[Any], None] = lambda response: None  # may raise a better error for a refusal


@cache
def _client() -> Any:
    import httpx2

    timeout = httpx2.Timeout(READ_SECONDS, connect=CONNECT_SECONDS)
    return opened(partial(httpx2.Client, timeout=timeout, headers={"User-Agent": f"pinwright/{__version__}"}))


def respell_proxies() -> None:
    """Turns socks://, as GNOME writes it, into socks5h://, which our libraries and the programs that we run know."""
    for name, value in list(os.environ.items()):
        if name.lower() in PROXY_VARIABLES:
            os.environ[name] = re.sub(r"(?i)^socks://", "socks5h://", value.strip())


def opened(make_client: Callable[[], Any]) -> Any:
    """Makes an httpx2 client. It reads proxies and certificates from the environment, so a fault there is named."""
    import httpx2

    respell_proxies()
    try:
        return make_client()
    except (ValueError, httpx2.InvalidURL):  # its message may hold the proxy's password
        names = [name for name, value in os.environ.items() if value and name.lower() in PROXY_VARIABLES]
        message = f"The proxy's address cannot be used ({', '.join(names) or 'the system settings'})."
        raise BadInput("bad_value", message, "Write it as http://, https:// or socks5://HOST:PORT.") from None
    except OSError as error:
        path = os.environ.get("SSL_CERT_FILE")
        if not path:
            raise
        message = f"SSL_CERT_FILE names {path}, from which no certificates can be read: {error.strerror}."
        raise BadInput("bad_value", message, "Point it at a PEM file, or unset it.") from None


def intercepted(name: str, answer: str) -> Failed:
    """Makes the error for an answer that came from something other than the server that was asked."""
    remedy = (
        "A proxy, a mirror or a network's login page is in the way. Sign in or check HF_ENDPOINT, and run the "
        "command again."
    )
    return Failed("hub_refused", f"Asked for {name}, the server answered with {answer}.", remedy)


@contextlib.contextmanager
def network_errors(url: str, name: str) -> Iterator[None]:
    """Turns httpx2's errors in the block into ours, about the file `name` at `url`."""
    import httpx2

    try:
        yield
    except (httpx2.UnsupportedProtocol, httpx2.InvalidURL):
        raise BadInput("bad_value", f"{url} is not an http or https address.") from None
    except httpx2.TooManyRedirects:
        raise intercepted(name, "an endless redirect") from None
    except httpx2.DecodingError:
        raise intercepted(name, "something unreadable") from None
    except httpx2.TimeoutException:
        raise Unreachable(url, "the connection stalled") from None
    except httpx2.TransportError as error:
        raise Unreachable(url, str(error) or type(error).__name__) from None


def get(url: str, headers: Mapping[str, str] | None = None, method: str = "GET") -> Reply:
    """Requests a small document, and returns the reply whatever its status."""
    host = urlsplit(url).netloc
    if host in _unreachable:
        raise _unreachable[host]
    try:
        with (
            network_errors(url, url),
            _client().stream(method, url, headers=headers, follow_redirects=True) as response,
        ):
            return Reply(response.status_code, response.headers, _first_bytes(response, LARGEST_DOCUMENT))
    except Unreachable as error:
        _unreachable[host] = error
        raise


def size_of(url: str) -> int | None:
    """Returns the size of a file on a server, or None if there is no such file."""
    reply = get(url, {"Accept-Encoding": "identity"}, "HEAD")
    length = reply.headers.get("Content-Length", "")
    return int(length) if reply.status == 200 and length.isdecimal() else None


def _first_bytes(response: Any, count: int) -> bytes:
    data = bytearray()
    for block in response.iter_bytes():
        data += block
        if len(data) >= count:
            break
    return bytes(data[:count])


def _seconds_to_wait(response: Any, attempt: int) -> int:
    """Returns the wait that a rate limit asks for, or else one second for each attempt so far."""
    retry_after = re.search(r"^(\d+)$", response.headers.get("Retry-After", ""))
    asked = retry_after or re.search(r"\bt=(\d+)", response.headers.get("RateLimit", ""))
    return int(asked[1]) if asked and response.status_code == 429 else attempt


@contextlib.contextmanager
def _open_range(source: Source, start: int, end: int | None, progress: Progress) -> Iterator[Any]:
    """Yields the streamed response for a range of a file. It retries while the server is busy."""
    # The hub refuses a large file to a request with no range.
    headers = {**source.headers, "Accept-Encoding": "identity", "Range": f"bytes={start}-{end or ''}"}
    client = source.client or _client()
    with network_errors(source.url, source.name):
        for attempt in range(1, ATTEMPTS + 1):
            with client.stream("GET", source.url, headers=headers, follow_redirects=True) as response:
                status = response.status_code
                wait = _seconds_to_wait(response, attempt)
                if status not in TEMPORARY_STATUSES or attempt == ATTEMPTS or wait > LONGEST_WAIT:
                    source.explain_status(response)
                    if status not in (200, 206):
                        raise refusal(source.url, source.name, status)
                    if response.headers.get("Content-Type", "").startswith("text/html"):
                        raise intercepted(source.name, "a web page")
                    yield response
                    return
            progress.say(f"The server answered HTTP {status} for {source.name}. Trying again in {wait} s.")
            time.sleep(wait)


def read_range(source: Source, start: int, count: int) -> bytes:
    """Downloads `count` bytes of a file, from position `start`."""
    with _open_range(source, start, start + count - 1, Progress()) as response:
        skipped = 0 if response.status_code == 206 else start  # a server may ignore the range
        return _first_bytes(response, skipped + count)[skipped:]


def _is_web_page(start: bytes) -> bool:
    return start.lstrip(b"\xef\xbb\xbf \r\n")[:9].lower().startswith((b"<!doctype", b"<html"))


def download(source: Source, path: Path, progress: Progress) -> str:
    """Completes the file at `path`, which may hold the start of it already. Returns its SHA-256."""
    label = f"Downloading {source.name}"
    failures = 0  # since the download last got further
    with path.open("a+b") as file:
        file.seek(0)
        if source.size is None or _is_web_page(file.read(64)) or file.seek(0, os.SEEK_END) > source.size:
            file.truncate(file.seek(0))
        hasher = disk.hash_file(path, progress)
        furthest = file.tell()
        while file.tell() != source.size:
            try:
                with _open_range(source, file.tell(), None, progress) as response:
                    if response.status_code != 206:  # the server ignored the range, and sends the whole file
                        file.truncate(file.seek(0))
                        hasher = hashlib.sha256()
                    for block in response.iter_bytes():
                        _append(source, file, block)
                        hasher.update(block)
                        progress.update(label, file.tell(), source.size)
                if source.size in (None, file.tell()):
                    break
                raise Unreachable(source.url, f"the download of {source.name} was cut short")
            except Refused:
                raise
            except Unreachable as error:
                failures = 1 if file.tell() > furthest else failures + 1
                furthest = max(furthest, file.tell())
                if failures == ATTEMPTS:
                    raise
                progress.say(f"{error} Trying again.")
                time.sleep(failures / 2)
        file.flush()
        os.fsync(file.fileno())
    progress.finish(label)
    if source.sha256 and source.sha256.lower() != hasher.hexdigest():
        path.unlink()
        why = f"its SHA-256 checksum is {hasher.hexdigest()[:12]}, and {source.sha256[:12]} was announced"
        raise archives.damaged(source.name, why)
    return hasher.hexdigest()


def _append(source: Source, file: IO[bytes], block: bytes) -> None:
    """Writes a block, or empties the file and raises if the block cannot be part of it."""
    is_too_long = source.size is not None and file.tell() + len(block) > source.size
    if is_too_long or (not file.tell() and _is_web_page(block)):
        file.truncate(0)
        raise intercepted(source.name, f"something other than that file of {size(source.size or 0)}")
    file.write(block)


def unpack(source: Source, folder: Path, progress: Progress) -> None:
    """Downloads an archive and unpacks it. It waits in the cache meanwhile, so that a later run can resume it."""
    path = home.root() / "cache" / "downloads" / f"{digest([source.url, source.sha256])[:8]}-{source.name}"
    owned.claim(path)
    download(source, path, progress)
    try:
        archives.unpack(path, folder)
    finally:
        owned.delete([path])
