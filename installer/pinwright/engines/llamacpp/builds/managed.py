"""Picks the first source that has a suitable build for the machine, and installs that build."""

import os
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pinwright.engines.build import Build, Unusable
from pinwright.engines.interface import Facts, Intent
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.builds import compiling, conda_forge, debian, upstream
from pinwright.engines.llamacpp.builds.source import Found, Supplier, runs_toolkit
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.errors import BadInput, Failed, Finding, Hint, Unmet, hint
from pinwright.store import builds, listed
from pinwright.system import disk, programs, versions
from pinwright.system.disk import stamp
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest
from pinwright.system.units import MIB

SUPPLIERS = {each.name: each for each in (upstream.SUPPLIER, debian.SUPPLIER, conda_forge.SUPPLIER, compiling.SUPPLIER)}
READY_MADE = ["upstream", "debian", "conda-forge"]
WATCHED = ("*", "bin/llama-*", "lib/*.so*", "lib/*.dylib", "bin/*.so", "Library/bin/*")
COMPILE = ("setup", "--update", "--set", "engine.source=compile")


def label_of(version: str, backend: str, source: str, cuda: str | None) -> str:
    """Returns the name of a build's folder."""
    if source == "conda-forge":
        return f"{version}-{'cuda' if backend == 'cuda' else 'cpu'}"
    is_for_cuda_12 = (source, backend, cuda) == ("upstream", "cuda", "12")
    return f"{version}-{backend}-{source}{upstream.CUDA_12 if is_for_cuda_12 else ''}"


def _label(version: str, backend: str, source: str, intent: Intent) -> str:
    """Returns the folder's name for this request. A build from the user's own source gets a digest of that."""
    given = intent.settings["engine.source_archive"] if source == "compile" else None
    label = label_of(version, backend, source, upstream.cuda_generation(intent))
    return f"{label}-{digest([given, stamp(Path(given))])[:8]}" if given else label


def _build(intent: Intent, backend: str, source: str, found: Found, why: str, label: str | None = None) -> Build:
    """Describes a source's build as it is, or will be, installed on this machine."""
    machine = intent.machine
    supplier = SUPPLIERS[source]
    root = builds.managed_root(machine, TEMPLATE.name, label or _label(found.version, backend, source, intent))
    inside = ""
    if source == "conda-forge":
        inside = "Library/bin" if machine.os == "windows" else "bin"
    exe = root / inside / machine.program("llama-server")
    ready = builds.is_complete(root, exe)
    usual_bytes = supplier.megabytes.get(backend, supplier.megabytes["cpu"]) * MIB
    download_bytes = 0 if ready else found.download_bytes or usual_bytes
    return Build(
        engine=TEMPLATE.name,
        version=found.version,
        backend=backend,
        source=source,
        why=why,
        root=root,
        exe=str(exe),
        ready=ready,
        managed=True,
        download_bytes=download_bytes,
        disk_bytes=int(supplier.unpacks_to * download_bytes),
        findings=() if ready else found.findings,
    )


def _current(intent: Intent, backend: str) -> Build | None:
    """Returns the profile's own build, if the request still allows it."""
    previous = intent.previous
    wanted = intent.settings["engine.version"]
    source = previous.source or "conda-forge"
    if not (previous.install and previous.version) or previous.backend != backend:
        return None
    asks_for_other_source = intent.settings["engine.source"] not in (None, source)
    if asks_for_other_source or intent.changed & {"engine.source_archive", "engine.cuda"}:
        return None
    if "engine.version" in intent.changed and not (_is_listed(wanted) and TEMPLATE.satisfies(previous.version, wanted)):
        return None
    why = "this profile's version; only --update moves it"
    return _build(intent, backend, source, Found(previous.version), why, label=PureWindowsPath(previous.install).name)


def _is_listed(wanted: str | None) -> bool:
    """Whether we know the build number of every release that a version or range names."""
    releases = [number for number in versions.NUMBER.findall(wanted or "") if "." in number]
    return {versions.parts(release) for release in releases} <= set(map(versions.parts, TEMPLATE.tags))


def managed_build(intent: Intent, backend: str) -> Build:
    """Chooses the build to use: the profile's own, or else the best from the first source that has one."""
    current = _current(intent, backend)
    wanted = intent.settings["engine.version"]
    exact = versions.exact(wanted)
    if current and not intent.request.update:
        if why := intent.measured.skipped_sources.get(current.source):
            newest = hint("Take the newest in its place", "setup", "--update")
            raise Failed("install_failed", f"{current} cannot be installed again from {current.source}: {why}.", newest)
        return current
    if not _is_listed(wanted) and not (exact and intent.mode.looks_up_versions):
        remedy = f"Name its build number, or one of the releases {', '.join(TEMPLATE.tags)}."
        raise Unmet("no_such_version", f"Pinwright does not know which build llama.cpp {wanted} is.", remedy)

    asked = intent.settings["engine.source"]
    sources = [asked] if asked else READY_MADE
    if current and current.source in sources:  # a later source is a worse one, however new its build
        sources = sources[: sources.index(current.source) + 1]
    # An installed build spares the network, unless something newer is to be looked for.
    installed = None if intent.request.update else _installed(intent, backend, sources)
    if installed and (exact or not intent.mode.installs):
        return installed

    kept = replace(current, why="nothing newer is available") if current and current.ready else None
    skipped: dict[str, Failed] = {}
    for source in sources:
        try:
            build = _best_of(intent, backend, SUPPLIERS[source])
        except BadInput:
            raise
        except Failed as error:
            skipped[source] = error
            continue
        if kept:
            is_same = kept.version == build.version and (exact or kept.source == source) and source != "compile"
            is_older = not TEMPLATE.reaches(str(build.version), kept.version)
            if is_same or is_older:
                build = kept
        return _explained(intent, build, skipped)
    if kept and any(error.cause != "no_network" for error in skipped.values()):
        return _explained(intent, kept, skipped)
    if installed:
        return _explained(intent, installed, skipped, is_reused=True)
    raise _no_build_error(backend, skipped)


def _installed(intent: Intent, backend: str, sources: list[str]) -> Build | None:
    """Returns the newest installed build that meets the request, from the first source that has one."""
    wanted = intent.settings["engine.version"]
    if not _is_listed(wanted):
        return None
    here = {label.partition("-")[0] for label in builds.installed(TEMPLATE.name)}
    for source in sources:
        for version in sorted(here - set(intent.skipped), key=TEMPLATE.order, reverse=True):
            if TEMPLATE.satisfies(version, wanted) and source not in intent.measured.skipped_sources:
                build = _build(intent, backend, source, Found(version), "already installed")
                if build.ready and not SUPPLIERS[source].obstacle(intent.machine, backend):
                    return build
    return None


def _best_of(intent: Intent, backend: str, supplier: Supplier) -> Build:
    """Returns the newest build of one source that meets the request. Raises Failed, with the reason, if it has none."""
    wanted = intent.settings["engine.version"]
    exact = versions.exact(wanted)
    obstacle = intent.measured.skipped_sources.get(supplier.name) or supplier.obstacle(intent.machine, backend)
    if obstacle:
        raise Unusable(obstacle)
    if backend == "cuda" and intent.settings["engine.cuda"] == "13" and not runs_toolkit(intent.machine, 13):
        raise Unusable("a CUDA 13 build needs driver 580 and compute capability 7.5")
    if exact and _is_listed(exact):
        wanted = exact = str(TEMPLATE.order(exact)[0])
    if intent.mode.looks_up_versions:
        offered = supplier.look_up(intent, backend, wanted)
        why = "the newest available"
    else:
        assumed = supplier.assumed(intent)
        if exact and (len(assumed) > 1 or intent.settings["engine.files"]):
            assumed = [exact]
        offered = [Found(version) for version in assumed]
        why = "the newest that Pinwright knows of"
    if _is_listed(wanted):
        fitting = [found for found in offered if TEMPLATE.satisfies(found.version, wanted)]
    else:  # only these two sources can look a release up by its name
        fitting = offered if supplier in (upstream.SUPPLIER, compiling.SUPPLIER) else []
    if not exact:
        fitting = [
            found
            for found in fitting
            if found.version not in intent.skipped and TEMPLATE.reaches(found.version, TEMPLATE.min_engine)
        ]
    if not fitting:
        message = f"it has no {backend} build {wanted or 'to move to'}"
        if offered and wanted:
            message += f". The nearest are {', '.join(_nearest(offered, exact or TEMPLATE.releases[-1]))}"
        raise Unmet("no_such_version", message)
    best = max(fitting, key=lambda found: TEMPLATE.order(found.version))
    return _build(intent, backend, supplier.name, best, "the version asked for" if exact else why)


def _nearest(offered: list[Found], version: str) -> list[str]:
    """Lists the five builds that are closest to a version, the oldest first."""
    number = TEMPLATE.order(version)[0]
    nearest = sorted(offered, key=lambda found: abs(TEMPLATE.order(found.version)[0] - number))[:5]
    return sorted((found.version for found in nearest), key=TEMPLATE.order)


def _explained(intent: Intent, build: Build, skipped: dict[str, Failed], is_reused: bool = False) -> Build:
    """Adds to a build why each earlier source was skipped, and warns if that made it an older or a slower one."""
    version = str(build.version)
    is_asked = intent.settings["engine.source"] or intent.settings["engine.version"]
    seeks_newer = intent.request.update and not versions.exact(intent.settings["engine.version"])
    findings = list(build.findings)
    for source, error in skipped.items():
        message = f"{source} was skipped: {str(error).rstrip('.')}."
        may_miss_update = seeks_newer and error.cause == "no_network"
        remedy = "Check the network, since it may have a newer build." if may_miss_update else ""
        replaces_upstream = source == "upstream" and build.source != source
        is_older = replaces_upstream and not TEMPLATE.reaches(version, TEMPLATE.releases[-1])
        if is_older:
            message = f"This is {build.source}'s older build {version}, because {message}"
        warns = is_older and not is_asked and not is_reused
        findings.append(Finding("source_passed_over", "warning" if warns else "info", message, remedy))
    is_on_x86_linux = (intent.machine.os, intent.machine.arch) == ("linux", "x86_64")
    lacks_avx = (
        build.source == "conda-forge" and is_on_x86_linux and TEMPLATE.reaches(conda_forge.LAST_WITHOUT_AVX, version)
    )
    if lacks_avx and not is_asked:
        message = f"conda-forge's build {version} uses no AVX on the CPU, and is too old for many of today's models."
        findings.append(
            Finding("slow_build", "warning", message, Hint("Compile a current one for this machine", COMPILE))
        )
    why = "the first that suits this machine" if skipped or not intent.previous.source else "this profile's source"
    return replace(build, findings=findings, reasons={"engine.source": (build.source, why)})


def _no_build_error(backend: str, skipped: dict[str, Failed]) -> Failed:
    """Returns the error for when every source was skipped. The last source's cause decides the remedy."""
    reasons = "".join(f"\n  {source}: {str(error).rstrip('.')}." for source, error in skipped.items())
    message = f"No source has a {backend} build of llama.cpp for this request:{reasons}"
    cause = list(skipped.values())[-1].cause
    if cause == "no_network":
        return Failed(cause, message, "Check the network, or set engine.path.")
    if cause == "no_such_version":
        return Unmet(cause, message, "Ask for another engine.version.")
    if "compile" in skipped:
        remedy = hint("Name a source with engine.source_archive.")
    else:
        remedy = hint("Compile one", "setup", "--yes", "--set", "engine.source=compile")
    return Unmet("no_usable_build", message, remedy)


def install(facts: Facts, progress: Progress) -> None:
    """Installs the planned build, and checks that it starts.

    Raises Unusable where the next source may do better. A download that is not what was announced is fatal.
    """
    build = facts.build
    disk.require_space(Path(build.root), build.disk_bytes, "llama.cpp")
    if os.path.exists(build.root / builds.COMPLETE):
        progress.say(f"{build} is damaged, and is installed again.")
    with builds.installing(Path(build.root), build.version, WATCHED) as fixed:
        try:
            fixed += SUPPLIERS[build.source].install(facts, progress)
        except Failed as error:
            if error.cause == "no_network" and build.source in READY_MADE[:-1]:
                raise Unusable(str(error)) from None
            raise
        exported = listed.parse(facts.settings["engine.files"])
        listed.require_same(Path(build.root), exported, progress, listed.OTHER_BUILD)  # before any of it runs
        programs.forget_answers()
        if why := binary.why_useless(build.exe, build.backend):
            raise Unusable(why)
