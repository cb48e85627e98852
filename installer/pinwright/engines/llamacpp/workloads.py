"""What a benchmark asks: prose on several subjects for a chat profile, and an agent's conversation for coding."""

from itertools import count, cycle, islice
from typing import Any

from pinwright.engines.datatypes import Footprint, Workload

SUBJECTS = ("How to bake bread, step by step:", "Why the sky is blue:", "A short story about a lighthouse keeper:")
NOUNS = ("order", "invoice", "user", "ticket", "parcel", "account", "report", "message", "device", "booking", "offer")
VERBS = ("load", "check", "count", "merge", "export", "archive", "refresh")
TOKENS_A_SENTENCE = 20
TOKENS_A_FUNCTION = 70
LONGEST_PROMPT = 8192
SHORTEST_PROMPT = 96
LONGEST_ANSWER = 96
SHORTEST_ANSWER = 12


def _prose(tokens: int) -> str:
    """Writes sentences that all differ, because repeated text would flatter n-gram drafts and a cache of experts."""
    words = islice(zip(count(1), cycle(VERBS), cycle(NOUNS)), tokens // TOKENS_A_SENTENCE)
    return " ".join(
        f"On day {day} we had to {verb} the {noun}, which took {day * 7 % 60} minutes." for day, verb, noun in words
    )


def _code(tokens: int) -> str:
    words = islice(zip(count(1), cycle(VERBS), cycle(NOUNS)), max(2, tokens // TOKENS_A_FUNCTION))
    return "".join(
        f"def {verb}_{noun}s(store, limit={number * 13 % 97}):\n"
        f"    rows = [row for row in store.{noun}s if row.age > {number}]\n"
        f"    store.log('{verb}', len(rows))\n"
        f"    return sorted(rows, key=lambda row: row.{verb}ed_at)[:limit]\n\n"
        for number, verb, noun in words
    )


def _completion(prompts: list[str], tokens: int, **options: Any) -> list[dict[str, Any]]:
    """Returns a request for each prompt. The shorter ones are used if the first is refused."""
    body = {"n_predict": tokens, "ignore_eos": True, "temperature": 0} | options
    return [{"path": "/completion", "body": body | {"prompt": prompt}} for prompt in prompts]


def workload(footprint: Footprint, is_coding: bool, seconds: float) -> Workload:
    """Returns requests that should take about `seconds`: half for the prompts, and half for the answers."""
    prompt = int(
        min(LONGEST_PROMPT, footprint.context // 2, max(SHORTEST_PROMPT, (footprint.prompt_tps or 0) * seconds / 2))
    )
    answer = int(min(LONGEST_ANSWER, max(SHORTEST_ANSWER, (footprint.decode_tps or 0) * seconds / 8)))
    fresh = {"repeat_penalty": 1.3}  # so that it does not loop, which would also flatter a draft
    warm_up = _completion(["Hello"], 4)
    if not is_coding:
        texts = [_prose(prompt), "", ""]
        asked = [
            [f"{text[: len(text) // part]} {subject}" for part in (1, 8)]
            for text, subject in zip(texts, SUBJECTS, strict=True)
        ]
        return Workload([warm_up, *(_completion(each, answer, cache_prompt=False, **fresh) for each in asked)])
    files = [_code(prompt), _code(prompt // 8)]
    start = "".join(files[0].splitlines(keepends=True)[:2])
    requests = [
        warm_up,
        _completion([f"{file}# What this file does, in plain words:\n" for file in files], answer // 2, **fresh),
        _completion([SUBJECTS[0]], SHORTEST_ANSWER, **fresh),
        _completion([f"{file}# A class that parses dates:\n" for file in files], answer, **fresh),
        _completion(
            [f"{file}# The same file again, with the last limit doubled:\n{start}" for file in files], 2 * answer
        ),
    ]
    return Workload(requests, is_conversation=True)
