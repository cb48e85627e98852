"""Which engine a Strata profile gets. It only reads: any run of upstream's setup changes the disk."""

import os
from dataclasses import replace
from os.path import exists
from pathlib import Path, PureWindowsPath

from pinwright.config.flags import Config
from pinwright.config.merge import followed
from pinwright.engines.build import LOCAL, Build
from pinwright.engines.common_choices import pick_version
from pinwright.engines.interface import Intent
from pinwright.engines.strata import binary, components, feed, hardware, layouts, models, upstream
from pinwright.engines.strata.build import StrataBuild
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE
from pinwright.engines.strata.layouts import COMPONENT, MANIFEST, Install, entry_point, install_at, read_object
from pinwright.errors import BadInput, Finding
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside, home_on, spelled
from pinwright.store import builds, web
from pinwright.system import versions

FROM_FEED = "upstream"
BY_UPSTREAM = LOCAL
OLDEST_AFTER_THE_MOVE = "0.1.46"  # what a checkout with terminal/ brings its engine up to


def install_of(config: Config) -> Install:
    """The install whose server runs a config."""
    named = models.read_config(config).get("engine.path")
    path = Path(os.path.expanduser(named)) if named else layouts.packaged_root()
    return install_at(path, _is_package(config.get("exe", "")))


def _is_package(exe: str) -> bool:
    return exe == COMPONENT or _is_from_feed(exe)


def _is_from_feed(exe: str) -> bool:
    return builds.is_ours(Path(exe).parent)


def _install(intent: Intent) -> tuple[Install, str | None]:
    """The Strata install. Also the engine's binary, if engine.path names that."""
    machine = intent.machine
    given = intent.settings["engine.path"]
    exe = intent.config.get("exe", "")
    path = spelled(machine, given) if given else home_on(machine) / "engines/strata/Strata"
    if os.path.isfile(path):
        return install_at(path.parent.parent), str(path)
    unnamed = not given and intent.mode.is_local and not exists(path)
    install = install_at(path, unnamed or _is_package(exe))
    if install == Install(path, path) and not exists(path):  # as it will be, or is on another machine
        version = versions.exact(intent.settings["engine.version"]) or TEMPLATE.releases[-1]
        moved = (
            "terminal" in machine.path(exe).parts if exe else TEMPLATE.reaches(version, CATALOGUE.products["0.2.16"])
        )
        return Install(path, path / "terminal" if moved else path), None
    return install, None


def _engine_path(intent: Intent, install: Install, config: Config, cuda: str) -> str:
    """Finds the engine's binary. A config's own `exe` comes first, since an install may have several builds."""
    machine = intent.machine
    exe = config.get("exe", "")
    leaves_feed = intent.settings["engine.source"] == "compile" and _is_from_feed(exe)
    if exe and not {"engine.path", "engine.cuda"} & intent.changed and not leaves_feed:
        return exe if exe == COMPONENT else beside(config, exe)
    if exists(install.root / MANIFEST):
        return str(entry_point(install.root))
    order = ("engine-cuda12", "engine") if cuda == "12" else ("engine", "engine-cuda12")
    usual, other = (install.base / folder / machine.program("strata") for folder in order)
    if exists(usual.parent):
        return str(usual)
    if exists(other) and not intent.settings.asked("engine.cuda"):
        return str(other)
    has_component = intent.mode.is_local and exists(install.root) and components.chosen(install, machine)
    return COMPONENT if install.packaged or has_component else str(usual)


def _relative_libraries(config: Config) -> dict[str, str]:
    """The library folders that must be made absolute, since the server looks for them from its own folder."""
    listed = config.get("lib_dirs") if config.get("cwd") else None
    whole = {str(folder): os.path.normpath(beside(config, str(folder))) for folder in listed or ()}
    base = install_of(config).base
    return {old: new for old, new in whole.items() if os.path.isdir(new) and not os.path.isdir(base / old)}


def _refuse_product_number(wanted: str) -> None:
    for number in versions.NUMBER.findall(wanted):
        if binary.is_product(number) and "<" not in wanted:
            hint = f"Strata {number} has engine {CATALOGUE.products[number]}." if number in CATALOGUE.products else ""
            raise BadInput(
                "bad_value", f"engine.version: {number} is the product's number; the engine's is 0.1.x.", hint
            )


def find_build(intent: Intent) -> Build:
    """Chooses between the installed engine, an update by upstream's setup, and a package from the feed."""
    settings = intent.settings
    _refuse_product_number(settings["engine.version"] or "")
    build = _as_wanted(intent, _installed(intent))
    if intent.mode.allows_missing_files or not build.install.has_server:
        return build
    may_run_setup = settings["engine.run_upstream_setup"] and BY_UPSTREAM not in intent.measured.installed_from
    if may_run_setup and not build.install.packaged:
        to_newest = intent.request.update and not versions.exact(settings["engine.version"])
        if (build.older_version and not build.managed) or (to_newest and upstream.is_behind(build.install)):
            return replace(build, source=BY_UPSTREAM, is_behind=True)
    return _from_feed(intent, build)


def _installed(intent: Intent) -> StrataBuild:
    """The engine that is there now, or the place where upstream's setup would put it."""
    machine = intent.machine
    config = intent.config
    install, named = _install(intent)
    moved = install.moved(config)
    if config and not intent.mode.keeps_config:
        moved = _relative_libraries(config) | moved
    backend = "hip" if config.get("backend") == "hip" or hardware.amd_only(machine) else "cuda"
    suited = hardware.cuda_generation(machine)
    cuda = intent.settings["engine.cuda"] or suited[0]
    exe = named or _engine_path(intent, install, followed(config, moved), cuda)
    component = components.chosen(install, machine) if exe == COMPONENT else None
    path = entry_point(component) if component else Path(exe)
    version, why, evidence = binary.inspect(path, intent.mode.runs_programs)
    managed = _is_from_feed(exe)
    present = builds.is_complete(path.parent, path) if managed else path.is_file()
    cwd = config.get("cwd") if "engine.path" not in intent.changed else None
    return StrataBuild(
        engine=TEMPLATE.name,
        version=version,
        backend=backend,
        source=FROM_FEED if managed else LOCAL,
        why=why,
        root=machine.path(path.parent) if managed else install.root,
        exe=exe,
        reasons={"engine.cuda": suited},
        ready=present and install.has_server,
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
    wanted = intent.settings["engine.version"]
    version = build.version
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
    """Takes a ready-made engine from upstream's feed, if an update or the request calls for one."""
    install = build.install
    settings = intent.settings
    installed = build.installed_version
    wanted = settings["engine.version"]
    asked = settings["engine.source"] == FROM_FEED
    is_replaceable = build.managed or asked or build.binary.is_relative_to(install.root) or build.exe == COMPONENT
    if settings["engine.source"] == "compile" or not is_replaceable or not intent.mode.looks_up_versions:
        return build
    damaged = build.managed and not build.is_present
    needed = damaged or build.older_version or (asked and not build.managed) or (install.packaged and not installed)
    if not needed and (not intent.request.update or (installed and versions.exact(wanted) == installed)):
        return build
    here = [label for label in builds.installed(TEMPLATE.name) if label.startswith(f"{wanted}-")]
    if settings["engine.files"] and here and not damaged:  # an export has brought it
        return _in_folder(intent, build, wanted, here[0], "the version asked for")
    component = components.chosen(install, intent.machine) if build.exe == COMPONENT else None
    if component and component.name == components.pinned(install) and not (wanted or asked):
        message = f"Strata's own state pins the engine {component.name}, so it stays."
        remedy = "To free it: strata components use newest"
        return replace(build, findings=[Finding("engine_pinned", "info", message, remedy)])
    try:
        offered = feed.packages(intent.machine, remember=intent.mode.installs)
    except web.Unreachable as error:
        return _skipping(build, [f"Skipped Strata's feed: {error}"])
    if damaged and not intent.request.update:
        wanted = intent.previous.version
    if installed and not needed:
        offered = [package for package in offered if not TEMPLATE.reaches(installed, package.version)]
    offered = [
        p for p in offered if TEMPLATE.satisfies(p.version, wanted) and (wanted or p.version not in intent.skipped)
    ]
    return _best_package(intent, build, offered)


def _best_package(intent: Intent, build: StrataBuild, offered: list[feed.Package]) -> StrataBuild:
    """Takes the newest package that suits the machine. With none, the build stays and says why."""
    cuda = intent.settings["engine.cuda"] if intent.settings.asked("engine.cuda") else None
    server = build.server_version or build.installed_version
    fitting = []
    skipped = []
    for package in offered:
        obstacle = package.obstacle(intent.machine, build.backend, cuda, server)
        if not obstacle:
            fitting.append(package)
        elif build.backend in package.label:
            skipped.append(f"Skipped the feed's engine {package.label}, because {obstacle}.")
    if not fitting:
        return _skipping(build, skipped[-3:])
    best = max(fitting, key=lambda package: (TEMPLATE.order(package.version), package.driver))
    why = "the newest in upstream's signed feed that suits this machine"
    build = replace(_in_folder(intent, build, best.version, best.label, why), package=best)
    if build.ready:
        return build
    return replace(build, download_bytes=best.size, disk_bytes=best.size + best.installed_bytes)


def _skipping(build: StrataBuild, reasons: list[str]) -> StrataBuild:
    """Adds the reasons why the feed's engines were skipped."""
    renew = "Run strata update" if build.install.packaged else "Update with engine.run_upstream_setup=true"
    remedy = f"{renew} for a newer server." if "Strata's server" in "".join(reasons) else ""
    return replace(build, findings=[Finding("source_passed_over", "info", reason, remedy) for reason in reasons])


def _in_folder(intent: Intent, build: StrataBuild, version: str, label: str, why: str) -> StrataBuild:
    """The build of a package in Pinwright's own folder, where it is installed beside the present one."""
    machine = intent.machine
    root = builds.managed_root(machine, TEMPLATE.name, label)
    exe = entry_point(root) if exists(root / MANIFEST) else Path(root, machine.program("strata"))
    ready = builds.is_complete(root, exe)
    cuda = "12" if "cuda12" in label else "13"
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
    """The folders of an engine's libraries. They are absolute, since the server drops those that it cannot find."""
    stamp = read_object(exe.parent / "BUILD.json")
    stamped = stamp.get("lib_dirs") or stamp.get("cuda_dirs")
    listed = [str(folder) for folder in stamped] if isinstance(stamped, list) else []
    listed = [folder if PureWindowsPath(folder).anchor else os.path.normpath(exe.parent / folder) for folder in listed]
    if exists(exe.parent / MANIFEST):
        return list(dict.fromkeys([str(exe.parent), *listed]))
    if listed:
        return [install.moved({"": folder}).get(folder, folder) for folder in listed]
    if machine.os == "windows":
        wheels = ["cublas/bin", "cuda_runtime/bin"] if cuda == "12" else ["cu13/bin/x86_64"]
        return [str(install.base / ".venv/Lib/site-packages/nvidia" / folder) for folder in wheels if backend == "cuda"]
    bundled = [
        str(folder) for folder in Path(install.base).glob(f".venv/lib/python*/site-packages/nvidia/cu{cuda}/lib")
    ]
    return ["/opt/rocm/lib"] if backend == "hip" else bundled or ["/usr/local/cuda/bin", "/usr/local/cuda/lib64"]
