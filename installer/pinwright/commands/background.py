"""`start --detach` and `stop`, and starting again after --restart."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pinwright import home, secrets
from pinwright.commands import rollback, start
from pinwright.commands.explain import causes_of_end
from pinwright.commands.outcome import Outcome, for_profile
from pinwright.config.address import hosts_of
from pinwright.engines import registry
from pinwright.engines.values import Launch
from pinwright.errors import Failed, Finding
from pinwright.machine import detect
from pinwright.measure import bridge
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.serving import crashes, logs, running, services
from pinwright.serving.launch import ask
from pinwright.texts import sentence
from pinwright_bridge import keeper, smoke
from pinwright_bridge.processes import stop_tree

START_PATIENCE = 20  # for a service to get as far as the engine
LONGEST_LOAD = 3600
LOG_LINES = 12


def detach(name: str, progress: Progress) -> Outcome:
    """Returns once the engine answers."""
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0) | getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    with start.starting(name) as (launch, warnings):
        announce = partial(running.announce, name, launch=launch)
        child = keeper.start(start.job_of(name, launch), announce, creationflags=flags, **quiet)
    try:
        await_answer(name, launch, progress, child.poll)
    except BaseException:
        stop_tree(child.pid, grace=2)
        raise
    return Outcome(name, name, changed=True, notes=warnings, extra={"pid": running.engine_pid(name), "url": launch.url})


def await_answer(
    name: str, launch: Launch, progress: Progress, exit_code: Callable[[], int | None] = lambda: None
) -> None:
    profile, label = Profile(name), f"Starting {name}"
    health = registry.get(profile.contents()[0].state.engine).template.health
    started, seen, words = time.monotonic(), False, f"the engine did not answer in {LONGEST_LOAD} s"
    progress.update(label)
    while (waited := time.monotonic() - started) < LONGEST_LOAD:
        code, alive = exit_code(), running.process(name) is not None
        if code is not None or (not alive and (seen or waited > START_PATIENCE)):
            ending = running.unexpected_end(name)
            code = ending.code if ending else exit_code()
            words = f"the engine {'ended' if code is None else bridge.exit_words(code)} before it answered"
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
    own = Finding(
        "start_failed", "error", sentence(words) + last, f"The whole log: pinwright logs {home.quote(profile.name)}"
    )
    return Failed.of([finding._replace(remedy=for_profile(finding.remedy, profile.name)) for finding in (*found, own)])


def as_service(name: str, progress: Progress) -> None:
    with start.starting(name) as (launch, _):  # here a cause can still be told
        pass
    services.of(name).start()
    try:
        await_answer(name, launch, progress)
    except Failed:
        halt(name)
        raise


def halt(name: str) -> Callable[[str, Progress], object] | None:
    """Returns what starts it again in the same way, or None if it was not running."""
    service = services.of(name)
    with contextlib.suppress(Failed, OSError):  # neither a damaged profile nor a full disk may prevent a stop
        crashes.keep(name, Profile(name).config or {})
    by_manager = (running.process(name) or service.enabled) and service.stop()
    ended = running.end(name)
    if by_manager:
        return as_service
    return detach if ended else None


def stop(name: str) -> Outcome:
    if not running.process(name):
        Profile.existing(name)
    return Outcome(name, name, changed=bool(halt(name)))


def again(name: str, starter: Callable[[str, Progress], object], outcome: Outcome, progress: Progress) -> None:
    """After --restart: starts whatever the profile now is, and goes back if the new one does not come up."""
    try:
        starter(name, progress)
    except Failed as error:
        if not outcome.changed:
            raise Failed("start_failed", f"The profile {name} did not start again.", more=error.findings) from None
        rollback.step_back(Profile(name))
        outcome.changed = False
        again(name, starter, outcome, progress)
        message = "The new set-up passed its checks but did not start, so the old one is back and running."
        raise Failed("start_failed", message, more=error.findings) from None
    outcome.notes.append(Finding("restarted", "info", f"The profile {name} is running again."))
