"""The `engine-decode` check: the real engine on the staged config, its answer and its log."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pinwright.checks import agents, bridge, exposure, long_context, prompt_cache, trial
from pinwright.checks.bridge import Event
from pinwright.checks.check import DEEP_NAMES, Check, Status
from pinwright.checks.routes import Ask
from pinwright.checks.trial import Run
from pinwright.engines.datatypes import Observed, Question, Trial
from pinwright.engines.interface import Plan
from pinwright.engines.questions import read_answer
from pinwright.errors import Finding
from pinwright.explain.causes import Case
from pinwright.explain.scan import Evidence, scan
from pinwright.system import programs, redact
from pinwright.system.progress import Progress
from pinwright.system.text_tools import sentence
from pinwright.system.units import GIB

LABEL = "Starting the engine and decoding"
LOG_LINES = 12
# llama.cpp prints these for each request, and they would push the error off the screen.
SAMPLER_SETTINGS = re.compile(r"^\t\w+ = |\bsampler (chain|params|seed)")
AFTER_A_TIMEOUT = (
    "It timed out. A busy CPU slows it, and a GPU's driver may compile kernels on the first run. Try again with "
    "other programs closed, or raise validation.timeout_seconds."
)
# A trial sends requests with no key, a prompt that may be too long, and unrelated prompts, all on purpose.
PROVOKED = ("bad_key", "foreign_origin", "long_prompt", "reprocessed", "bad_request")
NO_KERNELS = ("driver_too_old", "wrong_architecture")
SMALLER_PIN_SHARE = 0.6  # an engine's refusal does not say how much would fit, so the next plan pins this share
PIN_SIGNALS = {"pin_refused", "pin_budget", "no_headroom"}


class FurtherCheck(NamedTuple):
    """A check that asks the same running engine, once that has given its first answers."""

    name: str
    why_skipped: Callable[[Plan], str | None]
    run: Callable[[Plan, Ask, Progress], Check]


FURTHER_CHECKS = [
    FurtherCheck(prompt_cache.NAME, agents.why_cache_is_skipped, agents.check_cache),
    FurtherCheck(long_context.NAME, long_context.why_skipped, long_context.check),
]
DEEP_CHECKS = [
    FurtherCheck(name, partial(agents.why_deep_check_is_skipped, name), partial(agents.check_deeply, name))
    for name in DEEP_NAMES
]


def check(plan: Plan, progress: Progress) -> list[Check]:
    """Starts the engine once, and returns this check, then `exposure`, then the further checks."""
    started = time.monotonic()
    questions: list[Question] = []
    broken_clients: list[Finding] = []
    listed = [*FURTHER_CHECKS, *DEEP_CHECKS] if plan.intent.request.deep else FURTHER_CHECKS
    due = [each for each in listed if not each.why_skipped(plan)]
    further = {each.name: Check(each.name, "skipped", each.why_skipped(plan) or "") for each in listed}

    def requests_of(staged: Trial) -> list[list[dict[str, Any]]]:
        questions.extend(staged.questions)
        return [question.requests for question in questions]

    def are_enough(answers: list[Event]) -> bool:
        return not _unsettled(plan, questions, answers)

    def ask_further(ask: Ask) -> None:
        further.update({each.name: each.run(plan, ask, progress) for each in due})
        broken_clients.extend(agents.broken_clients(plan, ask))

    progress.update(LABEL)
    afterwards = ask_further if due or agents.clients_to_ask_again(plan) else None
    run = trial.run(plan, requests_of, are_enough, probe=True, afterwards=afterwards)
    progress.finish(LABEL)
    result = _judge(plan, questions, run)
    result.seconds = time.monotonic() - started
    result.repair = result.repair or _repair_of_build(plan, result) or _repair_of_split(plan, result)
    if result.status == "failed":
        return [result]
    result.findings += broken_clients
    return [result, exposure.check(plan, run.events["probed"]), *further.values()]


def _repair_of_build(plan: Plan, result: Check) -> dict[str, Any]:
    """Asks for another of the build's archives, if this one has no code for the GPU and the choice is ours."""
    has_no_kernels = any(finding.cause in NO_KERNELS for finding in result.findings)
    may_choose = plan.build.managed and not plan.settings.asked("engine.cuda")
    if has_no_kernels and may_choose and not plan.intent.measured.build_has_no_kernels:
        return {"build_has_no_kernels": True, "installed_from": frozenset()}
    return {}


def _repair_of_split(plan: Plan, result: Check) -> dict[str, Any]:
    """Asks for whole layers on each GPU, if the tensor split was our choice. The downloaded quant is kept."""
    is_ours = plan.flags.get("--split-mode") == "tensor" and "--split-mode" not in plan.intent.fixed
    if is_ours and result.status == "failed":
        return {"tensor_split_failed": True, "downloaded_quant": plan.model.quant}
    return {}


def _fault(plan: Plan, question: Question, event: Event) -> str | None:
    """What is wrong with one answer, if anything."""
    said = redact.excerpt(str(event["reply"]), 300)
    if event["status"] != 200:
        return f"the engine answered HTTP {event['status']}: {said}"
    try:
        answer = read_answer(event["reply"])
        fault = question.fault(event["reply"]) if plan.settings["validation.check_answer"] else None
    except (LookupError, TypeError, AttributeError, ValueError):
        return f"the engine's reply is not a completion: {said}"
    if (
        not plan.settings["validation.check_answer"]
        and not answer.tokens
        and not {"data", "results"} & set(event["reply"])
    ):
        fault = "it wrote nothing"
    return fault and f"the engine gave a wrong answer: {fault}"


def _unsettled(plan: Plan, questions: list[Question], answers: list[Event]) -> dict[str, str | None]:
    """Each subject that has no right answer yet, with its first fault. After an HTTP error, a later right answer
    does not count.
    """
    left: dict[str, str | None] = dict.fromkeys(question.subject for question in questions)
    refused = set()
    for question, event in zip(questions, answers, strict=False):
        if event["status"] != 200:
            refused.add(question.subject)
        if question.subject in left and (fault := _fault(plan, question, event)):
            left[question.subject] = left[question.subject] or fault
        elif question.subject not in refused:
            left.pop(question.subject, None)
    return left


def failure(events: dict[str, Event]) -> tuple[str, str] | None:
    """The cause and a description, if the engine gave no answer at all."""
    if event := events.get("unstartable"):
        return "engine_missing", f"the engine could not be started: {event['message']}"
    if event := events.get("exited"):
        return "engine_crashed", f"the engine {programs.exit_words(event['code'])} before it answered"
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
    if event := events.get("died") or events.get("hung"):
        return "engine_crashed", f"the bridge {bridge.ending(event)}"
    return None


def _without_provoked(evidence: Evidence) -> Evidence:
    return replace(evidence, lines={sign: line for sign, line in evidence.lines.items() if sign not in PROVOKED})


def _failed(plan: Plan, cause: str, words: str, log: str) -> Check:
    evidence = scan([log, words])
    evidence.engine = plan.build.engine
    evidence = _without_provoked(evidence)
    found = [f for f in Case(plan.machine, evidence).causes() if f.severity != "info"]
    lines = [line for line in log.splitlines() if line.strip() and not SAMPLER_SETTINGS.search(line)]
    last = "".join(f"\n  {redact.excerpt(line, 300)}" for line in lines[-LOG_LINES:])
    message = sentence(words) + (f"\nThe last lines of its log:{last}" if last else "")
    own = Finding(cause, "error", message, AFTER_A_TIMEOUT if cause == "engine_hung" else "")
    findings = [*(f for f in found if f.severity == "error"), own, *(f for f in found if f.severity != "error")]
    result = Check("engine-decode", "failed", words, findings=findings)
    if PIN_SIGNALS & set(evidence.lines) and plan.footprint.pinned:
        result.repair = {"pin_limit_gib": round(SMALLER_PIN_SHARE * plan.footprint.pinned / GIB, 6)}
    return result


def _judge(plan: Plan, questions: list[Question], run: Run) -> Check:
    events, log, checked = run.events, run.log, plan.settings["validation.check_answer"]
    if ended := failure(events):
        return _failed(plan, *ended, log)
    for subject, fault in _unsettled(plan, questions, run.answers).items():
        return _failed(plan, "bad_answer", f"{subject}: {fault}" if subject else str(fault), log)
    right = {
        q.subject: q.right
        for q, a in reversed(list(zip(questions, run.answers, strict=False)))
        if not _fault(plan, q, a)
    }
    event = run.answers[0]
    answer = read_answer(event["reply"])
    review = plan.engine.read_run(
        plan, Observed(log, event["reports"], answer.tokens_per_second if answer.tokens > 4 else None)
    )
    case = Case(plan.machine, _without_provoked(Evidence(scan([log]).lines, plan.build.engine)))
    problems = {f.cause: f for f in case.causes() if f.severity == "warning"} | {
        cause: case.finding(cause, why) for cause, why in review.symptoms
    }
    if plan.build.backend == "cpu" and plan.settings.asked("engine.backend"):
        problems.pop("no_usable_gpu", None)  # a GPU build says so even when told to use the CPU
    speed, load = answer.tokens_per_second or answer.tokens / event["seconds"], events["ready"]["seconds"]
    detail = f"loaded in {load:.1f} s; prefilled {answer.prompt_tokens} tokens"
    if answer.tokens:
        detail += f", then decoded {speed:.1f} tokens/s" + (
            "" if answer.tokens_per_second else " (the prompt's time included)"
        )
    detail += "".join(f"; {words}" for words in reversed(right.values())) if checked else "; the answer check was off"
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
        speeds={} if problems else review.speeds,
        measured={
            "load_seconds": round(load, 3),
            "tokens_per_second": round(speed, 2),
            "prompt_tokens": answer.prompt_tokens,
            **review.measured,
        },
    )
