"""Runs an engine so that its output also lands in a log of bounded size. It ends when the engine does."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import IO, Any, NoReturn

from pinwright_bridge import MIB, Job, processes

LARGEST_LOG = 8 * MIB  # and as much again in the file before it
LONGEST_LINE = 1 << 16
OWN = [sys.executable, "-P", "-m", "pinwright_bridge.keeper"]


class Log:
    def __init__(self, path: str, secrets: list[str]) -> None:
        self._path, self._secrets = path, [secret.encode() for secret in secrets]
        self._lock, self._file = threading.Lock(), self._open()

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
        """A full disk or a closed terminal must not stall the engine."""
        while line := stream.readline(LONGEST_LINE):
            for secret in self._secrets:
                line = line.replace(secret, b"********")
            with self._lock, contextlib.suppress(OSError, ValueError):
                self._write(line)
            with contextlib.suppress(OSError):
                os.write(echo, line)

    def keep(self, output: IO[bytes], errors: IO[bytes]) -> None:
        (other := threading.Thread(target=self.pump, args=(errors, 2), daemon=True)).start()
        self.pump(output, 1)
        other.join()


def start(job: Job, announce: Callable[[int], None] | None = None, **options: Any) -> "subprocess.Popen[bytes]":
    """This module in a process of its own. The job goes through a pipe, since it holds keys."""
    child = subprocess.Popen(OWN, stdin=subprocess.PIPE, **options)
    assert child.stdin
    with child.stdin:
        if announce:
            announce(child.pid)  # before it has its job, so that a kill leaves no engine that `stop` cannot find
        child.stdin.write(json.dumps(job).encode())
    return child


def become(job: Job) -> NoReturn:
    """On POSIX this process turns into the engine, so signals reach it directly."""
    argv, env, cwd = job["argv"], job["env"], job["cwd"]
    if sys.platform == "win32":
        processes.own_descendants()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        engine = subprocess.Popen(argv, env=env, cwd=cwd, creationflags=subprocess.CREATE_NO_WINDOW, **pipes)  # type: ignore[call-overload,unused-ignore]
        keeping = threading.Thread(
            target=Log(job["log"], job["secrets"]).keep, args=(engine.stdout, engine.stderr), daemon=True
        )
        keeping.start()
        while engine.poll() is None:
            time.sleep(0.1)
        keeping.join(2)
        sys.exit(engine.returncode)
    else:
        (output, to_output), (errors, to_errors) = os.pipe(), os.pipe()
        start(
            {"log": job["log"], "secrets": job["secrets"], "read": [output, errors]},
            pass_fds=(output, errors),
            process_group=0,
        )
        os.dup2(to_output, 1)
        os.dup2(to_errors, 2)
        if cwd:
            os.chdir(cwd)
        os.execvpe(argv[0], argv, env)


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    if "argv" in job:
        become(job)
    for name in ("SIGTERM", "SIGHUP", "SIGTTOU"):  # it stays for the engine's last words
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    Log(job["log"], job["secrets"]).keep(*(os.fdopen(descriptor, "rb") for descriptor in job["read"]))


if __name__ == "__main__":
    main()
