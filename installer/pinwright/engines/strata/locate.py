"""Which engine a Strata profile gets. It only reads: any run of upstream's setup changes the disk."""

import os
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pinwright import versions
from pinwright.config.flags import Config
from pinwright.config.merge import followed
from pinwright.engines.build import LOCAL, Build
from pinwright.engines.choosing import pick_version
from pinwright.engines.interface import Intent
from pinwright.engines.strata import binary, components, feed, hardware, layouts, sources, upstream
from pinwright.engines.strata.build import StrataBuild
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.strata.layouts import COMPONENT, MANIFEST, Install, entry_point, install_at, read_object
from pinwright.errors import BadInput, Finding
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside, home_on, spelled
from pinwright.request.settings import Settings
from pinwright.store import builds, web

FROM_FEED, BY_UPSTREAM = "upstream", LOCAL
OLDEST_AFTER_THE_MOVE = "0.1.46"  # what a checkout with terminal/ brings its engine up to


def install_of(config: Config) -> Install:
    named = sources.read_config(config).get("engine.path")
    packaged = config.get("exe") == COMPONENT or _is_from_feed(config.get("exe", ""))
    return install_at(Path(os.path.expanduser(named)) if named else layouts.packaged_root(), packaged)


def _is_from_feed(exe: str) -> bool:
    return builds.is_ours(Path(exe).parent)


def _install(intent: Intent) -> tuple[Install, str | None]:
    """The Strata install. Also the engine's binary, if engine.path names that."""
    machine, given, exe = intent.machine, intent.settings["engine.path"], intent.config.get("exe", "")
    path = spelled(machine, given) if given else home_on(machine) / "engines/strata/Strata"
    if os.path.isfile(path):
        return install_at(path.parent.parent), str(path)
    unnamed = not given and intent.mode.is_local and not os.path.exists(path)
    install = install_at(path, unnamed or exe == COMPONENT or _is_from_feed(exe))
    if install == Install(path, path) and not os.path.exists(path):  # as it will be, or is on another machine
        version = versions.exact(intent.settings["engine.version"]) or TEMPLATE.releases[-1]
        moved = (
            "terminal" in machine.path(exe).parts if exe else TEMPLATE.reaches(version, CATALOGUE.products["0.2.16"])
        )
        return Install(path, path / "terminal" if moved else path), None
    return install, None


def _engine_path(intent: Intent, install: Install, config: Config, cuda: str) -> str:
    """A config's own `exe` comes first, since several builds may lie side by side."""
    machine, source = intent.machine, intent.settings["engine.source"]
    leaves_feed = source == "compile" and _is_from_feed(config.get("exe", ""))
    if config.get("exe") and not {"engine.path", "engine.cuda"} & intent.changed and not leaves_feed:
        return COMPONENT if config["exe"] == COMPONENT else beside(config, config["exe"])
    if os.path.exists(install.root / MANIFEST):
        return str(entry_point(install.root))
    order = ("engine-cuda12", "engine") if cuda == "12" else ("engine", "engine-cuda12")
    usual, other = (install.base / folder / machine.program("strata") for folder in order)
    if os.path.exists(usual.parent):
        return str(usual)
    if os.path.exists(other) and not intent.settings.asked("engine.cuda"):
        return str(other)
    has_component = intent.mode.is_local and os.path.exists(install.root) and components.chosen(install, machine)
    return COMPONENT if install.packaged or has_component else str(usual)


def _relative_libraries(config: Config) -> dict[str, str]:
    """The engine runs in `cwd`, but the server looks for these from its own folder."""
    listed = config.get("lib_dirs") if config.get("cwd") else None
    whole = {str(folder): os.path.normpath(beside(config, str(folder))) for folder in listed or ()}
    base = install_of(config).base
    return {old: new for old, new in whole.items() if os.path.isdir(new) and not os.path.isdir(base / old)}


def _check_request(settings: Settings) -> None:
    wanted = settings["engine.version"]
    for number in versions.NUMBER.findall(wanted or ""):
        if binary.is_product(number) and "<" not in wanted:
            hint = f"Strata {number} has engine {CATALOGUE.products[number]}." if number in CATALOGUE.products else ""
            raise BadInput(
                "bad_value", f"engine.version: {number} is the product's number; the engine's is 0.1.x.", hint
            )


def find_build(intent: Intent) -> Build:
    _check_request(intent.settings)
    build, settings = _as_wanted(intent, _installed(intent)), intent.settings
    if intent.mode.allows_missing_files or not all(map(os.path.exists, build.install.server)):
        return build
    may_run_setup = settings["engine.run_upstream_setup"] and BY_UPSTREAM not in intent.measured.installed_from
    if may_run_setup and not build.install.packaged:
        to_newest = intent.request.update and not versions.exact(settings["engine.version"])
        if (build.older_version and not build.managed) or (to_newest and upstream.is_behind(build.install)):
            return replace(build, source=BY_UPSTREAM, is_behind=True)
    return _from_feed(intent, build)


def _installed(intent: Intent) -> StrataBuild:
    machine, (install, named) = intent.machine, _install(intent)
    moved = (
        _relative_libraries(intent.config) if intent.config and not intent.mode.keeps_config else {}
    ) | install.moved(intent.config)
    backend = "hip" if intent.config.get("backend") == "hip" or hardware.amd_only(machine) else "cuda"
    suited = hardware.cuda_generation(machine)
    cuda = intent.settings["engine.cuda"] or suited[0]
    exe = named or _engine_path(intent, install, followed(intent.config, moved), cuda)
    component = components.chosen(install, machine) if exe == COMPONENT else None
    path = component.exe if component else Path(exe)
    version, why, evidence = binary.inspect(path, intent.mode.runs_programs)
    managed = _is_from_feed(exe)
    present = builds.is_complete(path.parent, path) if managed else path.is_file()
    cwd = intent.config.get("cwd") if "engine.path" not in intent.changed else None
    return StrataBuild(
        engine=TEMPLATE.name,
        version=version,
        backend=backend,
        source=FROM_FEED if managed else LOCAL,
        why=why,
        root=machine.path(path.parent) if managed else install.root,
        exe=exe,
        reasons={"engine.cuda": suited},
        ready=present and all(map(os.path.exists, install.server)),
        managed=managed,
        evidence=evidence,
        moved=moved,
        install=install,
        binary=path,
        is_present=present,
        cuda="12" if "cuda12" in path.parent.name else cuda,
        lib_dirs=[] if exe == COMPONENT else _lib_dirs(machine, install, path, cuda, backend),
        cwd=cwd or str(install.base),
        server_version=install.control_version,
        product_version=install.product_version,
        installed_version=version if present else None,
    )


def _as_wanted(intent: Intent, build: StrataBuild) -> StrataBuild:
    """The build as it will be once upstream has brought it to the version that is asked for."""
    wanted, version = intent.settings["engine.version"], build.version
    exact = versions.exact(wanted)
    if exact and (not intent.mode.is_local or version is None):
        return replace(
            build, version=exact, why="as engine.version says", evidence=build.evidence if intent.mode.is_local else {}
        )
    if version is None and not build.is_present:
        if intent.previous.version is None and (intent.config or not intent.mode.replans) and not wanted:
            return replace(build, why="the engine is not here to ask; set engine.version")
        version, why = pick_version(intent, intent.previous.version, lambda: TEMPLATE.releases)
        return replace(build, version=version, why=why)
    if not wanted and BY_UPSTREAM in intent.measured.installed_from and build.install.has_moved:
        wanted = exact = OLDEST_AFTER_THE_MOVE  # upstream exits 0 when its engine step fails
    if not version or TEMPLATE.satisfies(version, wanted) or not intent.mode.replans:
        return build
    fitting = [v for v in TEMPLATE.releases + versions.NUMBER.findall(wanted) if TEMPLATE.satisfies(v, wanted)]
    target = exact or min(fitting, key=TEMPLATE.order, default=version)
    if TEMPLATE.reaches(version, target):
        return build
    why = f"once upstream has updated it from {version}"
    return replace(build, version=target, why=why, ready=False, evidence={}, older_version=version)


def _from_feed(intent: Intent, build: StrataBuild) -> StrataBuild:
    """A ready-made engine from upstream's feed, if an update or the request calls for one. It is installed beside
    the present one.
    """
    install, settings, installed = build.install, intent.settings, build.installed_version
    wanted, asked = settings["engine.version"], settings["engine.source"] == FROM_FEED
    damaged = build.managed and not build.is_present
    needed = damaged or build.older_version or (asked and not build.managed) or (install.packaged and not installed)
    inside = build.binary.is_relative_to(install.root) or build.exe == COMPONENT
    if (
        settings["engine.source"] == "compile"
        or not (build.managed or asked or inside)
        or not intent.mode.looks_up_versions
    ):
        return build
    if not needed and (not intent.request.update or (installed and versions.exact(wanted) == installed)):
        return build
    here = [label for label in builds.installed(TEMPLATE.name) if label.startswith(f"{wanted}-")]
    if settings["engine.files"] and here and not damaged:  # an export has brought it
        return _in_folder(intent, build, wanted, here[0], "the version asked for")
    component = components.chosen(install, intent.machine) if build.exe == COMPONENT else None
    if component and component.is_pinned and not (wanted or asked):
        message = f"Strata's own state pins the engine {component.folder.name}, so it stays."
        return replace(
            build, findings=[Finding("engine_pinned", "info", message, "To free it: strata components use newest")]
        )
    try:
        offered = feed.packages(intent.machine, remember=intent.mode.installs)
    except web.Unreachable as error:
        return replace(
            build, findings=[Finding("source_passed_over", "info", f"Strata's feed was passed over: {error}")]
        )
    if damaged and not intent.request.update:
        wanted = intent.previous.version
    newer = [p for p in offered if needed or not installed or not TEMPLATE.reaches(installed, p.version)]
    newer = [p for p in newer if TEMPLATE.satisfies(p.version, wanted) and (wanted or p.version not in intent.skipped)]
    cuda = settings["engine.cuda"] if settings.asked("engine.cuda") else None
    reasons = {
        p.label: p.obstacle(intent.machine, build.backend, cuda, install.control_version or installed) for p in newer
    }
    if fitting := [package for package in newer if not reasons[package.label]]:
        return _of_package(intent, build, max(fitting, key=lambda p: (TEMPLATE.order(p.version), p.driver)))
    said = [
        f"The feed's engine {label} was passed over: {why}." for label, why in reasons.items() if build.backend in label
    ]
    renew = "Run strata update" if install.packaged else "Update with engine.run_upstream_setup=true"
    remedy = f"{renew} for a newer server." if any("Strata's server" in message for message in said[-3:]) else ""
    return replace(build, findings=[Finding("source_passed_over", "info", message, remedy) for message in said[-3:]])


def _of_package(intent: Intent, build: StrataBuild, package: feed.Package) -> StrataBuild:
    why = "the newest in upstream's signed feed that suits this machine"
    build = replace(_in_folder(intent, build, package.version, package.label, why), package=package)
    if build.ready:
        return build
    return replace(build, download_bytes=package.size, disk_bytes=package.size + package.installed_bytes)


def _in_folder(intent: Intent, build: StrataBuild, version: str, label: str, why: str) -> StrataBuild:
    machine = intent.machine
    root = builds.managed_root(machine, TEMPLATE.name, label)
    exe = entry_point(root) if os.path.exists(root / MANIFEST) else Path(root, machine.program("strata"))
    ready, cuda = builds.is_complete(root, exe), "12" if "cuda12" in label else "13"
    return replace(
        build,
        version=version,
        source=FROM_FEED,
        why=why,
        root=root,
        exe=str(exe),
        ready=ready,
        managed=True,
        evidence=binary.inspect(exe, False)[2],
        brings=("exe", "lib_dirs", "cuda", *(["vision.exe"] if isinstance(intent.config.get("vision"), dict) else [])),
        binary=exe,
        is_present=ready,
        cuda=cuda,
        lib_dirs=_lib_dirs(machine, build.install, exe, cuda, build.backend) if ready else [str(root)],
        older_version=None,
    )


def _lib_dirs(machine: Machine, install: Install, exe: Path, cuda: str, backend: str) -> list[str]:
    """Absolute, since the server drops in silence what it does not find from its own working folder."""
    stamp = read_object(exe.parent / "BUILD.json")
    stamped = stamp.get("lib_dirs") or stamp.get("cuda_dirs")
    listed = [str(folder) for folder in stamped] if isinstance(stamped, list) else []
    listed = [folder if PureWindowsPath(folder).anchor else os.path.normpath(exe.parent / folder) for folder in listed]
    if os.path.exists(exe.parent / MANIFEST):
        return list(dict.fromkeys([str(exe.parent), *listed]))
    if listed:
        return [
            folder if os.path.exists(folder) else install.moved({"": folder}).get(folder, folder) for folder in listed
        ]
    if machine.os == "windows":
        wheels = ["cublas/bin", "cuda_runtime/bin"] if cuda == "12" else ["cu13/bin/x86_64"]
        return [str(install.base / ".venv/Lib/site-packages/nvidia" / folder) for folder in wheels if backend == "cuda"]
    bundled = [
        str(folder) for folder in Path(install.base).glob(f".venv/lib/python*/site-packages/nvidia/cu{cuda}/lib")
    ]
    return ["/opt/rocm/lib"] if backend == "hip" else bundled or ["/usr/local/cuda/bin", "/usr/local/cuda/lib64"]
