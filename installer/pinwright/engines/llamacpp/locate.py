"""Which llama-server a profile gets: its backend, its version and its place."""

from dataclasses import replace
from pathlib import Path

from pinwright import versions
from pinwright.builds.build import LOCAL, Build
from pinwright.engines.fetching import program_at_path
from pinwright.engines.interface import Intent
from pinwright.engines.llamacpp import ambient, binary, routed, selection
from pinwright.engines.llamacpp.backends import best_backend
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.request.settings import Reasons

FOLDERS = ("", "bin", "build/bin", "build/bin/Release", "Library/bin")
TABLE_CHECKED_UNTIL = "11669"


def _backend(intent: Intent, built: set[str] | None = None) -> tuple[str, Reasons]:
    kept = intent.previous.backend if not {"engine.path", "engine.backend"} & intent.changed else None
    best = (kept, "this profile's backend; it changes only on request") if kept else best_backend(intent.machine, built)
    return intent.settings["engine.backend"] or best[0], {"engine.backend": best}


def find_build(intent: Intent) -> Build:
    if shared := routed.build_of_members(intent):
        return shared
    if intent.settings["engine.path"]:
        build = _given(intent)
    else:
        backend, reasons = _backend(intent)
        build = selection.managed_build(intent, backend)
        build = replace(build, reasons={**reasons, **build.reasons})
    if build.ready and intent.may_run:
        checked = (
            build.managed and build.version in TEMPLATE.releases[: TEMPLATE.releases.index(TABLE_CHECKED_UNTIL) + 1]
        )
        devices = binary.devices(build.exe, build.backend) if build.backend not in ("cpu", "cuda") else []
        listed = [] if checked else binary.listed_flags(build.exe)
        build = replace(build, listed=listed, details={**build.details, "devices": devices})
    return build if intent.machine.file else ambient.with_settings(build)


def _given(intent: Intent) -> Build:
    exe, present = program_at_path(intent, "llama-server", FOLDERS)
    version, why = versions.exact(intent.settings["engine.version"]), "as engine.version says"
    if present and not (intent.machine.file and version):
        if found := binary.recorded_version(Path(exe)):
            version, why = found, "from its package record"
        elif not intent.may_run:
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
