"""Whether a profile's engine is running. A process id alone proves nothing, since ids are used again."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from pinwright import files, home
from pinwright.errors import Failed
from pinwright_bridge.processes import stop_tree

GRACE = 15


def _mark(name: str) -> Path:
    return home.root() / "run" / f"{name}.json"


def _born(process: psutil.Process) -> float:
    """Linux's start times move with the clock, which jumps under WSL. Counted from the boot they do not."""
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def _identity(process: psutil.Process) -> str:
    if sys.platform != "linux":
        return f"{process.create_time():.3f}"
    ticks = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f"{boot.read_text().strip() if boot.exists() else ''} {ticks}"


def announce(name: str, pid: int) -> None:
    files.write_json(_mark(name), {"pid": pid, "identity": _identity(psutil.Process(pid))})


def forget(name: str) -> None:
    _mark(name).unlink(missing_ok=True)


def process(name: str) -> psutil.Process | None:
    mark = files.read_rebuildable(_mark(name))
    with contextlib.suppress(psutil.Error, OSError, LookupError, TypeError, ValueError):
        found = psutil.Process(mark["pid"])
        same = _identity(found) == mark["identity"] if "identity" in mark else abs(_born(found) - mark["born"]) < 1.5
        if same and found.status() != psutil.STATUS_ZOMBIE:
            return found
    return None


def family(found: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [found, *found.children(recursive=True)]
    return []


def memory(found: psutil.Process) -> int:
    total = 0
    for member in family(found):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def end(name: str) -> bool:
    """Ends the whole tree. Returns whether there was one."""
    if found := process(name):
        stop_tree(found.pid, GRACE)
    forget(name)
    return bool(found)


@contextlib.contextmanager
def reserved(name: str, patience: float = 2) -> Iterator[None]:
    """Held while a profile is tried, and while it starts, so that no second copy is ever loaded."""
    lock = FileLock(home.root() / "locks" / f"profile-{name}.lock")
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        message = f"Another run of Pinwright is trying or starting the profile {name}."
        raise Failed("busy", message, "Wait for it to end, and run the command again.") from None
    except OSError:
        pass  # a read-only home cannot be updated either
    try:
        yield
    finally:
        lock.release()


def require_stopped(name: str, remedy: str = "Stop it first") -> None:
    if found := process(name):
        message = f"The profile {name} is running, as process {found.pid}, and a second copy is never loaded beside it."
        raise Failed("busy", message, f"{remedy}: pinwright stop {home.quote(name)}")
