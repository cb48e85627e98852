"""Starts an engine that is described as data, waits until it is ready, asks it something, and stops it."""

import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

from pinwright_bridge import Emit, Job, processes

LARGEST_REPLY = 8 << 20
LONGEST_REFUSAL = 10  # seconds
NO_REPLY = (OSError, http.client.HTTPException)


def run(job: Job, emit: Emit) -> None:
    """Starts the job's engine, sends its probes and questions, and always stops it again."""
    started = time.monotonic()
    for path, text in job.get("files", {}).items():
        Path(path).write_text(text, encoding="utf-8")
    with open(job["log"], "ab") as log:
        try:
            engine = processes.spawn(job["argv"], job["env"], job.get("cwd"), log)
        except (OSError, ValueError) as error:
            emit("unstartable", message=str(error))
            return
    try:
        emit("started", pid=engine.pid)
        if _await_ready(engine, job, emit):
            emit("ready", seconds=time.monotonic() - started)
            _probe(job, emit)
            if all(_ask(engine, job, requests, emit) for requests in job["questions"]) and job.get("lingers"):
                emit("idle")
                engine.wait()  # the caller now asks it more, and then closes our standard input
    finally:
        asked = processes.stop_tree(os.getpid(), job.get("grace_seconds", 5))
        engine.kill()
        engine.wait()
    emit("stopped", killed=not asked)


def call(job: Job, request: dict[str, Any], timeout: float) -> tuple[int, Any]:
    """Sends one request to the job's server. Returns the status and the reply, parsed if it is JSON.

    Raises TimeoutError if the whole exchange takes longer than `timeout`.
    """
    host = job.get("host", "127.0.0.1")
    body = request.get("body")
    connection = http.client.HTTPConnection(host, job["port"], timeout=timeout)
    if job.get("tls"):  # our own server, whose certificate is for another name
        connection = http.client.HTTPSConnection(
            host, job["port"], timeout=timeout, context=ssl._create_unverified_context()
        )
    headers = {"Content-Type": "application/json", **job.get("headers", {}), **request.get("headers", {})}
    deadline = time.monotonic() + timeout
    data = bytearray()
    try:
        connection.request(
            "GET" if body is None else "POST",
            job.get("prefix", "") + request["path"],
            body and json.dumps(body),
            headers,
        )
        # A socket's time-out is for one read, and an engine may trickle.
        late = threading.Timer(timeout, _hang_up, (connection.sock,))
        late.daemon = True
        late.start()
        try:
            response = connection.getresponse()
            data += response.read(LARGEST_REPLY)
        finally:
            late.cancel()
            if time.monotonic() >= deadline:
                raise TimeoutError
    finally:
        connection.close()
    try:
        return response.status, json.loads(data)
    except ValueError:
        return response.status, data.decode(errors="replace")


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def holds(reply: object, fields: dict[str, Any]) -> bool:
    """Whether a reply is a JSON object that has all these fields with these values."""
    return isinstance(reply, dict) and all(reply.get(key) == value for key, value in fields.items())


def _await_ready(engine: subprocess.Popen[bytes], job: Job, emit: Emit) -> bool:
    """Polls the engine's health until it is ready. Otherwise it reports why not, and returns False."""
    health = job["health"]
    deadline = time.monotonic() + job["timeout_seconds"]
    while time.monotonic() < deadline:
        if engine.poll() is not None:
            emit("exited", code=engine.returncode)
            return False
        try:
            status, reply = call(job, health, timeout=2)
        except NO_REPLY:
            status = 0
            reply = None
        if health.get("failed") and holds(reply, health["failed"]):
            emit("unhealthy", reply=reply)
            return False
        if status == 200 and holds(reply, health["ready"]):
            told = {key: reply[key] for key in health.get("repeated", ()) if reply.get(key)}
            for requests in job["questions"]:
                for request in requests:
                    if request.get("body"):
                        request["body"] |= told
            return True
        time.sleep(0.02)
    emit("timeout", waiting_for="become ready", seconds=job["timeout_seconds"])
    return False


def _probe(job: Job, emit: Emit) -> None:
    """Sends requests that should be refused, without the job's own headers. The status is 0 where none comes."""
    started = time.monotonic()
    statuses = []
    for request in job.get("probes", []):
        try:
            statuses.append(call(job | {"headers": {}}, request, min(LONGEST_REFUSAL, job["timeout_seconds"]))[0])
        except NO_REPLY:
            statuses.append(0)
    emit("probed", statuses=statuses, listeners=processes.own_listeners(), seconds=time.monotonic() - started)


def _ask(engine: subprocess.Popen[bytes], job: Job, requests: list[dict[str, Any]], emit: Emit) -> bool:
    """Sends the requests in turn until one is not a 400, which is how engines refuse too long a prompt."""
    try:
        for request in requests:
            started = time.monotonic()
            status, reply = call(job, request, job["timeout_seconds"])
            if status != 400:
                break
        seconds = time.monotonic() - started
        reports = {path: call(job, {"path": path}, timeout=10)[1] for path in job.get("reports", [])}
        reports = {path: said[:200] if isinstance(said, str) else said for path, said in reports.items()}
    except TimeoutError:
        emit("timeout", waiting_for="answer", seconds=job["timeout_seconds"])
        return False
    except NO_REPLY as error:
        try:
            emit("exited", code=engine.wait(2))
        except subprocess.TimeoutExpired:
            emit("unhealthy", reply={"message": f"it dropped the request ({error})"})
        return False
    if engine.poll() is not None or processes.listens_alone(job["port"]) is False:
        emit("stranger", port=job["port"])
        return False
    emit("answer", status=status, reply=reply, seconds=seconds, reports=reports)
    return True
