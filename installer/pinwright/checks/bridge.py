"""Runs one job in the bridge. A child that dies or hangs is a result like any other."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator
from typing import IO, Any

from pinwright.machine.facts import Machine
from pinwright.system.programs import exit_words
from pinwright.system.units import GIB
from pinwright_bridge.processes import stop_tree

Event = dict[str, Any]
EXIT_GRACE = 5  # seconds


def _queue_events(stream: IO[bytes], events: "queue.Queue[Event | None]") -> None:
    for line in stream:
        with contextlib.suppress(ValueError):  # a driver may print too
            event = json.loads(line)
            if isinstance(event, dict) and "event" in event:
                events.put(event)
    events.put(None)


def run(job: dict[str, Any], timeout: float, env: dict[str, str] | None = None) -> Generator[Event, None, None]:
    """Starts the bridge on a job, and yields its events. The last is `done`, `died` or `hung`."""
    events: queue.Queue[Event | None] = queue.Queue()
    with tempfile.TemporaryFile() as errors:
        # In a session of its own it survives a kill of our group, sees the pipe close, and takes the engine with it.
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "pinwright_bridge"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | (env or {}),
            start_new_session=True,
            bufsize=0,
        )
        assert child.stdin and child.stdout
        try:
            threading.Thread(target=_queue_events, args=(child.stdout, events), daemon=True).start()
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(json.dumps(job | {"tethered": True}).encode() + b"\n")
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline:
                try:
                    event = events.get(timeout=0.2)  # briefly, or Ctrl-C would not get through on Windows
                except queue.Empty:
                    continue
                if event is None:
                    code = child.wait()
                    errors.seek(0)
                    last_line = "".join(errors.read().decode(errors="replace").splitlines()[-1:])
                    yield {"event": "died", "code": code, "said": last_line}
                    return
                yield event
                if event["event"] == "done":
                    return
            yield {"event": "hung", "seconds": timeout}
        finally:
            child.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(EXIT_GRACE)
            stop_tree(child.pid, grace=0)  # the engine is in its group, so it goes even if the bridge has died


def ending(event: Event) -> str:
    """Describes a `died` or `hung` event, to follow a subject such as "the bridge"."""
    if event["event"] == "hung":
        return f"timed out after {event['seconds']:.0f} s"
    return exit_words(event["code"]) + (f" ({event['said']})" if event["said"] else "")


def pin_job(kind: str, machine: Machine) -> dict[str, Any]:
    """Returns what every job that pins RAM needs: its kind, and how much RAM it must leave free."""
    windows = machine.host_ram_available_gib if machine.under_wsl else None
    return {
        "kind": kind,
        "dxg": bool(machine.dxg),
        "floor_bytes": min(4 * GIB, machine.usable_ram // 16),
        "windows_available_bytes": None if windows is None else int(windows * GIB),
    }
