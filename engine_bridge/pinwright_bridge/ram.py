"""How much RAM this process may still take. Detection reads the same facts through these functions."""

import contextlib
import ctypes
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from pinwright_bridge import GIB, MIB

ROOT = Path("/")
NO_LIMIT = 1 << 60  # cgroup v1 spells "no limit" as a number near 2**63


@dataclass(frozen=True)
class Cgroup:
    limit: int
    headroom: int


def meminfo(root: Path = ROOT) -> dict[str, int]:
    """Returns the entries of /proc/meminfo, in bytes."""
    text = (root / "proc/meminfo").read_text()
    return {name: int(kib) * 1024 for name, kib in re.findall(r"^(\S+):\s+(\d+) kB", text, re.MULTILINE)}


def cgroup(root: Path = ROOT) -> Cgroup | None:
    """Returns the tightest limit and the least headroom of our cgroup and its ancestors, or None if unlimited."""
    membership = root / "proc/self/cgroup"
    found = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount = root / "sys/fs/cgroup"
            names = ("memory.max", "memory.current", "")
        elif "memory" in controllers.split(","):
            mount = root / "sys/fs/cgroup/memory"
            names = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
        else:
            continue
        # A container sees its own group at the mount's root, so the deeper folders need not exist.
        relative = Path(group.lstrip("/"))
        for part in (relative, *relative.parents):
            if level := _level(mount / part, *names):
                found.append(level)
    if not found:
        return None
    return Cgroup(min(level.limit for level in found), min(level.headroom for level in found))


def _level(folder: Path, limit_file: str, usage_file: str, prefix: str) -> Cgroup | None:
    """Reads one cgroup's limit and headroom, v1 or v2. Returns None if it has no limit."""
    # Above memory.high a group is throttled to a standstill, since pinned pages cannot be reclaimed.
    limit = min(filter(str.isdigit, (_read(folder / limit_file), _read(folder / "memory.high"))), key=int, default="")
    if not limit or int(limit) >= NO_LIMIT:
        return None
    # File cache counts as usage but is given back on demand. Pinned allocations are shmem, and are not.
    cache = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", _read(folder / "memory.stat"), re.MULTILINE)
    used = int(_read(folder / usage_file) or 0) - sum(map(int, cache))
    return Cgroup(int(limit), max(0, int(limit) - max(0, used)))


def _read(path: Path) -> str:
    return path.read_text().strip() if path.exists() else ""


class WindowsMemory(ctypes.Structure):
    """MEMORYSTATUSEX, whose "page file" fields are the commit limit and what is left of it."""

    _fields_ = (
        ("length", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("total", ctypes.c_uint64),
        ("available", ctypes.c_uint64),
        ("commit_limit", ctypes.c_uint64),
        ("commit_headroom", ctypes.c_uint64),
        ("virtual", ctypes.c_uint64 * 3),
    )


def windows_memory() -> WindowsMemory:
    status = WindowsMemory(length=ctypes.sizeof(WindowsMemory))
    if sys.platform == "win32" and not ctypes.windll.kernel32.GlobalMemoryStatusEx(ctypes.byref(status)):
        raise ctypes.WinError()
    return status


def page_file_growth(settings: list[str], present: int, ram: int, disk_free: int, disk_total: int) -> int:
    """Returns the bytes by which Windows may enlarge its page files from their `present` size.

    A setting is a path, then its least and most MiB, or 0 0 where Windows manages the size.
    """
    most = 0
    for setting in filter(str.strip, settings):
        limit = re.search(r" (\d+)$", setting.strip())
        if limit and int(limit[1]):
            most += int(limit[1]) * MIB
        else:
            most += min(max(3 * ram, 4 * GIB), disk_total // 8)
    return max(0, min(most - present, disk_free - GIB))


def own_page_file_growth(status: WindowsMemory) -> int:
    """Returns `page_file_growth` for this machine, or 0 if its settings cannot be read."""
    if sys.platform == "win32":
        import winreg

        place = r"SYSTEM\CurrentControlSet\Control\Session Manager\Memory Management"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
            settings = winreg.QueryValueEx(key, "PagingFiles")[0]
            disk = shutil.disk_usage(os.environ.get("SYSTEMDRIVE", "C:") + "/")
            present = max(0, status.commit_limit - status.total)
            return page_file_growth(settings, present, status.total, disk.free, disk.total)
    return 0


def headrooms() -> dict[str, int]:
    """Returns the bytes left under each limit on this process's memory, by the limit's name."""
    if sys.platform == "win32":
        status = windows_memory()
        commit = status.commit_headroom + own_page_file_growth(status)
        return {"free RAM": status.available, "Windows commit headroom": commit}
    group = cgroup()
    left = {"free RAM": meminfo()["MemAvailable"]}
    if group:
        left["cgroup headroom"] = group.headroom
    return left


class FloorReached(Exception):
    """We stopped by our own choice. The driver refused nothing."""

    def __init__(self, what: str, left: int) -> None:
        super().__init__(what)
        self.what = what
        self.left = left


class Floor:
    """The RAM that must stay free. Linux answers one pin too many with the OOM killer, not with an error."""

    def __init__(self, keep: int, windows_available: int | None = None) -> None:
        self._keep = keep
        # Asking Windows from WSL takes a second, so follow its figure by the pages that the guest newly takes.
        self._windows_offset = None if windows_available is None else windows_available - meminfo()["MemFree"]

    def check(self, about_to_take: int) -> None:
        """Raises FloorReached if taking this many bytes would leave too little under any limit."""
        left = headrooms()
        if self._windows_offset is not None:
            untouched = meminfo()["MemFree"]
            left["free RAM on the Windows side"] = self._windows_offset + untouched
        for what, size in left.items():
            if size - about_to_take < self._keep:
                raise FloorReached(what, size)
