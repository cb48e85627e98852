"""Strata's models: which suits a machine, where one is stored, and what a config says about it."""

import os
import re
from os.path import exists
from pathlib import Path, PurePath, PureWindowsPath

from pinwright.config.address import spelled_out
from pinwright.config.flags import Config, flags_of
from pinwright.config.merge import items_of
from pinwright.engines.build import Build
from pinwright.engines.datatypes import Model, Offer, Recommendation, Sidecar
from pinwright.engines.interface import Intent
from pinwright.engines.strata import hardware, layouts
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import CATALOGUE, ENTRIES, TEMPLATE, Entry
from pinwright.engines.strata.layouts import Install
from pinwright.errors import BadInput
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside, spelled
from pinwright.request.settings import Settings, Values
from pinwright.system import disk
from pinwright.system.text_tools import suggestion
from pinwright.system.units import GB


def read_model(intent: Intent, build: Build, model_id: str) -> Model:
    """Finds a model in the catalogue and on disk. An adopted config may name one that the catalogue lacks."""
    machine = intent.machine
    wanted = re.sub(r"\s", "", model_id.lower())
    if wanted in CATALOGUE.families:
        wanted = recommended_size(machine, wanted).id.lower()
    entry = next((e for e in ENTRIES if wanted in (e.id.lower(), e.slug)), None)
    if not entry and intent.config and "model.id" not in intent.changed:
        return Model(model_id, machine.path(model_id), None)
    if not entry:
        ids = [e.id for e in ENTRIES]
        raise BadInput(
            "unknown_model",
            f"model.id: {model_id} is not one of Strata's models: {', '.join(ids)}.",
            suggestion(model_id, ids),
        )
    install = strata_build(build).install
    usual = _usual_data_dir(intent, install)
    paths = _paths(intent, install, entry, spelled(machine, intent.settings["engine.data_dir"] or usual))
    pack = paths.pop("--pack")
    had = sum(map(disk.size_of, Path(paths["--native"].parent).glob("*.gguf*")))
    ready = exists(pack)
    return Model(
        entry.id,
        pack,
        entry,
        None,
        0 if ready else max(0, int(entry.download * GB) - had),
        ready,
        sidecars={item: Sidecar(path, 0) for item, path in paths.items()},
        quant=entry.size,
        reasons={"engine.data_dir": (usual, "where upstream's setup keeps it")},
    )


def _usual_data_dir(intent: Intent, install: Install) -> str:
    beside_it = install.root.parent / "Strata-data"
    if not intent.mode.is_local:
        return str(beside_it)
    if os.path.isdir(pack := intent.previous.model_path or ""):
        return str(Path(pack).parents[1])
    if os.path.isdir(beside_it / "packs") and not install.packaged:
        return str(beside_it)
    return install.data_dir or str(beside_it)


def _paths(intent: Intent, install: Install, entry: Entry, data: PurePath) -> dict[str, PurePath]:
    """The model's files, by the flag or key that names each.

    Upstream's setup leaves the files that it finds elsewhere where they are, and only its config then says where.
    """
    paths = {
        "--pack": data / "packs" / entry.slug,
        "--native": data / "models" / entry.tag / entry.shard(1),
        "--mtp": data / "mtp/rt",
        "vision.mmproj": data / "models" / entry.projector,
    }
    written = layouts.read_object(install.config_folder / f"strata-{entry.slug}.json")
    own = intent.previous.generated if intent.keeps(entry.id) and "engine.data_dir" not in intent.changed else {}
    for config in (own, written) if intent.mode.is_local else ():
        for item, usual in paths.items():
            named = _named_in(config, item)
            if named and named.name == usual.name and exists(named) and not exists(usual):
                paths[item] = named
    return paths


def _named_in(config: Config, item: str) -> Path | None:
    if not isinstance(config.get("args"), list):
        return None
    text = flags_of(config, TEMPLATE).get(item) if item.startswith("-") else items_of(config, TEMPLATE).get(item)
    return Path(beside(config, str(text))) if text else None


def _two_up(path: str) -> str:
    """The folder two levels above a path, which may be spelled for another system."""
    return re.sub(r"([\\/][^\\/]+){2}[\\/]?$", "", path)


def images_of(config: Config) -> str | None:
    """Where a config has images encoded, if it takes them."""
    vision = config.get("vision")
    if not isinstance(vision, dict):
        return None
    return "gpu" if vision.get("gpu") else "cpu"


def read_config(config: Config) -> Values:
    """The settings that a config states."""
    found = spelled_out(config, TEMPLATE)
    if "exe" not in config:
        return found
    if "engine.path" not in found and config["exe"] != layouts.COMPONENT:
        found["engine.path"] = _two_up(config["exe"])
    if config.get("drafting") in ("off", "mtp", "dflash2"):
        found["model.draft"] = config["drafting"]
    if "engine.gpus" not in found and isinstance(roles := config.get("gpu_roles"), dict):
        found["engine.gpus"] = list(roles)
    found.setdefault("memory.kv_type", "fp16")
    if images := images_of(config):
        found["model.images"] = images
    if pack := flags_of(config, TEMPLATE).get("--pack"):
        tag = PureWindowsPath(pack).name.lower()
        found["model.id"] = next((e.id for e in ENTRIES if e.slug == tag and not config.get("arch")), tag)
        found["engine.data_dir"] = _two_up(beside(config, pack))
    return found


def recommended_size(machine: Machine, family: str) -> Recommendation:
    entries = [entry for entry in ENTRIES if entry.family == family]
    vram = next(map(hardware.vram_gib, hardware.ranked(machine)), 0)
    if default := entries[0].default:
        return Recommendation(f"{family}:{default}", "this family's default")
    ram = machine.usable_ram_gib
    if fitting := [entry for entry in entries if ram >= entry.ram_beside(vram)]:
        return Recommendation(fitting[-1].id, f"the largest size whose experts fit in {ram:.0f} GiB of RAM")
    return Recommendation(entries[0].id, f"the smallest size; {ram:.0f} GiB of RAM is tight for any")


def offers() -> list[Offer]:
    ranked = sorted(ENTRIES, key=lambda entry: (entry.arena, entry.family == "qwen"))
    return [Offer(entry.id, int(entry.download * GB), score=CATALOGUE.score) for entry in ranked]


def recommend(machine: Machine, settings: Settings) -> Recommendation:
    return recommended_size(machine, "qwen")
