"""The `long-context` check: the model must recall facts that are planted near both ends of a long prompt."""

import math
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pinwright.checks.check import TOO_SLOW, Check
from pinwright.checks.routes import Ask
from pinwright.config.flags import Flag
from pinwright.engines.datatypes import Answer
from pinwright.engines.interface import Plan
from pinwright.engines.questions import read_answer
from pinwright.errors import Finding, Hint, Remedy, hint
from pinwright.system import redact
from pinwright.system.progress import Progress
from pinwright.system.text_tools import sentence
from pinwright.system.units import short_tokens

NAME = "long-context"
BUDGET_SECONDS = 3  # without --deep
SHALLOWEST = 1024  # tokens. `engine-decode` has already gone about half as deep
SHORT_SENTENCES = 10
FULL_SHARE = 0.98  # of the context, since a prompt's length is only known once it has been sent
# A small model now and then gives one fact's number for another's, while a real fault loses every fact at one end.
EARLY_FACTS = {
    "The password of the harbour is": "48173",
    "The code of the garden gate is": "30526",
    "The number of the blue locker is": "71948",
}
LATE_FACTS = {
    "The serial number of the piano is": "92605",
    "The ticket number of the ferry is": "15387",
    "The price of the castle is": "64092",
}
PHRASES = [
    "At dawn|After lunch|Last winter|On Sunday|During the storm|Before the fair|One evening|In spring",
    "the baker|a tired nurse|my uncle|the new teacher|an old sailor|her neighbour|the judge|a young farmer",
    "painted|carried|sold|repaired|found|borrowed|hid|cleaned|measured",
    "a wooden chair|the red kite|some apples|a broken lamp|the heavy trunk|two blankets|a small mirror",
    "near the river.|behind the school.|in the kitchen.|at the market.|on the hill.|under the bridge.|by the mill.",
]


def filler(count: int) -> list[str]:
    """Returns varied sentences of about 14 tokens each, which are the same in every run."""
    chance = random.Random(0)
    choices = [phrases.split("|") for phrases in PHRASES]
    return [" ".join(map(chance.choice, choices)) for _ in range(count)]


def _text_with_facts(sentences: int, early_share: float) -> str:
    lines = filler(sentences)
    shares = [early_share, 0.8 * early_share, 0.6 * early_share, 0.9, 0.87, 0.84]
    for (fact, value), share in zip((EARLY_FACTS | LATE_FACTS).items(), shares, strict=True):
        lines.insert(int(share * len(lines)), f"\n{fact} {value}. Remember it. {fact} {value}.\n")
    return " ".join(lines)


def text_requests(plan: Plan) -> dict[str, dict[str, Any]]:
    """Returns, by path, the body with which the engine's own trial asks for greedy text."""
    questions = plan.engine.trial(plan, 0, Path()).questions
    requests = [question.requests[0] for question in questions if not question.subject]
    return {each["path"]: each["body"] for each in requests if {"prompt", "messages"} & set(each["body"])}


def why_skipped(plan: Plan) -> str | None:
    if plan.state.members:
        return "a router's profiles are each checked by themselves"
    if not text_requests(plan):
        return "the model writes no text"
    if 0 < plan.footprint.context < SHALLOWEST:
        return "the context is short"
    if not plan.footprint.context:
        return "the context's length is unknown"
    if plan.intent.request.deep:
        return None
    if not plan.settings["validation.check_answer"]:
        return "the answer check is off"
    estimate = plan.footprint.prompt_tps
    return TOO_SLOW if estimate and estimate * BUDGET_SECONDS < SHALLOWEST else None


class Refused(Exception):
    """The engine gave no completion."""

    def __init__(self, status: int, reply: Any) -> None:
        said = redact.excerpt(str(reply), 200)
        super().__init__(f"the engine answered HTTP {status}: {said}" if status else f"no answer came ({said})")
        self.status = status


class Recall(NamedTuple):
    """What came of one prompt."""

    sentences: int
    tokens: int
    seconds: float  # of its prefill
    answer_tokens: int
    recalled: list[bool]  # an early fact, then a late one


@dataclass
class Quiz:
    """Plants the facts and asks for them, on one route."""

    ask: Ask
    path: str
    body: dict[str, Any]
    answer_tokens: int

    def take(self, sentences: int, early_share: float = 0.1) -> Recall:
        """Sends a prompt of this many sentences. One right answer for each of its ends is enough."""
        text = _text_with_facts(sentences, early_share)
        started = time.monotonic()
        answers: list[Answer] = []

        def recalls_any(facts: dict[str, str]) -> bool:
            for fact, value in facts.items():
                answers.append(self._answer(text, fact))  # all but the first find the text in the cache
                if value in answers[-1].text:
                    return True
            return False

        recalled = [recalls_any(EARLY_FACTS), recalls_any(LATE_FACTS)]
        first = answers[0]
        seconds = time.monotonic() - started
        if first.prompt_per_second:
            seconds = first.prompt_tokens / first.prompt_per_second
        return Recall(sentences, first.prompt_tokens, seconds, max(answer.tokens for answer in answers), recalled)

    def take_what_fits(self, sentences: int, early_share: float) -> Recall:
        try:
            return self.take(sentences, early_share)
        except Refused as refusal:
            if refusal.status != 400:
                raise
        return self.take(int(0.95 * sentences), early_share)  # its length was only an estimate

    def _answer(self, text: str, fact: str) -> Answer:
        body = self.body | {"stop": [], "cache_prompt": True}
        if "prompt" in body:
            body["prompt"] = f"{text} \n{fact}"
            body["n_predict" if "n_predict" in body else "max_tokens"] = 10
        else:
            question = f'{text}\n\nComplete this sentence from the text: "{fact} ..."'
            body |= {"messages": [{"role": "user", "content": question}], "max_tokens": self.answer_tokens}
        status, reply = self.ask(self.path, body)
        try:
            return read_answer(reply)
        except (LookupError, TypeError, AttributeError):
            raise Refused(status, reply) from None


def check(plan: Plan, ask: Ask, progress: Progress) -> Check:
    """Plants facts near both ends of a long prompt, and checks that the model recalls them."""
    started = time.monotonic()
    try:
        result = _run(plan, ask, progress)
    except Refused as refusal:
        result = _refused(plan, refusal)
    result.seconds = time.monotonic() - started
    return result


def _run(plan: Plan, ask: Ask, progress: Progress) -> Check:
    deadline = time.monotonic() + BUDGET_SECONDS
    quizzes = _quizzes(plan, ask)
    quiz, short = next(quizzes, (None, None))
    if not quiz or not short:
        return Check(NAME, "skipped", "the engine refused a short question, or did not count its tokens")
    is_judged = all(short.recalled) and plan.settings["validation.check_answer"]
    depth = plan.footprint.context
    if not plan.intent.request.deep:
        affordable = (deadline - time.monotonic()) * short.tokens / short.seconds
        if not is_judged:
            return Check(NAME, "skipped", "the model does not recall facts even in a short prompt")
        if affordable < SHALLOWEST:
            return Check(NAME, "skipped", TOO_SLOW)
        depth = 2 ** int(math.log2(affordable))  # rounded, so that one run is like the next

    deep = _fill(plan, quiz, short, depth, progress)
    if is_judged and not all(deep.recalled):
        # Some instruct models do not go on from raw text for long, so a chat has the last word.
        retries = (_fill(plan, *other, depth, progress) for other in quizzes)
        deep = next((retry for retry in retries if all(retry.recalled)), deep)
    filled = f"{deep.tokens} of {plan.footprint.context} tokens, prefilled in {deep.seconds:.1f} s"
    if not is_judged:
        why = "is wrong even in a short prompt" if plan.settings["validation.check_answer"] else "check is off"
        return Check(NAME, "skipped", f"the memory held {filled}, but the answer {why}", measured=_measured(deep))
    if not all(deep.recalled):
        return _lost(plan, short, deep)
    return Check(NAME, "passed", f"it recalled an early and a late fact in {filled}", measured=_measured(deep))


def _quizzes(plan: Plan, ask: Ask) -> Iterator[tuple[Quiz, Recall]]:
    """Yields each route that is right at a short length, or else one that answers at all.

    Raw text comes first, because it needs no reasoning.
    """
    health = plan.engine.trial(plan, 0, Path()).health
    told = ask(health["path"], None)[1]
    names = {key: told[key] for key in health.get("repeated", ()) if isinstance(told, dict) and told.get(key)}
    to_reason = min(1024, plan.footprint.context // 4) if plan.intent.request.deep else 48
    answered = []
    error = None
    for path, body in sorted(text_requests(plan).items(), key=lambda item: "messages" in item[1]):
        quiz = Quiz(ask, path, body | names, to_reason)
        try:
            short = quiz.take(SHORT_SENTENCES)
        except Refused as refusal:
            if refusal.status == 0 or refusal.status >= 500:
                error = refusal
            continue
        if short.tokens:
            answered.append((quiz, short))
            if all(short.recalled) or not plan.settings["validation.check_answer"]:
                yield quiz, short
    if error and not answered:
        raise error
    if not any(all(short.recalled) for _, short in answered):
        yield from answered[:1]


def _fill(plan: Plan, quiz: Quiz, short: Recall, most_tokens: int, progress: Progress) -> Recall:
    """Takes the quiz at this depth, or at the deepest that still fits the answer."""
    quiz.answer_tokens = min(4 * short.answer_tokens + 32, plan.footprint.context // 4)
    full = min(most_tokens, int(FULL_SHARE * plan.footprint.context) - quiz.answer_tokens)
    is_deep = plan.intent.request.deep
    # A shallower prompt first tells the speed, and the tokens in a sentence.
    depths = [max(full // 16, min(3 * short.tokens, full // 2)), full] if is_deep else [full]
    last = short
    for depth in depths:
        tokens_per_sentence = _tokens_per_sentence(short, last)
        sentences = short.sentences + max(0, int((depth - short.tokens) / tokens_per_sentence))
        # Where KV is streamed, the early fact must have left VRAM.
        streamed_share = 1 - plan.footprint.resident / depth
        early_share = min(0.1, streamed_share / 2) if streamed_share > 0 else 0.1
        estimate = depth * last.seconds / last.tokens if is_deep else 0
        last = _with_progress(partial(quiz.take_what_fits, sentences, early_share), depth, estimate, progress)
    return last


def _tokens_per_sentence(short: Recall, last: Recall) -> float:
    """Returns what a sentence of filler adds: as measured between two prompts, or else by its share of one's text."""
    if last.tokens > 1.2 * short.tokens and last.sentences > short.sentences:
        return (last.tokens - short.tokens) / (last.sentences - short.sentences)
    filler_share = len(" ".join(filler(short.sentences))) / len(_text_with_facts(short.sentences, 0.1))
    return filler_share * short.tokens / short.sentences


def _with_progress(take: Callable[[], Recall], depth: int, estimate: float, progress: Progress) -> Recall:
    """Waits for a quiz. No engine's progress can be asked for in the same way, so the bar goes by the estimate."""
    if estimate < BUDGET_SECONDS:
        return take()
    label = f"Filling {depth} tokens"
    progress.say(f"{label} takes {estimate:.0f} s at the speed so far, and prefill slows with depth.")
    started = time.monotonic()
    taking = ThreadPoolExecutor(1).submit(take)
    while not wait([taking], timeout=0.5).done:
        progress.advance(label, 1 - 0.25 ** ((time.monotonic() - started) / estimate))
    progress.finish(label)
    return taking.result()


def _measured(recall: Recall) -> dict[str, Any]:
    return {"prompt_tokens": recall.tokens, "prefill_seconds": round(recall.seconds, 2)}


def _problem(plan: Plan, cause: str, detail: str, remedy: Remedy) -> Check:
    """Only `--deep` fails. A setup is still of use for shorter prompts."""
    is_deep = plan.intent.request.deep
    finding = Finding(cause, "error" if is_deep else "warning", sentence(detail), remedy)
    return Check(NAME, "failed" if is_deep else "degraded", detail, findings=[finding])


def _shorter(words: str, tokens: int) -> Hint:
    return hint(words, "setup", "--yes", "--context", short_tokens(2 ** int(math.log2(tokens * 0.75))))


def _refused(plan: Plan, refusal: Refused) -> Check:
    if refusal.status == 400:
        detail = f"given a prompt that fits the plan, {refusal}; the likely cause is a setting that limits a request"
        return _problem(plan, "long_prompt_refused", detail, hint("To see the flags", "plan", "--verbose"))
    detail = f"{refusal}; the likely cause is a context that the memory does not hold, or else the build"
    return _problem(plan, "long_prompt_failed", detail, _shorter("For a shorter one", plan.footprint.context))


def _lost(plan: Plan, short: Recall, deep: Recall) -> Check:
    """Names the likeliest cause of a lost fact, and asks for a repair if that is the KV type that we chose."""
    rope = [str(flag) for flag in plan.flags if flag.name.startswith(("--rope", "--yarn"))]
    kv_flags = [flag for flag in plan.flags if _is_quantised_kv(plan, flag)]
    tried = plan.intent.measured.needs_full_kv
    recalls_late = deep.recalled[1]
    # If full precision did not help, the context gets its memory back.
    repair = {"needs_full_kv": False} if tried else {}
    if deep.tokens / deep.sentences < _tokens_per_sentence(short, short) / 4:
        cause = "template"
        why = "the chat template or the server, which cut the prompt short"
        remedy = Hint("Take out any flag of yours that limits a prompt, or set model.chat_template.")
    elif rope:
        cause = "setting"
        why = f"the setting {' '.join(rope)}"
        remedy = Hint("Take it out, or plan a context that the model was trained for.")
    elif recalls_late and 0 < plan.footprint.resident < deep.tokens:
        cause = "setting"
        why = f"KV streaming, which begins at {plan.footprint.resident} tokens"
        remedy = hint("To do without it", "setup", "--yes", "--set", "memory.kv_streaming=off")
    elif kv_flags and tried is None:
        cause = "setting"
        why = f"the quantised KV cache ({kv_flags[0]})"
        remedy = hint("For full precision", "setup", "--yes", "--set", "memory.kv_type=f16")
        is_users = plan.settings.asked("memory.kv_type") or any(flag.name in plan.intent.fixed for flag in kv_flags)
        repair = {} if is_users else {"needs_full_kv": True}
    elif recalls_late:
        cause = "model"
        why = "the model, which may not reach that far"
        remedy = _shorter("Use another model, or a shorter context", deep.tokens)
    else:
        cause = "build"
        why = f"the build, {plan.build}, or else the model's file"
        remedy = hint("Roll back if an update brought it. To try a newer build", "setup", "--update")
    lost = " and the ".join(name for name, found in zip(("early", "late"), deep.recalled, strict=True) if not found)
    detail = f"it lost the {lost} fact in {deep.tokens} tokens, and not in {short.tokens}; the likely cause is {why}"
    result = _problem(plan, "lost_at_depth", detail, remedy)
    return replace(result, measured=_measured(deep) | {"likely_cause": cause}, repair=repair)


def is_beyond_the_model(result: Check, before: dict[str, Any]) -> bool:
    """Whether a result is worse than the figures of an earlier one only because this run's time took it deeper."""
    is_models_limit = result.measured.get("likely_cause") == "model"
    return is_models_limit and result.measured["prompt_tokens"] > 1.1 * before["prompt_tokens"]


def _is_quantised_kv(plan: Plan, flag: Flag) -> bool:
    owner = plan.template.owners.get(flag.name)
    is_kv_type = owner is not None and "memory.kv_type" in owner.value
    return is_kv_type and plan.flags.get(flag.name) not in ("f32", "f16", "fp16", "bf16")
