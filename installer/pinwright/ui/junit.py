"""A validation as JUnit XML: one suite for each thing checked, and one case for each check."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from pinwright.pipeline.hints import one_line
from pinwright.pipeline.outcome import Outcome
from pinwright.ui.terminal import clean

NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _xml_safe(value: str) -> str:
    return NOT_IN_XML.sub("?", clean(value))


def write(path: Path, outcomes: list[Outcome], strict: bool, required: tuple[str, ...]) -> None:
    """Writes the report. With `strict` a degraded check is a failure, and a `required` one must have run."""
    root = Element("testsuites", name="pinwright")
    for outcome in outcomes:
        _add_suite(root, outcome, strict, required)
    for element in (root, *root):
        for attribute, tag in COUNTED_TAGS.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_suite(root: Element, outcome: Outcome, strict: bool, required: tuple[str, ...]) -> None:
    name = _xml_safe(outcome.name)
    suite = SubElement(root, "testsuite", name=name)
    lines = [f"{f.severity}: {f.cause}: {f.message}\n{one_line(f.hint)}".strip() for f in outcome.findings]
    findings = _xml_safe("\n".join(lines))
    # An error that no check accounts for is reported on the last check.
    has_other_error = outcome.error and all(check.status != "failed" for check in outcome.checks)
    for check in outcome.checks:
        case = SubElement(suite, "testcase", name=check.name, classname=name, time=f"{check.seconds:.3f}")
        message = _xml_safe(f"{check.status}: {check.detail}")
        if check.status == "failed" or (strict and check.status == "degraded"):
            SubElement(case, "failure", message=message).text = findings
        elif check.status not in ("skipped", "predicted"):
            SubElement(case, "system-out").text = message
        elif check.name in required or (has_other_error and check is outcome.checks[-1]):
            SubElement(case, "error", message=message).text = findings
        else:
            SubElement(case, "skipped", message=message)
    SubElement(suite, "system-out").text = findings
