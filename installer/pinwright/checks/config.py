"""The `config` check: the flags by the template's tables, then by the binary itself."""

import os
import time
from pathlib import Path

from pinwright.checks.check import Check, Status
from pinwright.config.flags import Flags, flags_of
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Footprint, Refusal
from pinwright.engines.interface import Plan
from pinwright.errors import Finding, errors_in
from pinwright.explain.causes import Case
from pinwright.explain.scan import Evidence
from pinwright.serving.endpoint import launch_of
from pinwright.store import builds, models, owned
from pinwright.system.progress import Progress
from pinwright.system.units import size


def check_config(plan: Plan, ask_binary: bool) -> Check:
    """Checks the flags against the template's tables and, with `ask_binary`, against the engine itself."""
    started = time.monotonic()
    findings = plan.gates.problems(plan.config)
    if ask_binary and (plan.build.ready or plan.mode.installs):
        refusal = plan.engine.preflight(plan.build, launch_of(plan.engine, plan.config))
        if refusal and not errors_in(findings):
            findings.append(_refused(plan, refusal))
    if errors := errors_in(findings + plan.findings):
        detail = " ".join(error.message.splitlines()[0] for error in errors)
        return Check("config", "failed", detail, time.monotonic() - started, findings)
    if plan.mode.is_local:
        findings += _files_of_the_user(plan)
    detail = f"the flags {_flags_summary(plan.build)}; {_memory_summary(plan.footprint)}"
    status: Status = "passed" if plan.mode.is_local else "predicted"
    return Check("config", status, detail, time.monotonic() - started, findings)


def _files_of_the_user(plan: Plan) -> list[Finding]:
    """Names the downloads that the user has changed, and what a download or a repair has set aside."""
    findings = []
    copies = builds.kept_copies(Path(plan.build.root)) if plan.build.managed else []
    if download := plan.model.download:
        for path in models.changed(download, Progress()):
            message = f"{path} has been changed since it was downloaded. It is used as it is, and is never deleted."
            remedy = "If you did not change it, it is damaged: move it away, and setup downloads it again."
            findings.append(Finding("model_changed", "warning", message, remedy))
        for file in download.files:
            copies += owned.set_aside_from(models.folder_of(download) / file.name)
    for path in copies:
        message = f"What was in the way of a download, and was changed, damaged or not Pinwright's, is kept as {path}."
        findings.append(Finding("file_kept", "info", message, "Delete it if you wish."))
    return findings


def _flags_summary(build: Build) -> str:
    if build.version:
        return f"suit {build}"
    return "are well formed; whether any is too new was skipped, since the version is unknown (set engine.version)"


def _memory_summary(footprint: Footprint) -> str:
    if footprint.unsized:
        return f"sizing skipped: {footprint.unsized}"
    return f"{size(footprint.ram)} of RAM" + (f" and {size(footprint.vram)} of VRAM" if footprint.vram else "")


def _refused(plan: Plan, refusal: Refusal) -> Finding:
    """Explains a flag that the engine refuses.

    If it refuses a GPU that we named ourselves, it cannot see that GPU, and no other flag would help.
    """
    message = f"The engine refuses {refusal.flag}: {refusal.reason}"
    if "invalid device" not in refusal.reason or refusal.flag in plan.intent.fixed:
        return Finding("bad_flag", "error", message, "Correct it or take it out.")
    case = Case(plan.machine, Evidence({"no_device": refusal.reason}, plan.build.engine))
    remedy = case.finding("no_usable_gpu", "").remedy
    return Finding("no_usable_gpu", "error", f"The engine does not see the planned GPU. {message}", remedy)


def newly_refused(plan: Plan) -> dict[str, str]:
    """Returns a hand-added flag that the old binary accepted and the new one refuses, with the binary's reason."""
    engine = plan.engine
    old = plan.intent.on_disk
    previous = plan.intent.previous
    if not old or previous.version == plan.build.version or not plan.build.ready:
        return {}
    refusal = engine.preflight(plan.build, launch_of(engine, plan.config))
    if not refusal:
        return {}
    name = Flags.parse([refusal.flag], plan.template).items[0].name
    was_there = os.path.exists(old["exe"]) and name in flags_of(old, plan.template)
    was_accepted = was_there and not engine.preflight(plan.build, launch_of(engine, old))
    was_parked = any(refusal.flag in entry.words for entry in previous.parked)
    if (was_accepted or was_parked) and name not in plan.intent.measured.refused_flags:
        return {name: refusal.reason}
    return {}
