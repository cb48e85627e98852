"""The likely causes behind a log."""

from collections.abc import Iterable
from itertools import chain, islice

from pinwright.errors import Finding, hint
from pinwright.explain.causes import GUESS, Case
from pinwright.explain.scan import scan
from pinwright.machine.facts import Machine

MOST_HARMLESS_LINES = 50


def explain(machine: Machine, blocks: Iterable[str], engine: str | None, free_port: int | None = None) -> list[Finding]:
    """The causes that a log shows, with the likeliest first. There is always at least one."""
    texts = iter(blocks)
    start = list(islice(texts, 2))
    evidence = scan(chain(start, texts))
    recognised = evidence.engine
    evidence.engine = engine or recognised
    findings = Case(machine, evidence, free_port).causes()
    if not _is_all_harmless("".join(start)):
        findings = [finding for finding in findings if finding.cause != "harmless"]
    last = list(dict.fromkeys(evidence.lines[signal] for signal in ("fatal", "ended") if signal in evidence.lines))
    if last and not any(_answers(finding, last[0]) for finding in findings):
        message = "The cause is unknown: no rule fits. The run ended with:" + "".join(f"\n  {line}" for line in last)
        words = "Search the engine's issues for that line. If it began with an update, a rollback undoes that."
        return [Finding("unknown", "error", message, hint(f"{words} Or try", "setup", "--update")), *findings]
    if findings:
        return findings
    known = f"This is a log of {recognised}, and it shows no failure that Pinwright knows."
    message = known if recognised else "The cause is unknown: Pinwright recognises nothing in this text."
    remedy = "If something did fail, give it the whole log, with the kernel's lines from dmesg."
    return [Finding("unknown", "info", message, remedy)]


def _answers(finding: Finding, last_error: str) -> bool:
    """Whether a finding explains the error. A guess or a warning must be about that line, or about a missing GPU."""
    is_sure = finding.severity == "error" and not finding.message.startswith(GUESS)
    return is_sure or finding.cause == "no_usable_gpu" or last_error in finding.message


def causes_of_end(machine: Machine, engine: str, log: str, how_it_ended: str) -> list[Finding]:
    """The known errors that may have ended an engine."""
    found = explain(machine, [log, how_it_ended], engine)
    return [finding for finding in found if finding.severity == "error" and finding.cause != "unknown"]


def _is_all_harmless(text: str) -> bool:
    lines = [line for line in text.splitlines() if line.strip()]
    return len(lines) <= MOST_HARMLESS_LINES and all(
        {"harmless", "large_pages"} & set(scan([line]).lines) for line in lines
    )
