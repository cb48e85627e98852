"""The log of a profile's running or last engine."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from pinwright.config.flags import Config
from pinwright.machine.paths import beside
from pinwright.store import owned
from pinwright.system import disk, home
from pinwright.system.units import MIB

TAIL = MIB


def path_of(name: str) -> Path:
    return home.root() / "logs" / f"{name}.log"


def parts(name: str) -> list[Path]:
    """Returns the rotated log and the current one, oldest first."""
    return [path_of(name).with_suffix(".log.1"), path_of(name)]


def forget(name: str) -> None:
    with contextlib.suppress(OSError):  # on Windows, while somebody reads it
        owned.delete(parts(name))


def begin(name: str) -> None:
    """Clears the log for a new run."""
    forget(name)
    for path in parts(name):
        owned.claim(path)


def tail(path: Path, length: int = TAIL) -> str:
    """Returns a file's last `length` bytes as text, or nothing if it cannot be read."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - length))
        return file.read().decode(errors="replace")
    return ""


def text(name: str, config: Config) -> str:
    """Returns the end of the log, after that of the engine's own log file if the config names one."""
    own = ""
    if config.get("log") and path_of(name).exists():
        own = tail(Path(beside(config, config["log"])))
    return own + "".join(map(tail, parts(name)))[-TAIL:]


def follow(name: str, is_running: Callable[[], object]) -> Iterator[str]:
    """Yields each new line of the log, until the engine has ended."""
    offset = disk.size_of(path_of(name))
    alive = True
    while alive:
        alive = bool(is_running())
        time.sleep(0.2)
        with contextlib.suppress(FileNotFoundError), path_of(name).open("rb") as file:
            if os.fstat(file.fileno()).st_size < offset:  # it was rotated
                offset = 0
            file.seek(offset)
            data = file.read()
            data = data[: data.rfind(b"\n") + 1]
            offset += len(data)
            yield from data.decode(errors="replace").splitlines()
