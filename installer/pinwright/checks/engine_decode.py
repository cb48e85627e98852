"""The `engine-decode` check: the real engine on the staged config, its answer and its log."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pinwright.checks import agents, bridge, exposure, long_context, prompt_cache, trial
from pinwright.checks.bridge import Event
from pinwright.checks.check import DEEP_NAMES, Check
from pinwright.checks.routes import Ask
from pinwright.checks.trial import Run
from pinwright.engines.datatypes import Observed, Question, Trial
from pinwright.engines.interface import Plan
from pinwright.engines.questions import read_answer
from pinwright.errors import Finding, errors_in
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
        return not _open_faults(plan, questions, answers)

    def ask_further(ask: Ask) -> None:
        further.update({each.name: each.run(plan, ask, progress) for each in due})
        broken_clients.extend(agents.broken_clients(plan, ask))

    progress.update(LABEL)
    afterwards = ask_further if due or agents.clients_to_ask_again(plan) else None
    run = trial.run(plan, requests_of, are_enough, probe=True, afterwards=afterwards)
    progress.finish(LABEL)
    result = _judge(plan, questions, run)
    result.seconds = time.monotonic() - started - sum(each.seconds for each in further.values())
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


def _fault_of(plan: Plan, question: Question, event: Event) -> str | None:
    """Returns what is wrong with one answer, if anything."""
    reply = event["reply"]
    said = redact.excerpt(str(reply), 300)
    if event["status"] != 200:
        return f"the engine answered HTTP {event['status']}: {said}"
    try:
        answer = read_answer(reply)
        if plan.settings["validation.check_answer"]:
            fault = question.fault(reply)
        else:
            has_output = answer.tokens or "data" in reply or "results" in reply
            fault = None if has_output else "it wrote nothing"
    except (LookupError, TypeError, AttributeError, ValueError):
        return f"the engine's reply is not a completion: {said}"
    return fault and f"the engine gave a wrong answer: {fault}"


def _open_faults(plan: Plan, questions: list[Question], answers: list[Event]) -> dict[str, str | None]:
    """Returns each subject that has no right answer yet, with its first fault.

    After an HTTP error, a later right answer does not count.
    """
    left: dict[str, str | None] = dict.fromkeys(question.subject for question in questions)
    refused = set()
    for question, event in zip(questions, answers, strict=False):
        if event["status"] != 200:
            refused.add(question.subject)
        if question.subject not in left:
            continue
        if fault := _fault_of(plan, question, event):
            left[question.subject] = left[question.subject] or fault
        elif question.subject not in refused:
            del left[question.subject]
    return left


def failure(events: dict[str, Event]) -> tuple[str, str] | None:
    """Returns the cause and a description, if the engine gave no answer at all."""
    if event := events.get("unstartable"):
        return "engine_missing", f"the engine could not be started: {event['message']}"
    if event := events.get("exited"):
        return "engine_crashed", f"the engine {programs.exit_words(event['code'])} before it answered"
    if event := events.get("timeout"):
        waited = f"it did not {event['waiting_for']} in {event['seconds']:g} s"
        return "engine_hung", f"the engine timed out: {waited} (validation.timeout_seconds)"
    if event := events.get("unhealthy"):
        return "engine_crashed", f"the engine failed: {event['reply'].get('message')}"
    if event := events.get("stranger"):
        return "port_in_use", f"something other than our engine listens on port {event['port']}"
    if event := events.get("died") or events.get("hung"):
        return "engine_crashed", f"the bridge {bridge.ending(event)}"
    return None


def _without_provoked(plan: Plan, evidence: Evidence) -> Evidence:
    """Returns the evidence for this plan's engine, less what the trial itself provokes."""
    lines = {signal: line for signal, line in evidence.lines.items() if signal not in PROVOKED}
    return replace(evidence, lines=lines, engine=plan.build.engine)


def _failed(plan: Plan, cause: str, words: str, log: str) -> Check:
    """Returns the failed check, with the causes that the log shows and the log's last lines."""
    evidence = _without_provoked(plan, scan([log, words]))
    found = Case(plan.machine, evidence).causes()
    lines = [line for line in log.splitlines() if line.strip() and not SAMPLER_SETTINGS.search(line)]
    last = "".join(f"\n  {redact.excerpt(line, 300)}" for line in lines[-LOG_LINES:])
    message = sentence(words) + (f"\nThe last lines of its log:{last}" if last else "")
    own = Finding(cause, "error", message, AFTER_A_TIMEOUT if cause == "engine_hung" else "")
    findings = [*errors_in(found), own, *(each for each in found if each.severity == "warning")]
    result = Check("engine-decode", "failed", words, findings=findings)
    if PIN_SIGNALS & set(evidence.lines) and plan.footprint.pinned:
        result.repair = {"pin_limit_gib": round(SMALLER_PIN_SHARE * plan.footprint.pinned / GIB, 6)}
    return result


def _judge(plan: Plan, questions: list[Question], run: Run) -> Check:
    """Turns a trial's answers and log into the `engine-decode` check."""
    if ended := failure(run.events):
        return _failed(plan, *ended, run.log)
    for subject, fault in _open_faults(plan, questions, run.answers).items():
        return _failed(plan, "bad_answer", f"{subject}: {fault}" if subject else str(fault), run.log)
    first = run.answers[0]
    answer = read_answer(first["reply"])
    reliable_speed = answer.tokens_per_second if answer.tokens > 4 else None
    review = plan.engine.read_run(plan, Observed(run.log, first["reports"], reliable_speed))
    problems = _problems(plan, run.log, review.symptoms)
    speed = answer.tokens_per_second or answer.tokens / first["seconds"]
    load = run.events["ready"]["seconds"]
    detail = f"loaded in {load:.1f} s; prefilled {answer.prompt_tokens} tokens"
    if answer.tokens:
        detail += f", then decoded {speed:.1f} tokens/s"
        if not answer.tokens_per_second:
            detail += " (the prompt's time included)"
    parts = [detail, *_what_was_right(plan, questions, run.answers)]
    if run.events.get("stopped", {}).get("killed"):
        parts.append("it ignored SIGTERM and was killed")
    parts += [finding.message.splitlines()[-1].removeprefix("Evidence: ") for finding in problems]
    result = Check("engine-decode", "passed", "; ".join(parts), findings=[*problems, *review.notes])
    result.measured = {
        "load_seconds": round(load, 3),
        "tokens_per_second": round(speed, 2),
        "prompt_tokens": answer.prompt_tokens,
        **review.measured,
    }
    if problems:
        result.status = "failed" if errors_in(problems) else "degraded"
    else:
        result.speeds = review.speeds
    return result


def _problems(plan: Plan, log: str, symptoms: Iterable[tuple[str, str]]) -> list[Finding]:
    """Returns one finding for each cause that the log warns of, or that the engine's review names."""
    case = Case(plan.machine, _without_provoked(plan, Evidence(scan([log]).lines)))
    problems = {finding.cause: finding for finding in case.causes() if finding.severity == "warning"}
    for cause, why in symptoms:
        problems[cause] = case.finding(cause, why)
    if plan.build.backend == "cpu" and plan.settings.asked("engine.backend"):
        problems.pop("no_usable_gpu", None)  # a GPU build says so even when told to use the CPU
    return list(problems.values())


def _what_was_right(plan: Plan, questions: list[Question], answers: list[Event]) -> Iterable[str]:
    """Describes the first right answer on each subject."""
    if not plan.settings["validation.check_answer"]:
        return ["the answer check was off"]
    right: dict[str, str] = {}
    for question, event in zip(questions, answers, strict=False):
        if not _fault_of(plan, question, event):
            right.setdefault(question.subject, question.right)
    return right.values()
