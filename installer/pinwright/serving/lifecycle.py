"""Runs a profile in the background, by itself or through its service, and stops it."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

import psutil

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
    """Waits until a starting engine is healthy and has its saved cache back. Raises Failed if it never is."""
    profile = Profile(name)
    label = f"Starting {name}"
    health = registry.get(profile.contents()[0].state.engine).template.health
    key = preflight.prepare(profile).key  # behind an --api-prefix, llama.cpp asks for it here too
    started = time.monotonic()
    was_alive = False
    words = f"the engine did not answer in {LONGEST_LOAD} s"
    while time.monotonic() < started + LONGEST_LOAD:
        should_be_alive = was_alive or time.monotonic() > started + SERVICE_START_SECONDS
        has_exited = exit_code() is not None
        alive = liveness.process(name) is not None
        if has_exited or (should_be_alive and not alive):
            ending = liveness.unexpected_end(name)
            code = ending.code if ending else exit_code()
            words = f"the engine {'ended' if code is None else programs.exit_words(code)} before it answered"
            break
        was_alive |= alive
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
    raise _start_failure(profile, words)


def _start_failure(profile: Profile, words: str) -> Failed:
    """Returns the error for a failed start, with the causes that its log shows."""
    record, config = profile.contents()
    log = logs.text(profile.name, config)
    found = causes_of_end(detect.detect(), record.state.engine, log, words)
    last = "".join(f"\n  {redact.excerpt(line, 300)}" for line in log.strip().splitlines()[-LOG_LINES:])
    own = Finding("start_failed", "error", sentence(words) + last, hint("The whole log", "logs", profile.name))
    return Failed.of([finding.for_profile(profile.name) for finding in (*found, own)])


def as_service(name: str, progress: Progress) -> list[Finding]:
    """Starts a profile through its service manager, and waits until it answers."""
    with preflight.ready_to_start(name) as prepared:  # only to report what would prevent the start
        pass
    services.of(name).start()
    try:
        await_answer(name, prepared.launch, progress)
    except Failed:
        stop(name)
        raise
    return prepared.findings


def stop(name: str) -> bool:
    """Stops a profile. Returns whether it was running."""
    by_manager = _save_and_stop_service(name)
    return liveness.end(name) or by_manager


def pause(name: str) -> Start:
    """Stops a running profile. Returns a function that starts it again in the same way."""
    start_again: Start = start_temporary if liveness.is_temporary(name) else detach
    was_service = _save_and_stop_service(name)
    command = liveness.process(name)
    if was_service:
        start_again = as_service
    elif command and liveness.is_foreground(name):
        start_again = _pause_foreground(name, command)
    liveness.end(name)
    return start_again


def _save_and_stop_service(name: str) -> bool:
    """Saves what a stop would lose. Returns whether a service manager was running the profile, and has stopped it."""
    service = services.of(name)
    with contextlib.suppress(Failed, OSError):  # neither a damaged profile nor a full disk may prevent a stop
        crashes.keep(name, Profile(name).config or {})
    liveness.save_slots(name)
    return bool(liveness.process(name) or service.enabled) and service.stop()


def _pause_foreground(name: str, command: psutil.Process) -> Start:
    """Ends only the engine. The `start` command stays in its terminal, and runs it again once the lease is free."""
    lease = contextlib.ExitStack()
    lease.enter_context(leases.held(liveness.pause_file(name)))
    stop_tree(liveness.engine_pid(name) or command.pid, liveness.GRACE)
    deadline = time.monotonic() + liveness.GRACE
    while liveness.process(name) and time.monotonic() < deadline:  # until the command has seen the lease
        time.sleep(0.02)

    def resume(name: str, progress: Progress) -> list[Finding]:
        lease.close()
        if not command.is_running() or command.status() == psutil.STATUS_ZOMBIE:
            return detach(name, progress)
        await_answer(name, preflight.prepare(Profile(name)).launch, progress)
        return []

    return resume


def waits_out_pause(name: str) -> bool:
    """For a foreground `start` whose engine has ended: waits for a restart, and returns whether there is one."""
    if not leases.is_held(liveness.pause_file(name)):
        return False
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the keeper's would pass it to an engine that is gone
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    liveness.forget(name)
    while leases.is_held(liveness.pause_file(name)):
        time.sleep(0.05)
    return True


def enable_service(machine: Machine, name: str, progress: Progress) -> tuple[bool, list[Finding]]:
    """Starts the profile now and at each login. Returns whether that changed anything, and advice."""
    findings = preflight.prepare(Profile.existing(name)).findings
    if errors := errors_in(findings):
        raise Unmet.of(errors)
    service = services.of(name)
    is_new = service.enable()
    findings += service.advice(machine)
    if liveness.process(name):
        if is_new:
            message = "It is running already, and the service takes over at the next login."
            findings.append(Finding("still_running", "info", message))
        return is_new, findings
    try:
        as_service(name, progress)
    except Failed:
        if is_new:
            service.disable()
        raise
    return True, findings
