"""FreeToken's own Python environment, and the tools with which it compiles its kernels."""

import os
import re
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from pinwright.config.flags import Config, flags_of
from pinwright.engines.build import LOCAL, Build
from pinwright.engines.common_choices import pick_version
from pinwright.engines.datatypes import Launch
from pinwright.engines.freetoken import compilers
from pinwright.engines.freetoken.build import FreeTokenBuild
from pinwright.engines.freetoken.catalogue import TEMPLATE
from pinwright.engines.installs import program_at_path
from pinwright.engines.interface import Intent
from pinwright.engines.invocation import environment_of, plain_launch
from pinwright.errors import Finding, Remedy, Unmet, hint
from pinwright.machine.paths import beside
from pinwright.store import builds
from pinwright.system import disk, programs, versions
from pinwright.system.progress import Progress
from pinwright.system.units import GIB
from pinwright.tables.engine_spec import Template

PYTHONS = (13, 12, 11, 10)  # those with wheels; on any other, pip would fall back to an old source release
DOWNLOAD = 3 * GIB
UNPACKED = 15 * GIB


def find_build(intent: Intent) -> Build:
    return compilers.with_compilers(intent, _find_engine(intent))


def _find_engine(intent: Intent) -> FreeTokenBuild:
    """Chooses the version that pip installs, or reads the user's own install at engine.path."""
    build = partial(FreeTokenBuild, engine=TEMPLATE.name, backend="cuda")
    if not intent.settings["engine.path"]:
        current = intent.previous.version if intent.previous.install else None
        picked, why = pick_version(intent, current, lambda: TEMPLATE.releases)
        root = builds.managed_root(intent.machine, TEMPLATE.name, picked)
        ready = builds.is_complete(root, root / "bin/ft")
        found = build(
            version=picked, why=why, source="pip", root=root, exe=str(root / "bin/ft"), ready=ready, managed=True
        )
        return found if ready else replace(found, download_bytes=DOWNLOAD, disk_bytes=UNPACKED)
    exe, present = program_at_path(intent, "ft", ("bin", "", ".venv/bin"))
    version = versions.exact(intent.settings["engine.version"])
    why = "as engine.version says"
    if present and (intent.mode.is_local or not version):
        records = Path(exe).resolve().parent.parent.glob("lib/python*/site-packages/freetoken-*.dist-info")
        said = " ".join(path.name for path in records)
        if not said and intent.mode.runs_programs:
            said = programs.ask([str(exe), "--version"])[1]
        if match := re.search(r"freetoken(?:-| version )(\d+\.\d+\.\d+)", said):
            version = match[1]
            why = "as the install says"
    if not version:
        version = None if present else intent.previous.version
        why = "the install does not say"
    return build(version=version, why=why, source=LOCAL, root=exe.parent, exe=str(exe), ready=present)


def launch(template: Template, config: Config, config_path: Path) -> Launch:
    """Returns the command that starts FreeToken, with its environment's tools on PATH and our site folder."""
    plain = plain_launch(template, config)
    inherited = environment_of(plain)

    def in_front(folder: str, variable: str) -> str:
        return os.pathsep.join(filter(None, [folder, inherited.get(variable)]))

    env = {
        "PATH": in_front(os.path.dirname(config["exe"]), "PATH"),  # ninja is there, and nobody activates it
        "PYTHONPATH": in_front(str(Path(__file__).with_name("site")), "PYTHONPATH"),
        "PINWRIGHT_STORE_PORT": str(plain.port + 1),  # see site/sitecustomize.py
    }
    is_local = os.path.exists(beside(config, flags_of(config, template).get("--model-path")))
    supplied = compilers.supplied_in(plain.env)
    needs = [*plain.needs, str(supplied / "bin/nvcc")] if supplied else plain.needs
    return replace(plain, env=plain.env | env, needs=needs, downloads=not is_local)


def python() -> str | None:
    if sys.version_info.minor in PYTHONS:
        return sys.executable
    return next(filter(None, (shutil.which(f"python3.{minor}") for minor in PYTHONS)), None)


def check_tools(build: Build, launch: Launch) -> None:
    """Refuses a machine that lacks a tool. The engine itself looks for them only after it has loaded the banks."""
    env = environment_of(launch)
    remedies: dict[str, Remedy] = {}  # by what is lacking
    if build.managed and not build.ready and not python():
        remedies["FreeToken has wheels for Python 3.10 to 3.13 only, and none of them is on PATH."] = (
            "Install Python 3.13."
        )
    supplied = compilers.supplied_in(env)
    if not supplied or compilers.are_installed(supplied):  # or else they are about to be
        remedy = hint("With no CUDA_HOME or CXX in its config, Pinwright supplies the compilers", "setup", "--update")
        remedies |= dict.fromkeys(compilers.lacking(env), remedy)
    if not (build.managed or env.get("FREETOKEN_DISABLE_JIT") or shutil.which("ninja", path=env.get("PATH"))):
        remedies["FreeToken compiles kernels with ninja, and there is none."] = "pip install ninja, in its environment."
    if remedies:
        raise Unmet.of([Finding("toolchain_missing", "error", *problem) for problem in remedies.items()])


def create(build: Build, progress: Progress) -> None:
    """Makes a virtual environment, and installs FreeToken into it."""
    root = Path(build.root)
    label = f"Installing FreeToken {build.version}"
    disk.require_space(root, UNPACKED, "FreeToken")
    progress.update(label)
    with builds.installing(root, build.version):
        programs.run_installer([python() or sys.executable, "-m", "venv", str(root)], progress)
        pip = [str(root / "bin/python"), "-m", "pip", "install", "--no-input", "--progress-bar", "off"]
        programs.run_installer([*pip, "--only-binary", ":all:", f"freetoken=={build.version}", "ninja"], progress)
    progress.finish(label)
