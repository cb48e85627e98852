"""Runs a profile in the background, by itself or through its service, and stops it."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pinwright import programs, secrets
from pinwright.config.address import hosts_of
from pinwright.engines import registry
from pinwright.engines.values import Launch
from pinwright.errors import Failed, Finding, Unmet, errors_in, hint
from pinwright.explain.report import causes_of_end
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.serving import crashes, logs, running, services, starting
from pinwright.serving.launch import ask
from pinwright.texts import sentence
from pinwright_bridge import keeper, smoke
from pinwright_bridge.processes import stop_tree

SERVICE_START_SECONDS = 20  # for a service to get as far as the engine
LONGEST_LOAD = 3600
LOG_LINES = 12


def detach(name: str, progress: Progress) -> list[Finding]:
    """Returns once the engine answers, with any warnings about the start."""
    with _started(name, progress, outlives_block=True) as warnings:
        return warnings


@contextlib.contextmanager
def _started(name: str, progress: Progress, *, outlives_block: bool) -> Iterator[list[Finding]]:
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0) | getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    with contextlib.ExitStack() as block:
        with starting.ready_to_start(name) as (launch, warnings):
            job = starting.job_of(name, launch) | {"ends_with_input": not outlives_block}
            announce = partial(running.announce, name, launch=launch)
            child = block.enter_context(keeper.started(job, announce, creationflags=flags, **quiet))
        try:
            await_answer(name, launch, progress, child.poll)
        except BaseException:
            stop_tree(child.pid, grace=2)
            raise
        yield warnings


def await_answer(
    name: str, launch: Launch, progress: Progress, exit_code: Callable[[], int | None] = lambda: None
) -> None:
    profile, label = Profile(name), f"Starting {name}"
    health = registry.get(profile.contents()[0].state.engine).template.health
    started, seen, words = time.monotonic(), False, f"the engine did not answer in {LONGEST_LOAD} s"
    progress.update(label)
    while (waited := time.monotonic() - started) < LONGEST_LOAD:
        code, alive = exit_code(), running.process(name) is not None
        if code is not None or (not alive and (seen or waited > SERVICE_START_SECONDS)):
            ending = running.unexpected_end(name)
            code = ending.code if ending else exit_code()
            words = f"the engine {'ended' if code is None else programs.exit_words(code)} before it answered"
            break
        seen |= alive
        status, reply = ask(launch, None, health["path"], timeout=2) if alive else (0, {})
        on_socket = not hosts_of(launch.host) and os.path.exists(launch.host)
        if on_socket or (status == 200 and smoke.holds(reply, health["ready"])):
            return progress.finish(label)
        if health.get("failed") and smoke.holds(reply, health["failed"]):
            words = f"the engine failed: {reply.get('message')}"
            break
        time.sleep(0.05)
    time.sleep(0.3)  # for its last words to reach the log
    raise _explained(profile, words)


def _explained(profile: Profile, words: str) -> Failed:
    record, config = profile.contents()
    log = logs.text(profile.name, config)
    found = causes_of_end(detect.detect(), record.state.engine, log, words)
    last = "".join(f"\n  {secrets.excerpt(line, 300)}" for line in log.strip().splitlines()[-LOG_LINES:])
    own = Finding("start_failed", "error", sentence(words) + last, hint("The whole log", "logs", profile.name))
    return Failed.of([finding.for_profile(profile.name) for finding in (*found, own)])


def as_service(name: str, progress: Progress) -> None:
    """Starts a profile through its service manager, and waits until it answers."""
    with starting.ready_to_start(name) as (launch, _):  # here a cause can still be told
        pass
    services.of(name).start()
    try:
        await_answer(name, launch, progress)
    except Failed:
        stop(name)
        raise


def stop(name: str) -> Callable[[str, Progress], object] | None:
    """Stops a profile. Returns a function that starts it again in the same way, or None if it was not running."""
    service = services.of(name)
    with contextlib.suppress(Failed, OSError):  # neither a damaged profile nor a full disk may prevent a stop
        crashes.keep(name, Profile(name).config or {})
    by_manager = (running.process(name) or service.enabled) and service.stop()
    ended = running.end(name)
    if by_manager:
        return as_service
    return detach if ended else None


@contextlib.contextmanager
def running_meanwhile(name: str, progress: Progress) -> Iterator[list[Finding]]:
    """A profile that was stopped runs only for the length of the block, even if this process is killed."""
    if running.process(Profile.existing(name).name):
        yield []
        return
    with _started(name, progress, outlives_block=False) as warnings:
        try:
            yield warnings
        finally:
            stop(name)


def enable_service(machine: Machine, name: str, progress: Progress) -> tuple[bool, list[Finding]]:
    """Starts the profile now and at each login. Returns whether that changed anything, and advice."""
    findings = starting.prepare(Profile.existing(name)).findings
    if errors := errors_in(findings):
        raise Unmet.of(errors)
    service = services.of(name)
    is_new = service.enable()
    findings += service.advice(machine)
    if running.process(name):
        message = "It is running already, and the service takes over at the next login."
        return is_new, [*findings, Finding("still_running", "info", message)] if is_new else findings
    try:
        as_service(name, progress)
    except Failed:
        if is_new:
            service.disable()
        raise
    return True, findings
