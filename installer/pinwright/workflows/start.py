"""`start`: the engine in the foreground, exactly as engine.json says."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from pinwright import home
from pinwright.engines import registry
from pinwright.engines.base import Plan
from pinwright.errors import Failed, Finding, Severity, Unmet
from pinwright.measure import config_check
from pinwright.measure.decode import is_free, timeout_of
from pinwright.profiles import running
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.workflows import history
from pinwright.workflows.order import Order
from pinwright.workflows.outcome import Outcome
from pinwright.workflows.planning import inspect
from pinwright_bridge import processes

START_PATIENCE = 15  # for `pinwright start` itself to get as far as the engine


def stored_plan(order: Order, profile: Profile) -> Plan:
    record, config = profile.contents()
    return inspect(order, profile, registry.get(record.state.engine), config)


def taken_ports(plan: Plan, severity: Severity) -> list[Finding]:
    host, port = plan.engine.address(plan.config)
    wanted = [
        (host if n == 0 else "", port + n) for n in range(plan.engine.template.ports) if not host.endswith(".sock")
    ]
    return [
        Finding(
            "port_in_use",
            severity,
            f"Port {number} is in use, or {host} is not an address of this machine.",
            "Stop the program that holds it, or choose another with --set server.port=N in pinwright setup.",
        )
        for address, number in wanted
        if not is_free(address, number)
    ]


def prepare(order: Order, name: str) -> tuple[Profile, Plan]:
    profile = Profile.existing(name)
    plan = stored_plan(order, profile)
    if process := running.process(name):
        raise Failed("busy", f"The profile {name} is already running, as process {process.pid}.")
    if closed := [f for f in config_check.problems(plan) if f.cause == "unsupported_flag"]:
        remedy = f"The engine or the config has changed. Run: pinwright setup --update --name {home.quote(name)}"
        raise Unmet.of([finding._replace(remedy=remedy) for finding in closed])
    if missing := plan.engine.missing(plan):
        raise Failed(
            "not_installed",
            f"Missing, or changed or damaged since it was installed: {', and '.join(missing)}.",
            profile.setup_command,
        )
    if taken := taken_ports(plan, "error"):
        raise Failed.of(taken)
    return profile, plan


def become_engine(profile: Profile, plan: Plan) -> NoReturn:
    """On POSIX this process turns into the engine, so signals reach it directly and no Python stays in memory."""
    argv, env, cwd = plan.engine.command(plan.config, profile.config_path)
    running.announce(profile.name)
    if sys.platform == "win32":
        processes.own_descendants()
        sys.exit(subprocess.call(argv, env=env, cwd=cwd))
    if cwd:
        os.chdir(cwd)
    os.execvpe(argv[0], argv, env)


def _comes_up(order: Order, name: str, starter: Callable[[], None]) -> bool:
    plan = stored_plan(replace(order, flags={}, from_files=[]), Profile(name))
    host, port = plan.engine.address(plan.config)
    started, seen = time.monotonic(), False
    starter()
    while (waited := time.monotonic() - started) < timeout_of(plan):
        alive = running.process(name) is not None
        if not alive and (seen or waited > START_PATIENCE):
            return False
        seen |= alive
        try:
            socket.create_connection(({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port), 1).close()
            if alive:
                return True
        except OSError:
            pass
        time.sleep(0.1)
    return False


def again(order: Order, name: str, starter: Callable[[], None], outcome: Outcome, progress: Progress) -> None:
    """After --restart: starts whatever the profile now is, and goes back if the new one does not come up."""
    progress.say(f"Starting {name} again.")
    where = f"Its output is in {running.log_path(name)}, or in the journal of its unit."
    if _comes_up(order, name, starter):
        outcome.notes.append(Finding("restarted", "info", f"The profile {name} is running again. {where}"))
        return
    if outcome.changed:
        if stuck := running.process(name):
            processes.stop_tree(stuck.pid, running.GRACE)
        history.step_back(Profile(name))
        outcome.changed = False
        if _comes_up(order, name, starter):
            raise Failed(
                "start_failed",
                f"The new set-up passed its checks but did not start, so the old one is back and running. {where}",
            )
    raise Failed("start_failed", f"The profile {name} did not start again. {where}")
