"""Runs the real engine on a staged config, through the bridge, and collects what it says."""

import contextlib
import math
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pinwright.checks import bridge, exposure
from pinwright.checks.bridge import Event
from pinwright.checks.routes import Ask
from pinwright.config import document
from pinwright.engines.datatypes import Trial
from pinwright.engines.interface import Plan
from pinwright.engines.invocation import environment_of
from pinwright.planning.exposure import guarded
from pinwright.serving import kept_cache, logs
from pinwright.serving.endpoint import api_key, launch_of, new_key
from pinwright.serving.endpoint import ask as ask_server
from pinwright.serving.ports import free_port
from pinwright.system.units import MIB
from pinwright_bridge.processes import stop_tree

SLOWEST_LOAD = 25 * MIB  # bytes per second
SLOWEST_PREFILL = 2  # tokens a second
TO_READ_AN_IMAGE = 180  # seconds, on a small CPU
GRACE_SECONDS = 5
LOG_READ = 4 * MIB


class Run(NamedTuple):
    events: dict[str, Event]  # the last of each kind
    answers: list[Event]
    log: str


def timeout_of(plan: Plan) -> float:
    """How long the engine may take to load. The default grows with the model's size."""
    seconds: float = plan.settings["validation.timeout_seconds"]
    if plan.settings.asked("validation.timeout_seconds"):
        return seconds
    to_load = plan.footprint.ram + sum(use.needed for use in plan.footprint.gpus)
    if "projector" in plan.model.sidecars:
        seconds += TO_READ_AN_IMAGE
    return round(seconds + (1800 if plan.footprint.unsized else to_load / SLOWEST_LOAD))


def run(
    plan: Plan,
    ask: Callable[[Trial], list[list[dict[str, Any]]]],
    enough: Callable[[list[Event]], bool] = lambda answers: False,
    limit: float = math.inf,
    probe: bool = False,
    afterwards: Callable[[Ask], None] | None = None,
) -> Run:
    """Starts the engine on a spare port, sends it requests, stops it, and returns what it said.

    `ask` gives the requests, each with its fallbacks. They end early once the answers are `enough`.
    `limit` bounds the whole run, in seconds.
    With `probe`, the engine is first asked as foreign web pages would ask it. `afterwards` may go on asking it.
    """
    plan = replace(plan, config=guarded(plan.gates, plan.config, plan.state.keyless, new_key()))
    engine = plan.engine
    port = free_port(plan.template.ports)
    events: dict[str, Event] = {}
    answers: list[Event] = []
    # The staged config may hold a key. The bridge outlives even a kill of this process, and deletes the folder.
    with tempfile.TemporaryDirectory(prefix="pinwright-", ignore_cleanup_errors=True) as scratch:
        output = Path(scratch, "output.log")
        own_log = Path(scratch, "engine.log")
        staged = Path(scratch, "engine.json")
        config = kept_cache.for_trial(plan.intent.name, plan.config, plan.gates, Path(scratch))
        trial = engine.trial(replace(plan, config=config), port, own_log)
        key = api_key(plan.config, engine.template)
        timeout = timeout_of(plan)
        questions = ask(trial)
        launch = launch_of(engine, trial.config, staged)
        job = {
            "kind": "serve",
            "argv": launch.argv,
            "env": environment_of(launch),
            "cwd": launch.cwd,
            "scratch": scratch,
            "files": {str(staged): document.dumps(trial.config), **launch.files, **trial.files},
            "log": str(output),
            "port": port,
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "health": trial.health,
            "probes": exposure.probes(plan, questions[0][-1], port) if probe else [],
            "questions": questions,
            "lingers": bool(afterwards),
            "reports": trial.reports,
            "timeout_seconds": timeout,
        }
        limit = min(limit, (2 * len(questions) + 1) * timeout + 60)
        with contextlib.closing(bridge.run(job, limit)) as coming:
            for event in coming:
                events[event["event"]] = event
                if event["event"] == "answer":
                    answers.append(event)
                    if not afterwards and len(answers) < len(questions) and enough(answers):
                        break
                if event["event"] == "idle" and afterwards and enough(answers):
                    to_prefill = plan.footprint.context / SLOWEST_PREFILL if plan.intent.request.deep else 0
                    afterwards(partial(ask_server, launch, key, timeout=timeout + to_prefill))
                if event["event"] == "idle":
                    events["stopped"] = {"killed": not stop_tree(events["started"]["pid"], GRACE_SECONDS)}
                if event["event"] in ("done", "hung", "idle"):  # the logs go when the bridge is closed
                    break
            log = logs.tail(own_log, LOG_READ) + logs.tail(output, LOG_READ)
    return Run(events, answers, log)
