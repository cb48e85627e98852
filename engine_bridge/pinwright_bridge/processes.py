"""Owning a process tree with the standard library alone."""

import contextlib
import ctypes
import ipaddress
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
SYNCHRONIZE = 0x100000
WAIT_TIMEOUT = 258
TCP_LISTEN = "0A"
SPAWNING = threading.Lock()

if sys.platform == "win32":
    import msvcrt

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.GetCurrentProcess.restype = _kernel.OpenProcess.restype = ctypes.c_void_p
    _job = ctypes.c_void_p()

    def own_descendants() -> None:
        """Joins a job that ends all its members when this process ends."""
        _job.value = _kernel.CreateJobObjectW(None, None)
        limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        limits[4] = 0x2000  # JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        _kernel.SetInformationJobObject(_job, 9, limits, ctypes.sizeof(limits))
        if not _kernel.AssignProcessToJobObject(_job, ctypes.c_void_p(_kernel.GetCurrentProcess())):
            raise ctypes.WinError(ctypes.get_last_error())

    def tree(roots: set[int]) -> set[int]:
        """Returns the running processes of these trees.

        Our own tree is our job. Another process stands for its tree, since the job that it made ends with it.
        """
        if os.getpid() not in roots:
            return set(filter(_is_running, roots))
        members = (ctypes.c_uint64 * 1025)()  # JOBOBJECT_BASIC_PROCESS_ID_LIST: two counts, then the ids
        if not _job or not _kernel.QueryInformationJobObject(_job, 3, members, ctypes.sizeof(members), None):
            return set()
        return set(members[1 : 1 + (members[0] >> 32)]) - {os.getpid()}

    def _is_running(pid: int) -> bool:
        handle = ctypes.c_void_p(_kernel.OpenProcess(SYNCHRONIZE, False, pid))
        try:
            return bool(handle) and _kernel.WaitForSingleObject(handle, 0) == WAIT_TIMEOUT
        finally:
            _kernel.CloseHandle(handle)

    def wait_for_end_of_input() -> None:
        # Polled, because a blocking read of standard input stalls the loading of DLLs in other threads.
        pipe = ctypes.c_void_p(msvcrt.get_osfhandle(0))
        while _kernel.PeekNamedPipe(pipe, None, 0, None, None, None):
            time.sleep(0.1)

    KILL = signal.SIGTERM
else:

    def own_descendants() -> None:
        """Makes orphans our children, so a worker that leaves its group or outlives its parent is still found."""
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)

    def tree(roots: set[int]) -> set[int]:
        """Returns the running processes among the roots, their descendants and the groups they lead, except us."""
        living = _living()
        us = {os.getpid()}
        leaders = roots - us
        found = set(roots)
        while True:
            related = {pid for pid, (parent, group) in living.items() if parent in found or group in leaders}
            if related <= found:
                return (found & living.keys()) - us
            found |= related

    def _living() -> dict[int, tuple[int, int]]:
        """Returns the parent and the group of each running process, by its id."""
        if sys.platform != "linux":
            with subprocess.Popen(["ps", "-axo", "pid=,ppid=,pgid=,state="], stdout=subprocess.PIPE, text=True) as ps:
                rows = [line.split() for line in ps.communicate()[0].splitlines()]
            return {
                int(pid): (int(parent), int(group))
                for pid, parent, group, state in rows
                if state[0] != "Z" and int(pid) != ps.pid
            }
        parents = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                # A dead leader whose threads still run has not yet let go of its ports and memory.
                if fields and (fields[0] != b"Z" or int(fields[17]) > 1):
                    parents[int(pid)] = int(fields[1]), int(fields[2])
        return parents

    def wait_for_end_of_input() -> None:
        while os.read(0, 4096):
            pass

    KILL = signal.SIGKILL


def dying_with_us() -> Callable[[], object] | None:
    """Returns a `preexec_fn` by which Linux kills the child when this process ends, however it ends."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    us = os.getpid()

    def tie() -> None:
        prctl(PR_SET_PDEATHSIG, int(KILL))
        if os.getppid() != us:  # we ended first, so no signal will come
            os._exit(1)

    return tie


def spawn(argv: list[str], env: dict[str, str], cwd: str | None, log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Starts a child that writes to `log`, and whose descendants `stop_tree` can find."""
    own_descendants()
    with SPAWNING:
        return subprocess.Popen(
            argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=log, stderr=log, preexec_fn=dying_with_us()
        )


def stop_tree(root: int, grace: float, *orphans: int) -> bool:
    """Stops a process and its descendants, and returns whether SIGTERM was enough.

    Whatever still runs after `grace` seconds is killed.
    """
    alive = set(orphans)  # remembered, because a child whose parent has gone no longer hangs from the root
    for sent, patience in ((signal.SIGTERM, grace), (KILL, 30)):
        deadline = time.monotonic() + patience
        told = set[int]()
        while True:
            alive = tree({root, *alive})
            if not alive:
                return sent == signal.SIGTERM
            if time.monotonic() >= deadline:
                break
            for pid in alive - told:
                with contextlib.suppress(OSError):
                    os.kill(pid, sent)
            told |= alive
            time.sleep(0.01)
    return False


def _listeners() -> dict[str, tuple[str, int]]:
    """Returns the address of each listening TCP socket, by the name that a descriptor has for it in /proc."""
    found = {}
    for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")):
        rows = [line.split() for line in table.read_text().splitlines()[1:]] if table.exists() else []
        for row in rows:
            if row[3] != TCP_LISTEN:
                continue
            host, port = row[1].split(":")
            words = (int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8))
            address = ipaddress.ip_address(b"".join(words))
            found[f"socket:[{row[9]}]"] = str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)
    return found


def _own_sockets() -> set[str]:
    found = set()
    for pid in tree({os.getpid()}):
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    found.add(os.readlink(descriptor))
    return found


def own_listeners() -> list[str]:
    """Lists HOST:PORT of every socket on which a process of our tree listens. Empty off Linux."""
    if sys.platform != "linux":
        return []
    ours = _own_sockets()
    return sorted(f"{host}:{port}" for name, (host, port) in _listeners().items() if name in ours)


def listens_alone(port: int) -> bool | None:
    """Whether every listener on the port is ours; old llama.cpp builds share one silently. None off Linux."""
    if sys.platform != "linux":
        return None
    on_port = {name for name, (_, number) in _listeners().items() if number == port}
    return on_port <= _own_sockets() if on_port else None  # WSL 1 keeps these tables empty
