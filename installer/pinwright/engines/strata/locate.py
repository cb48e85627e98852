"""Finds a Strata install and its engine's version. It only reads: any run of upstream's setup changes the disk."""

import contextlib
import json
import mmap
import os
import re
import sys
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from pinwright import versions
from pinwright.builds import programs
from pinwright.builds.build import LOCAL, Build
from pinwright.engines.choosing import pick_version
from pinwright.engines.interface import Intent
from pinwright.engines.strata import hardware
from pinwright.engines.strata.catalogue import CATALOGUE, TEMPLATE
from pinwright.errors import BadInput
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside, home_on, spelled

COMPONENT = "component:strata-engine"
MANIFEST = "engine-component.json"
VERSION = rb"(\d+\.\d+\.\d+(?:\.\d+)?)"


def read_object(path: PurePath) -> dict[str, Any]:
    """Upstream's stamps are only hints, so one that is absent or unreadable says nothing."""
    with contextlib.suppress(OSError, ValueError):
        data = json.loads(Path(path).read_bytes())
        return data if isinstance(data, dict) else {}
    return {}


def server_of(root: PurePath) -> tuple[Path, Path]:
    """The Python and the server script. Late checkouts keep both under terminal/."""
    base = Path(root, "terminal") if os.path.exists(root / "terminal/serve/server.py") else Path(root)
    python = ".venv/Scripts/python.exe" if sys.platform == "win32" else ".venv/bin/python"
    return base / python if os.path.exists(base / python) else Path(root, python), base / "serve/server.py"


def _component() -> Path | None:
    """A packaged install's engine: the pinned one, or else the newest."""
    if sys.platform == "win32":
        default = Path(os.environ.get("LOCALAPPDATA", ""), "Strata/components")
    else:
        default = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "strata/components")
    store = Path(os.environ.get("STRATA_COMPONENTS_DIR") or default)
    folders = [manifest.parent for manifest in store.glob(f"engine/*/{MANIFEST}")]
    pins = json.dumps([value for key, value in read_object(store / ".updates/state.json").items() if "pin" in key])
    pinned = [f for f in folders if f'"{f.name}"' in pins or f'"{f.name.partition("-")[0]}"' in pins]
    newest = max(pinned or folders, key=lambda folder: versions.parts(folder.name.partition("-")[0]), default=None)
    return _entry_point(newest) if newest else None


def _entry_point(folder: PurePath) -> Path:
    return Path(folder, str(read_object(folder / MANIFEST).get("entrypoint", "strata")))


def inspect(binary: Path, may_run: bool) -> tuple[str | None, str, dict[str, bool]]:
    """The version, where it was found, and the features that the binary's own text proves or disproves."""
    evidence: dict[str, bool] = {}
    with (
        contextlib.suppress(OSError, ValueError),
        binary.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        for name, feature in TEMPLATE.features.items():
            for text, meaning in ((feature.absent, False), (feature.present, True)):
                if text and data.find(text.encode()) >= 0:
                    evidence[name] = meaning
        if match := re.search(rb"engine=" + VERSION + rb"\r?\n", data):
            return match[1].decode(), "from the binary", evidence
    for stamp in (binary.parent / "BUILD.json", binary.parent / MANIFEST, binary.parent.parent / MANIFEST):
        stamped = versions.exact(str(read_object(stamp).get("version", "")))
        if stamped and not is_product(stamped):
            return stamped, f"from {stamp.name}", evidence
    said = programs.ask([str(binary), "--version"])[1] if may_run and binary.is_file() else ""
    if (match := re.match(rb"strata " + VERSION, said.encode())) and not is_product(match[1].decode()):
        return match[1].decode(), "from its --version", evidence
    return None, "neither the binary nor a stamp beside it says", evidence


def is_product(version: str) -> bool:
    return versions.parts(version)[:2] == (0, 2)


def _engine_path(intent: Intent, root: PurePath, cuda: str) -> str:
    """A config's own `exe` comes first, since several builds may lie side by side."""
    machine, config = intent.machine, intent.config
    if config.get("exe") and not {"engine.path", "engine.cuda"} & intent.changed:
        return COMPONENT if config["exe"] == COMPONENT else beside(config, config["exe"])
    if os.path.exists(root / MANIFEST):
        return str(_entry_point(root))
    usual, other = (
        root / folder / machine.program("strata")
        for folder in ("engine-cuda12", "engine")[:: 1 if cuda == "12" else -1]
    )
    if os.path.exists(usual.parent):
        return str(usual)
    if os.path.exists(other) and not intent.settings.asked("engine.cuda"):
        return str(other)
    return COMPONENT if not machine.file and os.path.exists(root) and _component() else str(usual)


def find_build(intent: Intent) -> Build:
    machine, settings = intent.machine, intent.settings
    wanted = settings["engine.version"]
    for number in versions.NUMBER.findall(wanted or ""):
        if is_product(number) and "<" not in wanted:
            hint = f"Strata {number} has engine {CATALOGUE.products[number]}." if number in CATALOGUE.products else ""
            raise BadInput(
                "bad_value", f"engine.version: {number} is the product's number; the engine's is 0.1.x.", hint
            )
    root = (
        spelled(machine, settings["engine.path"])
        if settings["engine.path"]
        else home_on(machine) / "engines/strata/Strata"
    )
    root, named = (root.parent.parent, str(root)) if os.path.isfile(root) else (root, None)
    backend = "hip" if intent.config.get("backend") == "hip" or hardware.amd_only(machine) else "cuda"
    suited = hardware.cuda_generation(machine)
    cuda = settings["engine.cuda"] or suited[0]
    exe = named or _engine_path(intent, root, cuda)
    binary = (_component() if exe == COMPONENT else None) or Path(exe)
    version, why, evidence = inspect(binary, intent.may_run)
    present = binary.is_file()
    details = {
        "cuda": "12" if "engine-cuda12" in exe else cuda,
        "present": present,
        "lib_dirs": _lib_dirs(machine, root, binary, cuda, backend),
    }
    build = Build(
        engine=TEMPLATE.name,
        version=version,
        backend=backend,
        source=LOCAL,
        why=why,
        root=root,
        exe=exe,
        reasons={"engine.cuda": suited},
        ready=present and all(map(os.path.exists, server_of(root))),
        evidence=evidence,
        details=details,
    )
    exact = versions.exact(wanted)
    if exact and (machine.file or version is None):
        return replace(build, version=exact, why="as engine.version says", evidence={} if machine.file else evidence)
    if version is None and not present:
        if intent.previous.version is None and (intent.config or (intent.mode != "change")) and not wanted:
            return replace(build, why="the engine is not here to ask; set engine.version")
        version, why = pick_version(intent, intent.previous.version, lambda: TEMPLATE.releases)
        return replace(build, version=version, why=why)
    if version and not TEMPLATE.satisfies(version, wanted):
        target = exact or max(
            (v for v in TEMPLATE.releases + versions.NUMBER.findall(wanted) if TEMPLATE.satisfies(v, wanted)),
            key=TEMPLATE.order,
            default=version,
        )
        if not TEMPLATE.reaches(version, target) and intent.mode == "change":
            return replace(
                build,
                version=target,
                why=f"once upstream has updated it from {version}",
                ready=False,
                evidence={},
                details=details | {"older": version},
            )
    return build


def _lib_dirs(machine: Machine, root: PurePath, binary: Path, cuda: str, backend: str) -> list[str]:
    build = read_object(binary.parent / "BUILD.json")
    if isinstance(stamped := build.get("cuda_dirs") or build.get("lib_dirs"), list):
        return [str(folder) for folder in stamped]
    if machine.os == "windows":
        wheels = ["cublas/bin", "cuda_runtime/bin"] if cuda == "12" else ["cu13/bin/x86_64"]
        return [str(root / ".venv/Lib/site-packages/nvidia" / folder) for folder in wheels if backend == "cuda"]
    return ["/opt/rocm/lib"] if backend == "hip" else ["/usr/local/cuda/bin", "/usr/local/cuda/lib64"]


def upstream_settings() -> dict[str, Any]:
    if sys.platform == "win32":
        return read_object(Path(os.environ.get("APPDATA", ""), "Strata/settings.json"))
    return read_object(
        Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "strata/settings.json")
    )


def configs_in(root: Path) -> list[Path]:
    return [path for path in sorted(root.glob("strata-*.json")) if isinstance(read_object(path).get("args"), list)]


def findable_configs() -> list[Path]:
    known = upstream_settings().get("installs")
    roots = [
        *(map(Path, map(str, known)) if isinstance(known, list) else ()),
        Path.cwd(),
        *Path.home().glob("[Ss]trata*"),
    ]
    return list(dict.fromkeys(config for root in roots for config in configs_in(root)))
