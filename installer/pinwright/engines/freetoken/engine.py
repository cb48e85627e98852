"""FreeToken's `ft serve`."""

import os
from pathlib import Path
from typing import Any

from pinwright.config.flags import Config, flags_of
from pinwright.engines.base import Engine, Plan, counting_prompts
from pinwright.engines.facts import Draft, Footprint, Install, Model, Offer, Review, Situation, Smoke
from pinwright.engines.freetoken import environment, planning, sources
from pinwright.engines.freetoken.planning import TEMPLATE
from pinwright.engines.freetoken.sources import ENTRIES, Checkpoint
from pinwright.errors import Finding
from pinwright.machine.ceilings import ceiling
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside
from pinwright.progress import Progress
from pinwright.request.reading import looks_like_path
from pinwright.request.settings import Settings, Values
from pinwright.units import GIB, size

CACHE_STATUS = "/v1/cache/status"


class FreeToken(Engine):
    template = TEMPLATE

    def locate(self, situation: Situation) -> Install:
        return environment.locate(self, situation)

    def describe(self, situation: Situation, install: Install, model_id: str) -> Model:
        return sources.describe(situation, model_id)

    def preflight(self, plan: Plan) -> None:
        environment.check_tools(plan.install, self.environment(plan.config))

    def offers(self) -> list[Offer]:
        return [Offer(entry.id, Checkpoint(entry.id, entry.config).size) for entry in ENTRIES]

    def pinnable(self, machine: Machine) -> list[str]:
        most = ceiling(machine, "register").bytes * planning.PIN_SHARE
        return [entry.id for entry in ENTRIES if Checkpoint(entry.id, entry.config).shape(set()).bank_bytes <= most]

    def recommend(self, machine: Machine, settings: Settings) -> tuple[str, str]:
        vram = max((gpu.vram_gib or 0 for gpu in machine.nvidia), default=0) * GIB
        pinnable = self.pinnable(machine)
        fitting = [
            e.id
            for e in ENTRIES
            if e.id in pinnable and planning.least_vram(Checkpoint(e.id, e.config).shape(set()), 8192) <= 0.6 * vram
        ]
        return (
            (fitting[-1], "the most capable model whose experts can all be pinned")
            if fitting
            else (ENTRIES[0].id, "the smallest model")
        )

    def generate(self, draft: Draft) -> Config:
        return planning.generate(self, draft)

    def size(self, draft: Draft, config: Config) -> Footprint:
        return planning.footprint(self, draft, config)

    def settings_in(self, config: Config) -> Values:
        found = super().settings_in(config)
        model = found.get("model.id")
        if model and (looks_like_path(model) or os.path.exists(beside(config, model))):
            found["model.id"] = beside(config, model)
        return found

    def fetch_engine(self, plan: Plan, progress: Progress) -> None:
        environment.create(plan.install, progress)

    def environment(self, config: Config) -> dict[str, str]:
        env = super().environment(config)
        # ninja lies beside ft, in an environment that nobody activates.
        return env | {"PATH": os.pathsep.join(filter(None, [os.path.dirname(config["exe"]), env.get("PATH")]))}

    def api_key(self, config: Config, install: Install) -> str | None:
        return super().api_key(config, install) if self.has("api-key", install) or not install.version else None

    def smoke(self, plan: Plan, port: int, log: Path) -> Smoke:
        body = {"model": "pinwright", "max_tokens": 24, "temperature": 0}
        prompts = counting_prompts(
            flags_of(plan.config, TEMPLATE).count("--max-prefill-length", 8192), plan.footprint.context
        )
        return Smoke(
            self.on_loopback(plan.config, port, without=["--shell-mode"]),
            # It answers 200 in every state, and a failed start exits as a clean stop does.
            {"path": "/health", "ready": {"status": "ok"}, "failed": {"status": "error"}},
            [{"path": "/v1/completions", "body": body | {"prompt": prompt}} for prompt in prompts],
            (CACHE_STATUS,),
        )

    def review(self, plan: Plan, log: str, reports: dict[str, Any]) -> Review:
        status = reports.get(CACHE_STATUS)
        units = ((status.get("geometry") or {}).get("unit_bytes") or {}) if isinstance(status, dict) else {}
        measured = {key: units[key] for key in plan.footprint.expected if isinstance(units.get(key), int)}
        notes = [
            Finding(
                "plan_differs",
                "info",
                f"The engine's {key} is {size(found)}, where {size(plan.footprint.expected[key])} was planned.",
            )
            for key, found in measured.items()
            if found != plan.footprint.expected[key]
        ]
        return Review([], notes, measured)


ENGINE = FreeToken()
