"""llama.cpp's llama-server."""

import os
from pathlib import Path
from typing import Any

from pinwright import files
from pinwright.config.flags import Config, flags_of
from pinwright.engines import installs
from pinwright.engines.base import UNPACKED, Engine, Plan, counting_prompts
from pinwright.engines.facts import Answer, Draft, Footprint, Install, Model, Offer, Review, Situation, Smoke
from pinwright.engines.llamacpp import binary, locate, planning, review, sources
from pinwright.engines.llamacpp.catalogue import CATALOGUE, TEMPLATE
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside
from pinwright.models import starter
from pinwright.progress import Progress
from pinwright.request.settings import Settings, Values

# A trial keeps its own log, and speaks plain HTTP at the root.
NOT_IN_TRIALS = (
    "--log-file",
    "--log-disable",
    "--verbosity",
    "--log-colors",
    "--ssl-key-file",
    "--ssl-cert-file",
    "--api-prefix",
)


class LlamaCpp(Engine):
    template = TEMPLATE

    def locate(self, situation: Situation) -> Install:
        return locate.locate(self, situation)

    def describe(self, situation: Situation, install: Install, model_id: str) -> Model:
        return sources.describe(situation, model_id)

    def refusal(self, config: Config) -> tuple[str, str] | None:
        quiet = config | {
            "args": flags_of(config, TEMPLATE).without({"--log-file"}).words
        }  # parsing it empties the file
        return binary.refusal(*self.command(quiet, Path()))

    def offers(self) -> list[Offer]:
        return [
            Offer(entry.id, starter.SOURCE.size if entry.repo == starter.SOURCE.repo else entry.bytes)
            for entry in CATALOGUE.models
        ]

    def recommend(self, machine: Machine, settings: Settings) -> tuple[str, str]:
        best = planning.best_model(machine, settings)
        return (
            (best.id, best.why)
            if best and best.converses
            else (CATALOGUE.models[0].id, "larger models would be slow here")
        )

    def default_model(self, machine: Machine, settings: Settings) -> tuple[str, str]:
        return CATALOGUE.models[0].id, "the starter: a small download that proves the set-up"

    def upgrade(self, machine: Machine, settings: Settings) -> tuple[str, str] | None:
        best = planning.best_model(machine, settings)
        return (best.id, best.why) if best else None

    def generate(self, draft: Draft) -> Config:
        return planning.generate(self, draft)

    def size(self, draft: Draft, config: Config) -> Footprint:
        return planning.footprint(self, draft, config)

    def settings_in(self, config: Config) -> Values:
        found = super().settings_in(config)
        if "model.id" in found:
            found["model.id"] = beside(config, found["model.id"])
        return found

    def api_key(self, config: Config, install: Install) -> str | None:
        listed = flags_of(config, TEMPLATE).get("--api-key-file")
        path = beside(config, listed)
        if listed and os.path.isfile(path):
            return next(iter(files.read_text(Path(path)).split()), None)
        return super().api_key(config, install) or listed or None

    def fetch_engine(self, plan: Plan, progress: Progress) -> None:
        from pinwright.engines.llamacpp import conda

        install, version = plan.install, str(plan.install.version)
        variant = locate.channel_variants(plan.machine, install.backend, version)[version]
        files.require_disk(Path(install.root), UNPACKED * install.download_bytes, "llama.cpp")
        with installs.installing(Path(install.root), version):
            conda.install(conda.Build(version, variant), Path(install.root), progress)

    def fetch_model(self, plan: Plan, progress: Progress) -> None:
        if plan.model.download == starter.STARTER:
            starter.fetch(progress)
        else:
            super().fetch_model(plan, progress)

    def smoke(self, plan: Plan, port: int, log: Path) -> Smoke:
        verbose = ["--verbosity", "4"] if self.has("quiet-log", plan.install) else []
        per_slot = plan.footprint.context // max(1, plan.flags.count("--parallel", 1))
        body = {"n_predict": 16, "temperature": 0, "cache_prompt": False}
        prompts = counting_prompts(plan.flags.count("--ubatch-size", 512), per_slot)
        return Smoke(
            self.on_loopback(plan.config, port, *verbose, without=NOT_IN_TRIALS),
            {"path": "/health", "ready": {"status": "ok"}},
            [{"path": "/completion", "body": body | {"prompt": prompt}} for prompt in prompts],
        )

    def answer(self, reply: Any) -> Answer:
        speed = reply.get("timings", {}).get("predicted_per_second")
        return Answer(reply["content"], reply.get("tokens_evaluated", 0), reply.get("tokens_predicted", 0), speed)

    def review(self, plan: Plan, log: str, reports: dict[str, Any]) -> Review:
        return review.review(plan, log)


ENGINE = LlamaCpp()
