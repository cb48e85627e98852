"""Whether a profile's engine is running. A process id alone proves nothing, since ids are used again."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pinwright.engines.datatypes import Launch
from pinwright.errors import BadInput, Failed, hint
from pinwright.profiles.profile import default_name, profile_names
from pinwright.system import disk, files, home, locks
from pinwright_bridge import Job
from pinwright_bridge.processes import stop_tree

GRACE = 15  # seconds between asking a process to end and killing it
LONGEST_SAVE = 20  # seconds. The keeper gives up sooner, unless it is itself suspended


def _mark(name: str) -> Path:
    """The file that records the profile's running process and its address."""
    return home.root() / "run" / f"{name}.json"


def exit_file(name: str) -> Path:
    """Where the keeper notes how the engine ended."""
    return home.root() / "run" / f"{name}.exit"


def restore_request(name: str) -> Path:
    """A file that is there until the keeper has restored the saved slots."""
    return home.root() / "run" / f"{name}.restore"


def save_request(name: str) -> Path:
    """A file that asks the keeper to save the slots, since Windows has no signal for it. The keeper deletes it."""
    return home.root() / "run" / f"{name}.save"


def lease_file(name: str) -> Path:
    """The lease that each `chat` and `connect` holds while it uses the profile."""
    return home.root() / "locks" / f"sessions-{name}.lock"


def pause_file(name: str) -> Path:
    """The lease that a restart holds to make a foreground `start` wait, and then start the engine again."""
    return home.root() / "locks" / f"pause-{name}.lock"


def _identity(process: psutil.Process) -> str:
    """Returns the start time of a process, which tells it from a later one with the same id."""
    if sys.platform != "linux":
        return f"{process.create_time():.3f}"
    ticks = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
    boot = Path("/proc/sys/kernel/random/boot_id")
    return f"{boot.read_text().strip() if boot.exists() else ''} {ticks}"


def announce(name: str, pid: int, launch: Launch, is_temporary: bool = False, caches: Sequence[Job] = ()) -> None:
    """Notes the keeper's process, and the address and the caches that its engine was given."""
    address = {"host": launch.host, "port": launch.port, "url": launch.url}
    identity = _identity(psutil.Process(pid))
    mark = {"pid": pid, "identity": identity, "home": str(home.root()), "address": address, "temporary": is_temporary}
    if caches:
        restore_request(name).parent.mkdir(exist_ok=True)
        restore_request(name).touch()
    disk.write_json(_mark(name), mark | {"caches": caches, "foreground": pid == os.getpid()})


def forget(name: str) -> None:
    """Deletes the records of the profile's last run."""
    for path in (_mark(name), exit_file(name), restore_request(name), save_request(name)):
        path.unlink(missing_ok=True)


def _read_mark(name: str) -> dict[str, Any]:
    """Returns what `announce` recorded, unless it was copied here with another home, whose engine it describes."""
    mark = files.read_rebuildable(_mark(name))
    with contextlib.suppress(OSError, LookupError, TypeError):
        return mark if os.path.samefile(mark["home"], home.root()) else {}
    return mark


def process(name: str) -> psutil.Process | None:
    """Returns the root of the profile's process tree, or None if it is not running."""
    mark = _read_mark(name)
    with contextlib.suppress(psutil.Error, OSError, LookupError, TypeError, ValueError):
        found = psutil.Process(mark["pid"])
        if _identity(found) == mark["identity"] and found.status() != psutil.STATUS_ZOMBIE:
            return found
    return None


def address(name: str) -> dict[str, Any]:
    """The host, port and URL of a profile that is running, which its config may no longer state."""
    found: dict[str, Any] = _read_mark(name).get("address", {}) if process(name) else {}
    return found


def as_started(name: str, launch: Launch) -> Launch:
    """Returns the launch with the address that the running server has, since engine.json may have been edited."""
    started = address(name)
    return replace(launch, host=started.get("host", launch.host), port=started.get("port", launch.port))


def caches(name: str) -> list[Job]:
    """The caches that the keeper of a running profile saves."""
    found: list[Job] = _read_mark(name).get("caches", []) if process(name) else []
    return found


def save_slots(name: str) -> None:
    """Has the keeper of a running profile save its slots, and waits for that."""
    if not caches(name) or restore_request(name).exists():
        return
    deadline = time.monotonic() + LONGEST_SAVE
    with contextlib.suppress(OSError):  # a full disk must not prevent a stop
        save_request(name).touch()
    while save_request(name).exists() and process(name) and time.monotonic() < deadline:
        time.sleep(0.02)


def is_temporary(name: str) -> bool:
    """Whether the server that is running was started for a session, and ends with the last of them."""
    return bool(process(name) and _read_mark(name).get("temporary"))


def is_foreground(name: str) -> bool:
    """Whether a `start` command keeps the engine itself, in a terminal or for a service manager."""
    return bool(_read_mark(name).get("foreground"))


def engine_pid(name: str) -> int | None:
    """Returns the id of the running engine: the keeper's child, or the root if an earlier release started it."""
    root = process(name)
    if not root:
        return None
    with contextlib.suppress(psutil.Error, ValueError):
        if address(name):
            alive = [child for child in root.children() if child.status() != psutil.STATUS_ZOMBIE]
            return min(alive, key=lambda child: (child.create_time(), child.pid)).pid
    return root.pid


class Ending(NamedTuple):
    when: float
    code: int | None  # None where the keeper was killed too


def unexpected_end(name: str) -> Ending | None:
    """How the last engine ended, unless it was asked to, ended cleanly, or went down with the machine."""
    if "address" not in _read_mark(name) or process(name):
        return None
    if noted := files.read_rebuildable(exit_file(name)):
        is_crash = noted.get("code") and not noted.get("stopped")
        return Ending(exit_file(name).stat().st_mtime, noted["code"]) if is_crash else None
    started = _mark(name).stat().st_mtime
    return Ending(started, None) if started > psutil.boot_time() else None


def family(found: psutil.Process) -> list[psutil.Process]:
    """Returns a process and all its descendants."""
    with contextlib.suppress(psutil.Error):
        return [found, *found.children(recursive=True)]
    return []


def memory(found: psutil.Process) -> int:
    """Returns the resident bytes of a process and its descendants."""
    total = 0
    for member in family(found):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def end(name: str) -> bool:
    """Ends the whole tree. Returns whether there was one."""
    if found := process(name):
        stop_tree(engine_pid(name) or found.pid, GRACE)  # alone, or the keeper would pass on a second signal
        stop_tree(found.pid, GRACE)
    forget(name)
    return bool(found)


@contextlib.contextmanager
def reserved(name: str, patience: float = 2) -> Iterator[None]:
    """Locks a profile while it is validated or started, so that no second copy is ever loaded."""
    lock = locks.named(f"profile-{name}")
    try:
        lock.acquire(timeout=patience)
    except TimeoutError:
        message = f"Another run of Pinwright is trying or starting the profile {name}."
        raise Failed("busy", message, "Wait for it to end, and run the command again.") from None
    except OSError:
        pass  # a read-only home cannot be updated either
    try:
        yield
    finally:
        lock.release()


def require_stopped(name: str, remedy: str = "Stop it first") -> None:
    if pid := engine_pid(name):
        message = f"The profile {name} is running, as process {pid}, and a second copy is never loaded beside it."
        raise Failed("busy", message, hint(remedy, "stop", name))


def likeliest_profile() -> str:
    """The profile that a command means when it names none: the one that runs, and otherwise the default."""
    alive = [name for name in profile_names() if process(name)]
    if len(alive) > 1 and "default" not in alive:
        raise BadInput("usage", f"Several profiles are running: {', '.join(alive)}.", "Name one of them.")
    return alive[0] if len(alive) == 1 else default_name()
