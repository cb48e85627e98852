"""The `engine-decode` check: the real engine on the staged config, its answer and its log."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from pinwright import files, secrets
from pinwright.builds import programs
from pinwright.config import document
from pinwright.diagnosis.causes import Case
from pinwright.diagnosis.scan import Evidence, scan
from pinwright.engines.interface import Plan
from pinwright.engines.trials import read_answer
from pinwright.engines.values import Question
from pinwright.errors import Finding
from pinwright.measure import bridge
from pinwright.measure.bridge import Event
from pinwright.measure.checks import Check, Status
from pinwright.progress import Progress
from pinwright.serving.launch import api_key, launch_of
from pinwright.serving.ports import free_port
from pinwright.texts import sentence
from pinwright.units import MIB

LABEL = "Starting the engine and decoding"
SLOWEST_LOAD = 25 * MIB  # a second
LOG_READ, LOG_LINES = 4 * MIB, 12
PIN_SIGNALS = {"pin_refused", "pin_budget", "no_headroom"}


def timeout_of(plan: Plan) -> float:
    """The default grows with the model."""
    seconds: float = plan.settings["validation.timeout_seconds"]
    if plan.settings.asked("validation.timeout_seconds"):
        return seconds
    to_load = plan.footprint.ram + sum(card.needed for card in plan.footprint.cards)
    return round(seconds + (1800 if plan.footprint.unsized else to_load / SLOWEST_LOAD))


def check(plan: Plan, progress: Progress) -> Check:
    engine, port, started = plan.engine, free_port(plan.engine.template.ports), time.monotonic()
    progress.update(LABEL)
    with tempfile.TemporaryDirectory(prefix="pinwright-", ignore_cleanup_errors=True) as scratch:
        output, own_log, staged = (Path(scratch, name) for name in ("output.log", "engine.log", "engine.json"))
        trial = engine.trial(plan, port, own_log)
        files.write_synced(staged, document.dumps(trial.config).encode())
        key, timeout = api_key(plan.config, engine.template), timeout_of(plan)
        secrets.remember(key)
        launch = launch_of(engine, trial.config, staged)
        job = {
            "argv": launch.argv,
            "env": programs.environment(launch.scrub, launch.env, launch.path),
            "cwd": launch.cwd,
            "kind": "serve",
            "log": str(output),
            "port": port,
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "health": trial.health,
            "requests": trial.question.requests,
            "reports": trial.reports,
            "timeout_seconds": timeout,
        }
        events = {event["event"]: event for event in bridge.run(job, 3 * timeout + 60)}
        log = "".join(map(_tail, (own_log, output)))
    progress.finish(LABEL)
    result = _judge(plan, trial.question, events, log)
    result.seconds = time.monotonic() - started
    return result


def _tail(path: Path) -> str:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - LOG_READ))
        return file.read().decode(errors="replace")
    return ""


def _failure(events: dict[str, Event]) -> tuple[str, str] | None:
    """The cause and the words, where the engine gave no answer."""
    if event := events.get("unstartable"):
        return "engine_missing", f"the engine could not be started: {event['message']}"
    if event := events.get("exited"):
        return "engine_crashed", f"the engine {bridge.exit_words(event['code'])} before it answered"
    if event := events.get("timeout"):
        return (
            "engine_hung",
            f"the engine timed out: it did not {event['waiting_for']} in {event['seconds']:g} s "
            "(validation.timeout_seconds)",
        )
    if event := events.get("unhealthy"):
        return "engine_crashed", f"the engine failed: {event['reply'].get('message')}"
    if event := events.get("stranger"):
        return "port_in_use", f"something other than our engine listens on port {event['port']}"
    if not (event := events.get("answer")):
        return "engine_crashed", f"the bridge {bridge.ending(events.get('died') or events['hung'])}"
    return (
        None
        if event["status"] == 200
        else ("bad_answer", f"the engine answered HTTP {event['status']}: {secrets.excerpt(str(event['reply']), 300)}")
    )


def _failed(plan: Plan, cause: str, words: str, log: str) -> Check:
    evidence = scan([log, words])
    evidence.engine = plan.build.engine
    evidence.lines.pop("long_prompt", None)  # our own long prompt, after which a short one was sent
    found = [f for f in Case(plan.machine, evidence).causes() if f.severity != "info"]
    last = "".join(f"\n  {secrets.excerpt(line, 300)}" for line in log.strip().splitlines()[-LOG_LINES:])
    own = Finding(cause, "error", sentence(words) + (f"\nThe last lines of its log:{last}" if last else ""))
    findings = [*(f for f in found if f.severity == "error"), own, *(f for f in found if f.severity != "error")]
    return Check(
        "engine-decode", "failed", words, findings=findings, engine_refused_pins=bool(PIN_SIGNALS & set(evidence.lines))
    )


def _judge(plan: Plan, question: Question, events: dict[str, Event], log: str) -> Check:
    if failure := _failure(events):
        return _failed(plan, *failure, log)
    event, checked = events["answer"], plan.settings["validation.check_answer"]
    try:
        answer = read_answer(event["reply"])
        fault = question.fault(event["reply"]) if checked else None
    except (LookupError, TypeError, AttributeError):
        return _failed(
            plan,
            "bad_answer",
            f"the engine's reply is not a completion: {secrets.excerpt(str(event['reply']), 200)}",
            log,
        )
    if fault or not (checked or answer.tokens):
        return _failed(plan, "bad_answer", f"the engine gave a wrong answer: {fault or 'it wrote nothing'}", log)
    review = plan.engine.read_run(plan, log, event["reports"])
    case = Case(plan.machine, Evidence(scan([log]).lines, plan.build.engine))
    problems = {f.cause: f for f in case.causes() if f.severity == "warning"} | {
        cause: case.finding(cause, why) for cause, why in review.symptoms
    }
    if plan.build.backend == "cpu" and plan.settings.asked("engine.backend"):
        problems.pop("no_usable_gpu", None)  # a GPU build says so even when told to use the CPU
    speed, load = answer.tokens_per_second or answer.tokens / event["seconds"], events["ready"]["seconds"]
    detail = f"loaded in {load:.1f} s; read {answer.prompt_tokens} tokens, then wrote {speed:.1f} tokens/s"
    if not answer.tokens_per_second:
        detail += " (the prompt's time included)"
    detail += f"; {question.right}" if checked else "; the answer check was off"
    if events.get("stopped", {}).get("killed"):
        detail += "; it ignored SIGTERM and was killed"
    detail += "".join(
        f"; {finding.message.splitlines()[-1].removeprefix('Evidence: ')}" for finding in problems.values()
    )
    status: Status = "degraded" if problems else "passed"
    return Check(
        "engine-decode",
        "failed" if any(f.severity == "error" for f in problems.values()) else status,
        detail,
        findings=[*problems.values(), *review.notes],
        measured={
            "load_seconds": round(load, 3),
            "tokens_per_second": round(speed, 2),
            "prompt_tokens": answer.prompt_tokens,
            **review.measured,
        },
    )
