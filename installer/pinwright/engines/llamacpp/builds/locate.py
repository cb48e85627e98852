"""Which llama-server a profile gets: its backend, its version and its place."""

import os
from dataclasses import replace
from pathlib import Path, PurePath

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
    """Chooses the backend, with a reason unless the settings name it. `built` are those that a given binary has."""
    if decided := intent.settings["engine.backend"]:
        return decided, {}
    backend = intent.previous.backend
    why = "this profile's backend; it changes only on request"
    if not backend or intent.changed & {"engine.path", "engine.backend"}:
        backend, why = best_backend(intent.machine, built)
    return backend, {"engine.backend": (backend, why)}


def find_build(intent: Intent) -> Build:
    """Returns the build for a request: a router's shared one, the one at engine.path, or a managed one."""
    if shared := build_of_members(intent):
        return shared
    if intent.settings["engine.path"]:
        build = _build_at_path(intent)
    else:
        backend, reasons = _backend(intent)
        build = managed.managed_build(intent, backend)
        build = replace(build, reasons={**reasons, **build.reasons})
    if build.ready and intent.mode.runs_programs:
        checked_releases = TEMPLATE.releases[: TEMPLATE.releases.index(TABLE_CHECKED_UNTIL) + 1]
        flags_are_known = build.managed and build.version in checked_releases
        devices = binary.devices(build.exe, build.backend) if build.backend not in ("cpu", "cuda") else []
        listed = [] if flags_are_known else binary.listed_flags(build.exe)
        build = replace(build, listed=listed, devices=devices)
    return _with_config_ini(build) if intent.mode.is_local else build


def _version_of(intent: Intent, exe: PurePath, present: bool) -> tuple[str | None, str]:
    """Returns the version of the user's own binary, and how that is known."""
    stated = versions.exact(intent.settings["engine.version"])
    if present and (intent.mode.is_local or not stated):
        if found := binary.recorded_version(Path(exe)):
            return found, "from its package record"
        found = binary.printed_version(binary.said(exe, "--version")[1]) if intent.mode.runs_programs else None
        if found:
            return found, "from its --version"
    if stated:
        return stated, "as engine.version says"
    if not present:
        return intent.previous.version, "the binary is not here to ask"
    if not intent.mode.runs_programs:
        return None, "the binary was not run to ask"
    if found := binary.behaves_like(binary.listed_flags(exe)):
        return found, "its flags are those of this build; its --version cannot be trusted"
    return None, "it does not say"


def _build_at_path(intent: Intent) -> Build:
    exe, present = program_at_path(intent, "llama-server", FOLDERS)
    version, why = _version_of(intent, exe, present)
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
    """Adds what config.ini sets to the build. Newer builds read that file by themselves."""
    words: list[str] = []
    findings = list(build.findings)
    for path in filter(os.path.isfile, settings_files(TEMPLATE, build.version)):
        try:
            own = presets.read(files.read_text(path), path, TEMPLATE).get(presets.SHARED, [])
        except BadInput as error:
            findings.append(Finding("config_ini", "warning", f"llama.cpp reads this file by itself: {error}"))
            continue
        redact.remember_named(own)
        message = f"llama.cpp also reads {path}, which sets {' '.join(own)} wherever this profile says nothing else."
        if "--hf-repo" in Flags.parse(own, TEMPLATE):
            remedy = "Take hf-repo out of it: the engine would load that model and not this profile's."
            findings.append(Finding("config_ini", "error", message, remedy))
        elif own:
            findings.append(Finding("config_ini", "warning", message))
        words += own
    flags = Flags.parse(words, TEMPLATE)
    implied = {key: flags.get(flag) for flag, key in ADDRESS.items() if flags.get(flag)}
    return replace(build, findings=findings, implied=implied, implied_flags=words)


def build_of_members(intent: Intent) -> Build | None:
    """Returns the one build that serves all of a router's members, which is the newest of theirs.

    Returns None if the profile is no router, or if its own request names a build.
    """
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
