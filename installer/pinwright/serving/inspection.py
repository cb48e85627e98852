"""Looks at a profile's running server: whether it answers, and whether it is guarded. Looking never wakes a model."""

import contextlib
import socket
import time
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import psutil

from pinwright.config.address import address_of, hosts_of, states_key, url_of
from pinwright.config.flags import Config, flags_of
from pinwright.engines import registry
from pinwright.errors import Finding, hint
from pinwright.planning.exposure import ANY_ORIGIN
from pinwright.profiles.record import State
from pinwright.serving import liveness
from pinwright.tables.engine_spec import Template

ServerState = Literal["stopped", "loading", "running", "hung"]
PATIENCE = 3  # seconds for the health route, which every engine answers also while it decodes
LONGEST_LOAD = 3600
RESTART = "Stop it, then start it again"


class Server(NamedTuple):
    state: ServerState
    findings: list[Finding]


def inspect(name: str, state: State, config: Config) -> Server:
    template = registry.get(state.engine).for_version(state.version).template
    with contextlib.suppress(psutil.NoSuchProcess):
        if pid := liveness.engine_pid(name):
            engine = psutil.Process(pid)
            found = _state_of(engine, _health_job(name, config, template), template)
            findings = _holes(name, engine, state, config, template)
            if found == "hung":
                message = f"The engine, process {pid}, is there but does not answer."
                findings.append(Finding("hung", "warning", message, hint(RESTART, "stop", name)))
            return Server(found, findings)
    return Server("stopped", [])


def _health_job(name: str, config: Config, template: Template) -> dict[str, Any] | None:
    """Where to ask, or None for a server that listens only on a socket file."""
    address = liveness.address(name)
    host, port = address_of(config, template)
    if not hosts_of(address.get("host", host)):
        return None
    url = urlsplit(address.get("url") or url_of(host, port))
    return {"host": url.hostname, "port": url.port, "prefix": url.path, "tls": url.scheme == "https"}


def _state_of(engine: psutil.Process, job: dict[str, Any] | None, template: Template) -> ServerState:
    from pinwright_bridge import smoke  # slow to import, and most profiles are stopped

    if engine.status() == psutil.STATUS_STOPPED:
        return "hung"
    if not job:
        return "running"
    is_young = time.time() - engine.create_time() < LONGEST_LOAD
    try:
        socket.create_connection((job["host"], job["port"]), PATIENCE).close()
    except TimeoutError:
        return "hung"
    except OSError:
        return "loading" if is_young else "hung"  # some engines listen only once they have loaded
    try:
        status, reply = smoke.call(job, {"path": template.health["path"]}, PATIENCE)
    except smoke.NO_REPLY:
        return "hung"
    if template.health.get("failed") and smoke.holds(reply, template.health["failed"]):
        return "hung"
    is_loading = status == 503 or (status == 200 and not smoke.holds(reply, template.health["ready"]))
    return "loading" if is_loading else "running"


def _holes(name: str, engine: psutil.Process, state: State, config: Config, template: Template) -> list[Finding]:
    """A guard takes effect at the next start, so a server that an earlier release started may still lack it."""
    if state.member_keys:
        message = "The router still accepts its members' API keys, and each of them opens every model."
    elif not state.keyless and not _is_guarded(engine, config, template):
        message = "Any web page can use the server that is running, because it was started without a guard."
    else:
        return []
    return [Finding("open_server", "warning", message, hint(RESTART, "stop", name))]


def _is_guarded(engine: psutil.Process, config: Config, template: Template) -> bool:
    """Judges by the command and the variables that the process really has."""
    try:
        as_run = config | {"args": engine.cmdline(), "env": engine.environ()}
    except psutil.AccessDenied:
        return True
    check = template.features.get("origin-check")
    can_check = check and template.reaches(template.version or check.min_engine, check.min_engine)
    origins = flags_of(as_run, template).get(template.origins_flag or "-", ANY_ORIGIN)
    return states_key(as_run, template) or bool(can_check and origins != ANY_ORIGIN)
