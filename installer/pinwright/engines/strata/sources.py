"""Strata's models: which suits a machine, where one lies, and what a config says about it."""

import os
import re
from pathlib import Path, PureWindowsPath

from pinwright.config.address import spelled_out
from pinwright.config.flags import Config, flags_of
from pinwright.engines.build import Build
from pinwright.engines.interface import Intent
from pinwright.engines.strata import layouts
from pinwright.engines.strata.build import strata_build
from pinwright.engines.strata.catalogue import CATALOGUE, ENTRIES, TEMPLATE, Entry
from pinwright.engines.values import Model, Offer, Recommendation
from pinwright.errors import BadInput
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside, spelled
from pinwright.request.settings import Settings, Values
from pinwright.texts import suggestion
from pinwright.units import GB


def read_model(intent: Intent, build: Build, model_id: str) -> Model:
    machine, wanted = intent.machine, re.sub(r"\s", "", model_id.lower())
    entry = next((e for e in ENTRIES if wanted in (e.id.lower(), e.tag.lower())), None)
    if wanted in CATALOGUE.families:
        entry = recommended_size(machine, wanted)[0]
    if not entry and (not intent.config or "model.id" in intent.changed):
        ids = [e.id for e in ENTRIES]
        raise BadInput(
            "unknown_model",
            f"model.id: {model_id} is not one of Strata's models: {', '.join(ids)}.",
            suggestion(model_id, ids),
        )
    if not entry:
        return Model(model_id, machine.path(model_id), None)
    install = strata_build(build).install
    usual = str((install.data_dir if intent.mode.is_local else None) or install.root.parent / "Strata-data")
    data = spelled(machine, intent.settings["engine.data_dir"] or usual)
    pack = data / "packs" / entry.tag.lower()
    had = sum(path.stat().st_size for path in Path(data, "models", entry.tag).glob("*.gguf*"))
    ready = os.path.exists(pack)
    return Model(
        entry.id,
        pack,
        entry,
        None,
        0 if ready else max(0, int(entry.size.download * GB) - had),
        ready,
        quant=entry.size_name,
        reasons={"engine.data_dir": (usual, "where upstream's setup keeps it")},
    )


def read_config(config: Config) -> Values:
    found, flags = spelled_out(config, TEMPLATE), flags_of(config, TEMPLATE)
    if "exe" not in config:
        return found
    if "engine.path" not in found and config["exe"] != layouts.COMPONENT:
        found["engine.path"] = re.sub(r"([\\/][^\\/]+){2}$", "", config["exe"])
    if config.get("drafting") in ("off", "mtp", "dflash2"):
        found["model.draft"] = config["drafting"]
    if "engine.gpus" not in found and isinstance(roles := config.get("gpu_roles"), dict):
        found["engine.gpus"] = list(roles)
    found.setdefault("memory.kv_type", "fp16")
    if isinstance(vision := config.get("vision"), dict):
        found["model.images"] = "gpu" if vision.get("gpu") else "cpu"
    if pack := flags.get("--pack"):
        tag = PureWindowsPath(pack).name.lower()
        found["model.id"] = next((e.id for e in ENTRIES if e.tag.lower() == tag and not config.get("arch")), tag)
        found["engine.data_dir"] = re.sub(r"([\\/][^\\/]+){2}[\\/]?$", "", beside(config, pack))
    return found


def recommended_size(machine: Machine, family: str) -> tuple[Entry, str]:
    entries = [entry for entry in ENTRIES if entry.family_name == family]
    if default := CATALOGUE.families[family].default:
        return next(entry for entry in entries if entry.size_name == default), "this family's default"
    if fitting := [entry for entry in entries if machine.usable_ram_gib >= entry.size.ram]:
        return fitting[-1], f"the largest size whose experts fit in {machine.usable_ram_gib:.0f} GiB of RAM"
    return entries[0], f"the smallest size; {machine.usable_ram_gib:.0f} GiB of RAM is tight for any"


def offers() -> list[Offer]:
    ranked = sorted(ENTRIES, key=lambda entry: (entry.size.arena, entry.family_name == "qwen"))
    return [Offer(entry.id, int(entry.size.download * GB)) for entry in ranked]


def recommend(machine: Machine, settings: Settings) -> Recommendation:
    entry, why = recommended_size(machine, "qwen")
    return Recommendation(entry.id, why)
