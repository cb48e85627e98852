"""Runs an engine as its child, keeps its output in a log of bounded size, and notes how it ended.

It also restores the engine's saved slots after the start, and saves them before an orderly stop.
"""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from pinwright_bridge import MIB, Job, leases, processes, slots

LARGEST_LOG = 8 * MIB  # and as much again in the file before it
LONGEST_LINE = 1 << 16
WORKERS_GRACE = 5  # seconds
KEEPER_COMMAND = [sys.executable, "-P", "-m", "pinwright_bridge.keeper"]


class Log:
    """The engine's log file. It is private to the user, and is rotated when it is full."""

    def __init__(self, path: str, secrets: list[str]) -> None:
        self._path = path
        self._secrets = [secret.encode() for secret in secrets]
        self._lock = threading.Lock()
        self._file = self._open()

    def _open(self) -> IO[bytes]:
        return open(self._path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))

    def _write(self, line: bytes) -> None:
        if self._file.tell() + len(line) > LARGEST_LOG:
            self._file.close()
            try:
                os.replace(self._path, f"{self._path}.1")
            except OSError:  # on Windows, while somebody reads it
                os.truncate(self._path, 0)
            finally:
                self._file = self._open()
        self._file.write(line)

    def pump(self, stream: IO[bytes], echo: int) -> None:
        """Copies a stream to the log and to `echo`, with secrets masked.

        A full disk or a closed terminal must not stall the engine.
        """
        while line := stream.readline(LONGEST_LINE):
            for secret in self._secrets:
                line = line.replace(secret, b"********")
            with self._lock, contextlib.suppress(OSError, ValueError):
                self._write(line)
            with contextlib.suppress(OSError):
                os.write(echo, line)

    def keep(self, output: IO[bytes], errors: IO[bytes], echo: int) -> None:
        """Copies both of the engine's streams until they close."""
        other = threading.Thread(target=self.pump, args=(errors, 2), daemon=True)
        other.start()
        self.pump(output, echo)
        other.join()


def start(job: Job, announce: Callable[[int], None]) -> "subprocess.Popen[bytes]":
    """Runs this module in a process of its own, in the background. The job goes through a pipe, since it holds keys."""
    child = subprocess.Popen(
        KEEPER_COMMAND,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0) | getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    assert child.stdin
    with child.stdin:
        announce(child.pid)  # before it has its job, so that a kill leaves no engine that `stop` cannot find
        child.stdin.write(f"{json.dumps(job)}\n".encode())
    return child


class Keeper:
    """Starts the engine, with a thread each for its log, its lease and its saved slots."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._asked_to_stop = False
        self._slot_files: list[slots.SlotFiles] = []  # empty until the restore is over
        self._saving = threading.Lock()
        processes.own_descendants()
        log = Log(job["log"], job["secrets"])
        # In a group of its own the engine gets a Ctrl-C once, from us. A second one would cut its shutdown short.
        isolation: dict[str, Any] = {"process_group": 0, "preexec_fn": processes.dying_with_us()}
        if sys.platform == "win32":
            isolation = {"creationflags": subprocess.CREATE_NO_WINDOW}
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        try:
            self.engine = subprocess.Popen(job["argv"], env=job["env"], cwd=job["cwd"], **pipes, **isolation)
        except OSError as error:
            log.pump(io.BytesIO(f"The engine could not be started: {error}\n".encode()), 2)
            raise
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._pass_on)
        streams = self.engine.stdout, self.engine.stderr, job.get("echo", 1)
        self._logging = threading.Thread(target=log.keep, args=streams, daemon=True)
        self._logging.start()
        if job.get("lease"):
            threading.Thread(target=self._stop_when_unused, daemon=True).start()
        if job.get("caches"):
            threading.Thread(target=self._keep_caches, daemon=True).start()

    def _keep_caches(self) -> None:
        """Restores the slots, then saves them on request. Deleting a request's file says that it is done."""
        try:
            models = [slots.SlotFiles(self._job["server"], cache) for cache in self._job["caches"]]
            slots.restore_latest(models, lambda: self.engine.poll() is None)
            self._slot_files = models
        finally:
            Path(self._job["restore_request"]).unlink(missing_ok=True)
        request = Path(self._job["save_request"])
        while self.engine.poll() is None:
            if request.exists():
                self._save()
                request.unlink(missing_ok=True)
            time.sleep(0.02)

    def _save(self) -> None:
        with self._saving:
            started = time.monotonic()
            for model in self._slot_files:
                model.save(started)

    def _stop_when_unused(self) -> None:
        """Stops a temporary server once no session holds its lease."""
        lease = Path(self._job["lease"])
        while True:
            if not leases.is_held(lease):
                self._save()
                if not leases.is_held(lease):  # a session may have begun during the save
                    break
            time.sleep(0.5)
        self._asked_to_stop = True
        processes.stop_tree(self.engine.pid, WORKERS_GRACE)

    def _pass_on(self, number: int, frame: object) -> None:
        """Passes a signal to the engine, after saving its slots. A second Ctrl-C skips the save."""
        is_second_ctrl_c = self._asked_to_stop and number == signal.SIGINT
        self._asked_to_stop = True
        threading.Thread(target=self._signal_engine, args=(number, not is_second_ctrl_c), daemon=True).start()

    def _signal_engine(self, number: int, saves_first: bool) -> None:
        if saves_first:
            self._save()
        self.engine.send_signal(signal.SIGTERM if sys.platform == "win32" else number)

    def wait(self) -> int:
        """Returns an exit code for this process once the engine, and all that it started, has ended."""
        while (code := self.engine.poll()) is None:
            time.sleep(0.1)  # on Windows a blocking wait would not let Ctrl-C through
        stopped = self._asked_to_stop or code in (-signal.SIGTERM, -signal.SIGINT)
        with contextlib.suppress(OSError), open(self._job["exit_file"], "w", encoding="utf-8") as file:
            json.dump({"schema": 1, "code": code, "stopped": stopped}, file)
        processes.stop_tree(os.getpid(), WORKERS_GRACE)
        self._logging.join(2)
        if stopped:
            return 0
        return code if code >= 0 else 128 - code  # as a shell reports a signal


if __name__ == "__main__":
    sys.exit(Keeper(json.loads(sys.stdin.buffer.readline())).wait())
