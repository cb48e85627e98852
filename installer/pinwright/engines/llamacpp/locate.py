"""Which llama-server a profile gets: its backend, its version and its place."""

from dataclasses import replace
from pathlib import Path

from pinwright import versions
from pinwright.engines import installs
from pinwright.engines.base import Engine
from pinwright.engines.facts import Install, Situation
from pinwright.engines.llamacpp import binary
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.errors import Failed, Unmet
from pinwright.machine.facts import Machine
from pinwright.units import MIB

FOLDERS = ("", "bin", "build/bin", "build/bin/Release", "Library/bin")
OLDEST_DRIVER = 525
DOWNLOAD = {"cuda": 700 * MIB, "cpu": 200 * MIB}


def best_backend(machine: Machine, built: set[str] | None = None) -> tuple[str, str]:
    """`built` is what a given binary has. Its GPU counts even when hidden, so that the decode reports the loss."""
    cards = [gpu for gpu in machine.nvidia if gpu.visible or built]
    others = [gpu for gpu in machine.gpus if gpu.vendor != "nvidia" or built]
    options = [
        ("cuda", cards if (machine.driver_major or OLDEST_DRIVER) >= OLDEST_DRIVER and machine.wsl != 1 else []),
        ("metal", [gpu for gpu in others if gpu.vendor == "apple"]),
        ("vulkan", others if machine.os != "macos" and not machine.wsl else []),
    ]
    for backend, gpus in options:
        if gpus and (built is None or backend in built):
            return backend, f"for the {gpus[0].name}"
    if "gpus" in machine.unknown:
        return "cpu", f"the GPUs are {machine.unknown['gpus']}"
    if machine.nvidia and machine.wsl == 1:
        return "cpu", "WSL 1 has no CUDA"
    if machine.nvidia and built is None:
        return (
            "cpu",
            f"driver {machine.driver} is older than {OLDEST_DRIVER}"
            if cards
            else "CUDA_VISIBLE_DEVICES hides every GPU",
        )
    return "cpu", "this build has no backend for the GPU" if machine.gpus else "no GPU was found"


def _backend(situation: Situation, built: set[str] | None = None) -> str:
    kept = situation.chosen.backend if not {"engine.path", "engine.backend"} & situation.changed else None
    recommended = (
        (kept, "this profile's backend; it changes only on request") if kept else best_backend(situation.machine, built)
    )
    return situation.settings.choose("engine.backend", *recommended)


def locate(engine: Engine, situation: Situation) -> Install:
    install = _given(engine, situation) if situation.settings["engine.path"] else _managed(engine, situation)
    if install.ready and situation.may_run and install.version not in TEMPLATE.releases:
        # The table dates a flag only to within the builds that it knows, so on any other the help decides.
        listed = binary.listed_flags(Path(install.exe), engine.environment({}))
        single = (
            name
            for name in listed
            if len(TEMPLATE.forms.get(name, ())) == 1 and not TEMPLATE.forms[name][0].value_since
        )
        install = replace(install, evidence={TEMPLATE.forms[name][0].spellings[0]: True for name in single})
    return install


def _given(engine: Engine, situation: Situation) -> Install:
    exe, present = installs.find_program(situation, "llama-server", FOLDERS)
    version, why = versions.exact(situation.settings["engine.version"]), "as engine.version says"
    if present and not (situation.machine.file and version):
        env = engine.environment({})
        if found := binary.recorded_version(Path(exe)):
            version, why = found, "from its package record"
        elif not situation.may_run:
            why = why if version else "the binary was not run to ask"
        elif found := binary.printed_version(installs.ask([str(exe), "--version"], env)[1]):
            version, why = found, "from its --version"
        elif not version:
            version = binary.behaves_like(binary.listed_flags(Path(exe), env))
            why = "its flags are those of this build; its --version cannot be trusted" if version else "it does not say"
    elif not version:
        version, why = situation.chosen.version, "the binary is not here to ask"
    return Install(
        version,
        why,
        exe.parent,
        str(exe),
        _backend(situation, binary.gpu_backends(Path(exe)) if present else None),
        present,
    )


def _managed(engine: Engine, situation: Situation) -> Install:
    machine, backend = situation.machine, _backend(situation)
    package = "cuda" if backend == "cuda" else "cpu"  # the Vulkan and Metal backends come with the plain package
    if situation.chosen.backend != backend:
        situation = replace(situation, chosen=situation.chosen._replace(version=None))

    def available() -> list[str]:
        held = installs.installed(engine.name, f"-{package}")
        if not situation.ask_channel:
            return TEMPLATE.releases + held
        try:
            return list(channel_variants(machine, backend))
        except Failed:
            if held and not situation.update:
                return held
            raise

    version, why = engine.pick_version(situation, available)
    if "." in version:
        version, why = str(TEMPLATE.order(version)[0]), f"the build that release {version} is"
    root = installs.managed_root(machine, engine.name, f"{version}-{package}")
    exe = root / ("Library/bin" if machine.os == "windows" else "bin") / machine.program("llama-server")
    ready = installs.is_complete(root, exe)
    install = Install(
        version, why, root, str(exe), backend, ready, managed=True, download_bytes=0 if ready else DOWNLOAD[package]
    )
    if backend == "vulkan":
        engine.require("vulkan", install)
    return install


def channel_variants(machine: Machine, backend: str, version: str | None = None) -> dict[str, str]:
    from pinwright.engines.llamacpp import conda

    variants = conda.suitable(machine, backend, conda.builds())
    if version and version not in variants:
        nearest = sorted(variants, key=lambda other: abs(TEMPLATE.order(other)[0] - TEMPLATE.order(version)[0]))[:5]
        remedy = f"The nearest are {', '.join(sorted(nearest, key=TEMPLATE.order))}." if nearest else "Set engine.path."
        raise Unmet(
            "no_such_version", f"conda-forge has no {backend} build {version} of llama.cpp for this machine.", remedy
        )
    return variants
