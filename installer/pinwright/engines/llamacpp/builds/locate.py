"""Which llama-server a profile gets: its backend, its version and its place."""

import os
from dataclasses import replace
from pathlib import Path

from pinwright.config import presets
from pinwright.config.flags import Flags
from pinwright.engines.build import LOCAL, Build
from pinwright.engines.installs import program_at_path
from pinwright.engines.interface import Intent
from pinwright.engines.invocation import settings_files
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.builds import managed
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.engines.llamacpp.memory.gpus import best_backend
from pinwright.errors import BadInput, Failed, Finding, hint
from pinwright.request.settings import Reasons
from pinwright.system import files, redact, versions

FOLDERS = ("", "bin", "build/bin", "build/bin/Release", "Library/bin")
TABLE_CHECKED_UNTIL = "11669"


def _backend(intent: Intent, built: set[str] | None = None) -> tuple[str, Reasons]:
    if decided := intent.settings["engine.backend"]:
        return decided, {}
    kept = intent.previous.backend if not {"engine.path", "engine.backend"} & intent.changed else None
    best = (kept, "this profile's backend; it changes only on request") if kept else best_backend(intent.machine, built)
    return best[0], {"engine.backend": best}


def find_build(intent: Intent) -> Build:
    if shared := build_of_members(intent):
        return shared
    if intent.settings["engine.path"]:
        build = _given(intent)
    else:
        backend, reasons = _backend(intent)
        build = managed.managed_build(intent, backend)
        build = replace(build, reasons={**reasons, **build.reasons})
    if build.ready and intent.mode.runs_programs:
        checked = (
            build.managed and build.version in TEMPLATE.releases[: TEMPLATE.releases.index(TABLE_CHECKED_UNTIL) + 1]
        )
        devices = binary.devices(build.exe, build.backend) if build.backend not in ("cpu", "cuda") else []
        listed = [] if checked else binary.listed_flags(build.exe)
        build = replace(build, listed=listed, devices=devices)
    return _with_config_ini(build) if intent.mode.is_local else build


def _given(intent: Intent) -> Build:
    exe, present = program_at_path(intent, "llama-server", FOLDERS)
    version, why = versions.exact(intent.settings["engine.version"]), "as engine.version says"
    if present and (intent.mode.is_local or not version):
        if found := binary.recorded_version(Path(exe)):
            version, why = found, "from its package record"
        elif not intent.mode.runs_programs:
            why = why if version else "the binary was not run to ask"
        elif found := binary.printed_version(binary.said(exe, "--version")[1]):
            version, why = found, "from its --version"
        elif not version:
            version = binary.behaves_like(binary.listed_flags(exe))
            why = "its flags are those of this build; its --version cannot be trusted" if version else "it does not say"
    elif not version:
        version, why = intent.previous.version, "the binary is not here to ask"
    backend, reasons = _backend(intent, binary.gpu_backends(Path(exe)) if present else None)
    return Build(
        engine=TEMPLATE.name,
        version=version,
        backend=backend,
        source=LOCAL,
        why=why,
        root=exe.parent,
        exe=str(exe),
        ready=present,
        reasons=reasons,
    )


ADDRESS = {"--host": "server.host", "--port": "server.port"}


def _with_config_ini(build: Build) -> Build:
    """Newer builds read config.ini by themselves, so the plan must allow for what it sets."""
    words, findings = list[str](), list(build.findings)
    for path in filter(os.path.isfile, settings_files(TEMPLATE, build.version)):
        try:
            own = presets.read(files.read_text(path), path, TEMPLATE).get(presets.SHARED, [])
        except BadInput as error:
            findings.append(Finding("config_ini", "warning", f"llama.cpp reads this file by itself: {error}"))
            continue
        redact.remember_named(own)
        if own:
            message = (
                f"llama.cpp also reads {path}, which sets {' '.join(own)} wherever this profile says nothing else."
            )
            displaces = "--hf-repo" in Flags.parse(own, TEMPLATE)
            remedy = (
                "Take hf-repo out of it: the engine would load that model and not this profile's." if displaces else ""
            )
            findings.append(Finding("config_ini", "error" if displaces else "warning", message, remedy))
        words += own
    flags = Flags.parse(words, TEMPLATE)
    implied = {key: flags.get(flag) for flag, key in ADDRESS.items() if flags.get(flag)}
    return replace(build, findings=findings, implied=implied, implied_flags=words)


def build_of_members(intent: Intent) -> Build | None:
    """One binary serves them all: the newest of theirs, unless the router's own request names one."""
    if (
        not intent.members
        or intent.mode.keeps_config
        or intent.settings.asked_any(["engine.path", "engine.version", "engine.source"])
    ):
        return None
    builds = [member.build for member in intent.members.values()]
    newest = max(builds, key=lambda build: (build.backend != "cpu", TEMPLATE.order(build.version or "0")))
    if intent.mode.is_local and not newest.ready:
        raise Failed("not_installed", f"{newest}, the build of a member, is missing.", hint("", "setup", "--update"))
    return replace(newest, why="the newest among its members", reasons={}, findings=())
