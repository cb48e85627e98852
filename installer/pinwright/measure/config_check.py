"""The `config` check: the flags by the template's tables, then by the binary itself."""

import time

from pinwright.config.flags import Flags
from pinwright.config.lint import lint
from pinwright.engines.base import Plan
from pinwright.errors import Finding
from pinwright.measure.checks import Check
from pinwright.units import size


def problems(plan: Plan) -> list[Finding]:
    engine, install = plan.engine, plan.install
    conditions = engine.conditions(plan.machine, plan.config)
    found = lint(
        Flags.parse(plan.config["args"], engine.template),
        install.version,
        set(filter(install.evidence.get, install.evidence)),
    )
    if engine.template.overlay_key:
        found += lint(plan.flags, install.version)
    for flag in plan.flags:
        if engine.gates_on(flag, conditions) and (why := engine.obstacle(flag, install, conditions)):
            found.append(
                Finding(
                    "unsupported_flag",
                    "error",
                    f"{flag}: {why}.",
                    "pinwright setup --update parks it until the engine can run it.",
                )
            )
    return list(dict.fromkeys(found))


def check(plan: Plan, ask_binary: bool) -> Check:
    started = time.monotonic()
    findings = problems(plan)
    if ask_binary and plan.install.ready:
        refusal = plan.engine.refusal(plan.config)
        if refusal and not any(f.severity == "error" for f in findings):
            findings.append(
                Finding(
                    "bad_flag", "error", f"The engine refuses {refusal[0]}: {refusal[1]}", "Correct it or take it out."
                )
            )
    errors = [finding for finding in findings + plan.findings if finding.severity == "error"]
    if errors:
        return Check(
            "config",
            "failed",
            " ".join(f.message.splitlines()[0] for f in errors),
            time.monotonic() - started,
            findings,
        )
    footprint, version = plan.footprint, plan.install.version
    judged = (
        f"suit {plan.engine.name} {version}"
        if version
        else "are well formed; whether any is too new was skipped, since the version is unknown (set engine.version)"
    )
    sized = (
        f"sizing skipped: {footprint.unsized}"
        if footprint.unsized
        else f"{size(footprint.ram)} of RAM" + f" and {size(footprint.vram)} of VRAM" * bool(footprint.vram)
    )
    detail = f"the flags {judged}; {sized}"
    return Check("config", "predicted" if plan.machine.file else "passed", detail, time.monotonic() - started, findings)
