"""Runs a profile in the background, by itself or through its service, and stops it."""

import contextlib
import os
import time
from collections.abc import Callable

from pinwright.config.address import hosts_of
from pinwright.engines import registry
from pinwright.engines.datatypes import Launch
from pinwright.errors import Failed, Finding, Unmet, errors_in, hint
from pinwright.explain.report import causes_of_end
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.profiles.profile import Profile
from pinwright.serving import crashes, liveness, logs, preflight, services
from pinwright.serving.endpoint import ask
from pinwright.system import programs, redact
from pinwright.system.progress import Progress
from pinwright.system.text_tools import sentence
from pinwright_bridge import keeper, leases, smoke
from pinwright_bridge.processes import stop_tree

SERVICE_START_SECONDS = 20  # for a service to get as far as the engine
LONGEST_LOAD = 3600
LOG_LINES = 12
Start = Callable[[str, Progress], list[Finding]]  # starts the profile of this name, and returns warnings


def detach(name: str, progress: Progress, is_temporary: bool = False) -> list[Finding]:
    """Starts a profile in the background. Returns once the engine answers, with any warnings about the start."""
    with preflight.ready_to_start(name) as prepared:
        job = preflight.job_of(name, prepared)
        if is_temporary:
            job["lease"] = str(liveness.lease_file(name))
        child = keeper.start(
            job, lambda pid: liveness.announce(name, pid, prepared.launch, is_temporary, prepared.caches)
        )
    try:
        await_answer(name, prepared.launch, progress, child.poll)
    except BaseException:
        stop_tree(child.pid, grace=2)
        raise
    return prepared.findings


def start_temporary(name: str, progress: Progress) -> list[Finding]:
    """Starts a server that runs only for as long as a session uses it."""
    with leases.held(liveness.lease_file(name)):  # or it could end before it has answered
        return detach(name, progress, is_temporary=True)


def await_answer(
    name: str, launch: Launch, progress: Progress, exit_code: Callable[[], int | None] = lambda: None
) -> None:
    profile, label = Profile(name), f"Starting {name}"
    health = registry.get(profile.contents()[0].state.engine).template.health
    key = preflight.prepare(profile).key  # behind an --api-prefix, llama.cpp asks for it here too
    started, seen, words = time.monotonic(), False, f"the engine did not answer in {LONGEST_LOAD} s"
    while (waited := time.monotonic() - started) < LONGEST_LOAD:
        code, alive = exit_code(), liveness.process(name) is not None
        if code is not None or (not alive and (seen or waited > SERVICE_START_SECONDS)):
            ending = liveness.unexpected_end(name)
            code = ending.code if ending else exit_code()
            words = f"the engine {'ended' if code is None else programs.exit_words(code)} before it answered"
            break
        seen |= alive
        status, reply = ask(launch, key, health["path"], timeout=2) if alive else (0, {})
        on_socket = not hosts_of(launch.host) and os.path.exists(launch.host)
        is_restored = not liveness.restore_request(name).exists()
        if on_socket or (status == 200 and smoke.holds(reply, health["ready"]) and is_restored):
            return progress.finish(label)
        if health.get("failed") and smoke.holds(reply, health["failed"]):
            words = f"the engine failed: {reply.get('message')}"
            break
        progress.update(label)
        time.sleep(0.05)
    time.sleep(0.3)  # for its last words to reach the log
    raise _explained(profile, words)


def _explained(profile: Profile, words: str) -> Failed:
    record, config = profile.contents()
    log = logs.text(profile.name, config)
    found = causes_of_end(detect.detect(), record.state.engine, log, words)
    last = "".join(f"\n  {redact.excerpt(line, 300)}" for line in log.strip().splitlines()[-LOG_LINES:])
    own = Finding("start_failed", "error", sentence(words) + last, hint("The whole log", "logs", profile.name))
    return Failed.of([finding.for_profile(profile.name) for finding in (*found, own)])


def as_service(name: str, progress: Progress) -> list[Finding]:
    """Starts a profile through its service manager, and waits until it answers."""
    with preflight.ready_to_start(name) as prepared:  # here a cause can still be told
        pass
    services.of(name).start()
    try:
        await_answer(name, prepared.launch, progress)
    except Failed:
        stop(name)
        raise
    return prepared.findings


def stop(name: str) -> Start | None:
    """Stops a profile. Returns a function that starts it again in the same way, or None if it was not running."""
    service = services.of(name)
    start_again = start_temporary if liveness.is_temporary(name) else detach
    with contextlib.suppress(Failed, OSError):  # neither a damaged profile nor a full disk may prevent a stop
        crashes.keep(name, Profile(name).config or {})
    liveness.save_slots(name)
    by_manager = (liveness.process(name) or service.enabled) and service.stop()
    ended = liveness.end(name)
    if by_manager:
        return as_service
    return start_again if ended else None


def enable_service(machine: Machine, name: str, progress: Progress) -> tuple[bool, list[Finding]]:
    """Starts the profile now and at each login. Returns whether that changed anything, and advice."""
    findings = preflight.prepare(Profile.existing(name)).findings
    if errors := errors_in(findings):
        raise Unmet.of(errors)
    service = services.of(name)
    is_new = service.enable()
    findings += service.advice(machine)
    if liveness.process(name):
        message = "It is running already, and the service takes over at the next login."
        return is_new, [*findings, Finding("still_running", "info", message)] if is_new else findings
    try:
        as_service(name, progress)
    except Failed:
        if is_new:
            service.disable()
        raise
    return True, findings
