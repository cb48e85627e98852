"""Whether a profile's engine is running, and stopping it and starting it again."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from pinwright import files, home
from pinwright.errors import Failed
from pinwright.serving.launchers import unit_name
from pinwright_bridge.processes import stop_tree

GRACE = 15


def _mark(name: str) -> Path:
    return home.root() / "run" / f"{name}.json"


def _born(process: psutil.Process) -> float:
    """Linux's start times move with the clock, which jumps under WSL. Counted from the boot they do not."""
    return process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)


def announce(name: str) -> None:
    files.write_json(_mark(name), {"pid": os.getpid(), "born": _born(psutil.Process())})


def forget(name: str) -> None:
    _mark(name).unlink(missing_ok=True)


def process(name: str) -> psutil.Process | None:
    if not _mark(name).exists():
        return None
    mark = files.read_json(_mark(name))
    with contextlib.suppress(psutil.Error):
        found = psutil.Process(mark["pid"])
        if abs(_born(found) - mark["born"]) < 1.5 and found.status() != psutil.STATUS_ZOMBIE:
            return found
    return None


def _systemctl(verb: str, name: str) -> bool:
    program = shutil.which("systemctl")
    return (
        bool(program)
        and subprocess.run([str(program), "--user", verb, unit_name(name)], capture_output=True, check=False).returncode
        == 0
    )


def stop(name: str) -> Callable[[], None]:
    """Returns a function that starts the profile again in the same way."""
    if _systemctl("is-active", name):
        if not _systemctl("stop", name):
            raise Failed("busy", f"systemctl --user stop {unit_name(name)} failed, so nothing was changed.")
        return lambda: _start_unit(name)
    if found := process(name):
        stop_tree(found.pid, GRACE)
    return lambda: _start_detached(name)


def _start_unit(name: str) -> None:
    if not _systemctl("restart", name):
        raise Failed("start_failed", f"systemctl --user restart {unit_name(name)} failed.")


def log_path(name: str) -> Path:
    return home.root() / "logs" / f"{name}.log"


def _start_detached(name: str) -> None:
    log = log_path(name)
    log.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with log.open("wb") as out:
        subprocess.Popen(
            [*home.own_command(), "start", name],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )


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


def require_stopped(name: str, remedy: str = "Stop it first.") -> None:
    if found := process(name):
        message = f"The profile {name} is running, as process {found.pid}, and a second copy is never loaded beside it."
        raise Failed("busy", message, remedy)
