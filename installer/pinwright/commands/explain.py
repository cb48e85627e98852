"""`explain`: the likely causes behind a log."""

from collections.abc import Iterable

from pinwright.diagnosis.causes import Case
from pinwright.diagnosis.scan import scan
from pinwright.errors import Finding
from pinwright.machine.facts import Machine


def explain(machine: Machine, blocks: Iterable[str], engine: str | None) -> list[Finding]:
    evidence = scan(blocks)
    recognised, evidence.engine = evidence.engine, engine or evidence.engine
    if findings := Case(machine, evidence).causes():
        return findings
    known = (
        f"This is a log of {recognised}, and it shows no failure that Pinwright knows."
        if recognised
        else "The cause is unknown: Pinwright recognises nothing in this text."
    )
    return [
        Finding(
            "unknown",
            "info",
            known,
            "If something did fail, give it the whole log, with the kernel's lines from dmesg.",
        )
    ]
