"""Strata, started through its server and never through the wrappers that would strip --kv-resident."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from pinwright.config.flags import Config, flags_of
from pinwright.engines.base import Engine, Plan, counting_prompts
from pinwright.engines.facts import Command, Draft, Footprint, Install, Model, Offer, Review, Situation, Smoke
from pinwright.engines.strata import locate, planning, sizing, upstream
from pinwright.engines.strata.catalogue import CATALOGUE, ENTRIES, TEMPLATE
from pinwright.errors import BadInput
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside, spelled
from pinwright.progress import Progress
from pinwright.request.settings import Settings, Values
from pinwright.texts import suggestion
from pinwright.units import GB

STREAMING_ON = "cells per QSA layer in VRAM"


class Strata(Engine):
    template = TEMPLATE
    contexts = (8192, 32768, 65536, 131072, 262144, 524288, 1048576)

    def locate(self, situation: Situation) -> Install:
        return locate.locate(self, situation)

    def describe(self, situation: Situation, install: Install, model_id: str) -> Model:
        machine, wanted = situation.machine, re.sub(r"\s", "", model_id.lower())
        entry = next((e for e in ENTRIES if wanted in (e.id.lower(), e.tag.lower())), None)
        if wanted in CATALOGUE.families:
            entry = planning.recommended_size(machine, wanted)[0]
        if not entry and (not situation.config or "model.id" in situation.changed):
            ids = [e.id for e in ENTRIES]
            raise BadInput(
                "unknown_model",
                f"model.id: {model_id} is not one of Strata's models: {', '.join(ids)}.",
                suggestion(model_id, ids),
            )
        if not entry:
            return Model(model_id, machine.path(model_id), None)
        data = self._data_folder(situation, install)
        pack = data / "packs" / entry.tag.lower()
        had = sum(path.stat().st_size for path in Path(data, "models", entry.tag).glob("*.gguf*"))
        ready = os.path.exists(pack)
        return Model(entry.id, pack, entry, None, 0 if ready else max(0, int(entry.size.download * GB) - had), ready)

    def _data_folder(self, situation: Situation, install: Install) -> PurePath:
        machine, settings = situation.machine, situation.settings
        known = {} if machine.file else locate.upstream_settings()
        moved = known.get("data_dir") if str(install.root) in (known.get("installs") or ()) else None
        usual = str(moved or install.root.parent / "Strata-data")
        return spelled(machine, settings.choose("engine.data_dir", usual, "where upstream's setup keeps it"))

    def adoptable(self) -> list[Path]:
        return locate.findable_configs()

    def recognises(self, config: Config) -> bool:
        return super().recognises(config) or config["exe"] == locate.COMPONENT or "--pack" in config["args"]

    def offers(self) -> list[Offer]:
        return [
            Offer(entry.id, int(entry.size.download * GB))
            for entry in sorted(ENTRIES, key=lambda e: (e.size.arena, e.family_name == "qwen"))
        ]

    def recommend(self, machine: Machine, settings: Settings) -> tuple[str, str]:
        entry, why = planning.recommended_size(machine, "qwen")
        return entry.id, why

    def generate(self, draft: Draft) -> Config:
        return planning.Planner(self, draft).config()

    def size(self, draft: Draft, config: Config) -> Footprint:
        return sizing.footprint(self, draft, config)

    def conditions(self, machine: Machine, config: Config) -> set[str]:
        cards = len(str(config.get("gpu", 0)).split(","))
        return planning.conditions(
            machine, cards, flags_of(config, TEMPLATE).get("--kv"), config.get("backend") == "hip"
        )

    def settings_in(self, config: Config) -> Values:
        found, flags = super().settings_in(config), flags_of(config, TEMPLATE)
        if "exe" not in config:
            return found
        if "engine.path" not in found and config["exe"] != locate.COMPONENT:
            found["engine.path"] = re.sub(r"([\\/][^\\/]+){2}$", "", config["exe"])
        found.setdefault("memory.kv_type", "fp16")
        if isinstance(vision := config.get("vision"), dict):
            found["model.images"] = "gpu" if vision.get("gpu") else "cpu"
        if pack := flags.get("--pack"):
            tag = PureWindowsPath(pack).name.lower()
            found["model.id"] = next((e.id for e in ENTRIES if e.tag.lower() == tag and not config.get("arch")), tag)
            found["engine.data_dir"] = re.sub(r"([\\/][^\\/]+){2}[\\/]?$", "", beside(config, pack))
        return found

    def how_to_reach(self, version: str, install: Install) -> str:
        return (
            f"Update the engine to {version} or newer with upstream's update.sh or UPDATE.bat in {install.root}, "
            "change engine.version if it is set, then: pinwright setup --update"
        )

    def missing(self, plan: Plan) -> list[str]:
        return upstream.missing(plan)

    def disk_needed(self, plan: Plan) -> int:
        return upstream.disk_needed(plan)

    def consent(self, plan: Plan) -> tuple[str, str] | None:
        return ("engine.run_upstream_setup", upstream.describe(plan)) if self.missing(plan) else None

    def fetchers(self, plan: Plan, progress: Progress) -> list[Callable[[], None]]:
        return [partial(self.fetch_engine, plan, progress)] if self.missing(plan) else []

    def fetch_engine(self, plan: Plan, progress: Progress) -> None:
        upstream.run(plan, progress)

    def command(self, config: Config, config_path: Path) -> Command:
        root = Path(os.path.expanduser(self.settings_in(config).get("engine.path", ".")))
        # The server's default engine is a mock that answers everything, and its default port ignores the config.
        argv = [*map(str, locate.server_of(root)), "--engine", "strata", "--config", str(config_path)]
        return Command([*argv, "--port", str(self.address(config)[1])], self.environment(config), str(root))

    def api_key(self, config: Config, install: Install) -> str | None:
        return config.get("api_key") or super().api_key(config, install)

    def smoke(self, plan: Plan, port: int, log: Path) -> Smoke:
        config = {
            key: value
            for key, value in plan.config.items()
            if key not in ("lazy_load", "open_browser", "allowed_hosts")
        }
        body = {"model": "strata", "max_tokens": 64, "temperature": 0, "reasoning_effort": "none"}
        prompts = counting_prompts(
            sizing.prefill_chunk(plan.flags), plan.footprint.context, "Reply with only the next five numbers: "
        )
        return Smoke(
            config | {"host": "127.0.0.1", "port": port, "log": str(log)},
            {"path": "/health", "ready": {"status": "ok", "service": "strata"}},
            [
                {"path": "/v1/chat/completions", "body": body | {"messages": [{"role": "user", "content": p}]}}
                for p in prompts
            ],
        )

    def review(self, plan: Plan, log: str, reports: dict[str, Any]) -> Review:
        planned = any(pin.name == "kv" for pin in plan.footprint.pins)
        off = planned and STREAMING_ON not in log
        return Review(
            [("kv_streaming_off", "the engine's log has no line that says that streaming is on")] * off, [], {}
        )


ENGINE = Strata()
