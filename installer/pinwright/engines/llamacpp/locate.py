"""Which llama-server a profile gets: its backend, its version and its place."""

from dataclasses import replace
from pathlib import Path

from pinwright import files, versions
from pinwright.builds import folders, programs
from pinwright.builds.build import LOCAL, Build
from pinwright.engines.choosing import pick_version
from pinwright.engines.fetching import program_at_path
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Intent, Plan
from pinwright.engines.llamacpp import binary, conda
from pinwright.engines.llamacpp.backends import best_backend
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.errors import Failed, Unmet
from pinwright.machine.facts import Machine
from pinwright.progress import Progress
from pinwright.request.settings import Reasons
from pinwright.units import MIB

FOLDERS = ("", "bin", "build/bin", "build/bin/Release", "Library/bin")
DOWNLOAD = {"cuda": 700 * MIB, "cpu": 200 * MIB}


def _backend(intent: Intent, built: set[str] | None = None) -> tuple[str, Reasons]:
    kept = intent.previous.backend if not {"engine.path", "engine.backend"} & intent.changed else None
    best = (kept, "this profile's backend; it changes only on request") if kept else best_backend(intent.machine, built)
    return intent.settings["engine.backend"] or best[0], {"engine.backend": best}


def find_build(intent: Intent) -> Build:
    build = _given(intent) if intent.settings["engine.path"] else _managed(intent)
    if build.ready and intent.may_run and build.version not in TEMPLATE.releases:
        # The table dates a flag only to within the builds that it knows, so on any other the help decides.
        listed = binary.listed_flags(Path(build.exe), programs.environment(TEMPLATE.scrub_env, {}))
        single = (
            name
            for name in listed
            if len(TEMPLATE.forms.get(name, ())) == 1 and not TEMPLATE.forms[name][0].value_since
        )
        build = replace(build, evidence={TEMPLATE.forms[name][0].spellings[0]: True for name in single})
    return build


def _given(intent: Intent) -> Build:
    exe, present = program_at_path(intent, "llama-server", FOLDERS)
    version, why = versions.exact(intent.settings["engine.version"]), "as engine.version says"
    if present and not (intent.machine.file and version):
        env = programs.environment(TEMPLATE.scrub_env, {})
        if found := binary.recorded_version(Path(exe)):
            version, why = found, "from its package record"
        elif not intent.may_run:
            why = why if version else "the binary was not run to ask"
        elif found := binary.printed_version(programs.ask([str(exe), "--version"], env)[1]):
            version, why = found, "from its --version"
        elif not version:
            version = binary.behaves_like(binary.listed_flags(Path(exe), env))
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


def _managed(intent: Intent) -> Build:
    machine, previous, (backend, reasons) = intent.machine, intent.previous, _backend(intent)
    package = "cuda" if backend == "cuda" else "cpu"  # the Vulkan and Metal backends come with the plain package
    current = previous.version if previous.install and previous.backend == backend else None
    for release in versions.NUMBER.findall(intent.settings["engine.version"] or ""):
        if "." in release and versions.parts(release) not in map(versions.parts, TEMPLATE.tags):
            remedy = f"Name its build number, or one of the releases {', '.join(TEMPLATE.tags)}."
            raise Unmet("no_such_version", f"Pinwright does not know which build llama.cpp {release} is.", remedy)

    def available() -> list[str]:
        held = folders.installed(TEMPLATE.name, f"-{package}")
        if not intent.may_look_up:
            return TEMPLATE.releases + held
        try:
            return list(channel_variants(machine, backend))
        except Failed:
            if held and not intent.request.update:
                return held
            raise

    version, why = pick_version(intent, current, available)
    if "." in version:
        version, why = str(TEMPLATE.order(version)[0]), f"the build that release {version} is"
    root = folders.managed_root(machine, TEMPLATE.name, f"{version}-{package}")
    exe = root / ("Library/bin" if machine.os == "windows" else "bin") / machine.program("llama-server")
    ready = folders.is_complete(root, exe)
    fetched = 0 if ready else DOWNLOAD[package]
    build = Build(
        engine=TEMPLATE.name,
        version=version,
        backend=backend,
        source="conda-forge",
        why=why,
        root=root,
        exe=str(exe),
        ready=ready,
        managed=True,
        download_bytes=fetched,
        disk_bytes=5 * fetched,
        reasons=reasons,
    )
    if backend == "vulkan":
        Gates(TEMPLATE, build).require("vulkan")
    return build


def channel_variants(machine: Machine, backend: str, version: str | None = None) -> dict[str, str]:
    variants = conda.suitable(machine, backend, conda.builds())
    if version and version not in variants:
        nearest = sorted(variants, key=lambda other: abs(TEMPLATE.order(other)[0] - TEMPLATE.order(version)[0]))[:5]
        remedy = f"The nearest are {', '.join(sorted(nearest, key=TEMPLATE.order))}." if nearest else "Set engine.path."
        raise Unmet(
            "no_such_version", f"conda-forge has no {backend} build {version} of llama.cpp for this machine.", remedy
        )
    return variants


def fetch(plan: Plan, progress: Progress) -> None:
    build, version = plan.build, str(plan.build.version)
    variant = channel_variants(plan.machine, build.backend, version)[version]
    files.require_disk(Path(build.root), build.disk_bytes, "llama.cpp")
    with folders.installing(Path(build.root), version):
        conda.install(conda.Package(version, variant), Path(build.root), progress)
