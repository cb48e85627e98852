"""A validation as JUnit XML: one suite for each thing checked, and one case for each check."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from pinwright.pipeline.hints import one_line
from pinwright.pipeline.outcome import Outcome
from pinwright.ui.terminal import clean

NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def _text(value: str) -> str:
    return NOT_IN_XML.sub("?", clean(value))


def write(path: Path, outcomes: list[Outcome], strict: bool, required: tuple[str, ...]) -> None:
    root = Element("testsuites", name="pinwright")
    for outcome in outcomes:
        suite = SubElement(root, "testsuite", name=_text(outcome.name))
        said = _text(
            "\n".join(f"{f.severity}: {f.cause}: {f.message}\n{one_line(f.hint)}".strip() for f in outcome.findings)
        )
        unowned = outcome.error is not None and all(check.status != "failed" for check in outcome.checks)
        for check in outcome.checks:
            case = SubElement(
                suite, "testcase", name=check.name, classname=_text(outcome.name), time=f"{check.seconds:.3f}"
            )
            message, idle = _text(f"{check.status}: {check.detail}"), check.status in ("skipped", "predicted")
            if check.status == "failed" or (strict and check.status == "degraded"):
                SubElement(case, "failure", message=message).text = said
            elif idle and (check.name in required or (unowned and check is outcome.checks[-1])):
                SubElement(case, "error", message=message).text = said
            elif idle:
                SubElement(case, "skipped", message=message)
            else:
                SubElement(case, "system-out").text = message
        SubElement(suite, "system-out").text = said
    for element in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
