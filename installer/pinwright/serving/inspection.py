"""Looks at a running server: whether it answers, what it does, and whether it is guarded. That never wakes a model."""

import contextlib
import socket
import time
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import psutil

from pinwright.config.address import address_of, hosts_of, states_key, url_of
from pinwright.config.flags import Config, flags_of
from pinwright.engines import registry
from pinwright.engines.activity import Activity
from pinwright.errors import Finding, hint
from pinwright.planning.exposure import ANY_ORIGIN
from pinwright.profiles.record import Record, State
from pinwright.serving import activity, liveness
from pinwright.serving.endpoint import api_key
from pinwright.tables.engine_spec import Template

ServerState = Literal["stopped", "loading", "running", "hung"]
PATIENCE = 3  # seconds for the health route, which every engine answers also while it decodes
LONGEST_LOAD = 3600
RESTART = "Stop it, then start it again"


class Server(NamedTuple):
    state: ServerState
    activities: list[Activity]  # a router has one for each model, the most notable first
    findings: list[Finding]


def inspect(name: str, record: Record, config: Config) -> Server:
    """Returns the state of a profile's server, what it is doing, and any warnings about it."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if pid := liveness.engine_pid(name):
            return _inspect(name, psutil.Process(pid), record, config)
    return Server("stopped", [], [])


def _inspect(name: str, process: psutil.Process, record: Record, config: Config) -> Server:
    engine = registry.get(record.state.engine).for_version(record.state.version)
    template = engine.template
    job = _health_job(name, config, template)
    state = _state_of(process, job, template)
    as_run = _as_run(process, config)
    activities = [Activity("awake" if state == "running" else state)]
    if job and state == "running" and as_run:
        key = api_key(as_run, template) or record.api_key
        job["headers"] = {"Authorization": f"Bearer {key}"}
        activities = activity.read(name, engine, as_run["args"], job, PATIENCE)
    findings = _exposure_warnings(name, as_run, record.state, template)
    for each in activities:
        findings += activity.slowness(each.model or name, each)
        if each.state == "hung":
            subject = f"The model {each.model}" if each.model else f"The engine, process {process.pid},"
            message = f"{subject} is there but does not answer."
            findings.append(Finding("hung", "warning", message, hint(RESTART, "stop", name)))
    is_hung = activities[0].state == "hung" and not activities[0].model
    return Server("hung" if is_hung else state, activities, findings)


def _as_run(process: psutil.Process, config: Config) -> Config | None:
    """The config with the command and the variables that the process really has."""
    with contextlib.suppress(psutil.AccessDenied):
        return config | {"args": process.cmdline(), "env": process.environ()}
    return None


def _health_job(name: str, config: Config, template: Template) -> dict[str, Any] | None:
    """Where to ask, or None for a server that listens only on a socket file."""
    address = liveness.address(name)
    host, port = address_of(config, template)
    if not hosts_of(address.get("host", host)):
        return None
    url = urlsplit(address.get("url") or url_of(host, port))
    return {"host": url.hostname, "port": url.port, "prefix": url.path, "tls": url.scheme == "https"}


def _state_of(
    engine: psutil.Process, job: dict[str, Any] | None, template: Template
) -> Literal["loading", "running", "hung"]:
    """Judges from the process and its health route whether the engine is loading, running or hung."""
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


def _exposure_warnings(name: str, as_run: Config | None, state: State, template: Template) -> list[Finding]:
    """Warns if the running server lacks its guard, as one that an earlier release started may."""
    if state.member_keys:
        message = "The router still accepts its members' API keys, and each of them opens every model."
    elif as_run and not state.keyless and not _is_guarded(as_run, template):
        message = "Any web page can use the server that is running, because it was started without a guard."
    else:
        return []
    return [Finding("open_server", "warning", message, hint(RESTART, "stop", name))]


def _is_guarded(as_run: Config, template: Template) -> bool:
    """Whether the server needs a key, or checks the origin of requests."""
    check = template.features.get("origin-check")
    can_check = check and template.reaches(template.version or check.min_engine, check.min_engine)
    origins = flags_of(as_run, template).get(template.origins_flag, ANY_ORIGIN)
    return states_key(as_run, template) or bool(can_check and origins != ANY_ORIGIN)
