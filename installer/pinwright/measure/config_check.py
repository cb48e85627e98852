"""The `config` check: the flags by the template's tables, then by the binary itself."""

import time

from pinwright.diagnosis.causes import Case
from pinwright.diagnosis.scan import Evidence
from pinwright.engines.interface import Plan
from pinwright.errors import Finding
from pinwright.measure.checks import Check
from pinwright.serving.launch import launch_of
from pinwright.units import size


def check(plan: Plan, ask_binary: bool) -> Check:
    started = time.monotonic()
    findings = plan.gates(plan.config).problems(plan.config)
    if ask_binary and plan.build.ready:
        refusal = plan.engine.refusal(launch_of(plan.engine, plan.config))
        if refusal and not any(f.severity == "error" for f in findings):
            findings.append(_refused(plan, *refusal))
    errors = [finding for finding in findings + plan.findings if finding.severity == "error"]
    if errors:
        return Check(
            "config",
            "failed",
            " ".join(f.message.splitlines()[0] for f in errors),
            time.monotonic() - started,
            findings,
        )
    footprint, version = plan.footprint, plan.build.version
    judged = (
        f"suit {plan.build.engine} {version}"
        if version
        else "are well formed; whether any is too new was skipped, since the version is unknown (set engine.version)"
    )
    sized = (
        f"sizing skipped: {footprint.unsized}"
        if footprint.unsized
        else f"{size(footprint.ram)} of RAM" + (f" and {size(footprint.vram)} of VRAM" if footprint.vram else "")
    )
    detail = f"the flags {judged}; {sized}"
    return Check("config", "predicted" if plan.machine.file else "passed", detail, time.monotonic() - started, findings)


def _refused(plan: Plan, flag: str, reason: str) -> Finding:
    """A card that we named ourselves is refused when the engine cannot see it, which no change of flags mends."""
    message = f"The engine refuses {flag}: {reason}"
    if "invalid device" not in reason or flag in plan.intent.fixed:
        return Finding("bad_flag", "error", message, "Correct it or take it out.")
    remedy = Case(plan.machine, Evidence({"no_device": reason}, plan.build.engine)).finding("no_usable_gpu", "").remedy
    return Finding("no_usable_gpu", "error", f"The engine does not see the planned GPU. {message}", remedy)
