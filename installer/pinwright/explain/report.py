"""The likely causes behind a log."""

from collections.abc import Iterable
from itertools import chain, islice

from pinwright.errors import Finding, hint
from pinwright.explain.causes import Case
from pinwright.explain.scan import scan
from pinwright.machine.facts import Machine

MOST_HARMLESS_LINES = 50


def explain(machine: Machine, blocks: Iterable[str], engine: str | None) -> list[Finding]:
    read, texts = list[str](), iter(blocks)
    read += islice(texts, 2)
    evidence = scan(chain(read, texts))
    recognised, evidence.engine = evidence.engine, engine or evidence.engine
    findings = Case(machine, evidence).causes()
    if not _is_all_harmless("".join(read)):
        findings = [finding for finding in findings if finding.cause != "harmless"]
    last = [evidence.lines[signal] for signal in ("fatal", "ended") if signal in evidence.lines]
    # A warning about the same line, or about a GPU that is not found, is the answer too.
    answered = any(
        f.severity == "error" or f.cause == "no_usable_gpu" or (last and last[0] in f.message) for f in findings
    )
    if last and not answered:
        message = "The cause is unknown: no rule fits. The run ended with:" + "".join(
            f"\n  {line}" for line in dict.fromkeys(last)
        )
        return [
            Finding(
                "unknown",
                "error",
                message,
                hint("Search the engine's issues for that line, or try", "setup", "--update"),
            ),
            *findings,
        ]
    known = f"This is a log of {recognised}, and it shows no failure that Pinwright knows."
    message = known if recognised else "The cause is unknown: Pinwright recognises nothing in this text."
    return findings or [
        Finding(
            "unknown",
            "info",
            message,
            "If something did fail, give it the whole log, with the kernel's lines from dmesg.",
        )
    ]


def causes_of_end(machine: Machine, engine: str, log: str, how_it_ended: str) -> list[Finding]:
    found = explain(machine, [log, how_it_ended], engine)
    return [finding for finding in found if finding.severity == "error" and finding.cause != "unknown"]


def _is_all_harmless(text: str) -> bool:
    lines = [line for line in text.splitlines() if line.strip()]
    return len(lines) <= MOST_HARMLESS_LINES and all(
        {"harmless", "large_pages"} & set(scan([line]).lines) for line in lines
    )
