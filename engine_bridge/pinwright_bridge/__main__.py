"""Reads a job from the first line of standard input and writes one event a line."""

import contextlib
import importlib
import json
import os
import shutil
import sys
import threading
from typing import Any

from pinwright_bridge import processes

JOBS = {"rehearse": "rehearsal", "probe": "probe", "serve": "smoke", "describe": "device_facts"}


def emit(event: str, /, **fields: Any) -> None:
    """Writes one event to the caller, as a line of JSON."""
    sys.stdout.write(json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


def leave_with_caller(scratch: str | None) -> None:
    """Waits for standard input to close, then stops our children, deletes `scratch` and exits.

    The pipe closes however the caller ends, kill -9 included.
    """
    processes.wait_for_end_of_input()
    processes.SPAWNING.acquire()  # for good, or an engine could start after we have looked for one
    processes.stop_tree(os.getpid(), grace=2)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def main() -> None:
    job = json.loads(sys.stdin.buffer.readline())
    tether = threading.Thread(target=leave_with_caller, args=(job.get("scratch"),), daemon=True)
    if job.get("tethered"):
        tether.start()
    with contextlib.suppress(BrokenPipeError):
        importlib.import_module(f"pinwright_bridge.{JOBS[job['kind']]}").run(job, emit)
        emit("done")
    if job.get("scratch"):
        tether.join()  # the caller still reads the logs there


if __name__ == "__main__":
    main()
