"""`models`: the catalogues, and the files already on disk, each planned for this machine."""

from typing import Any

from pinwright import observe
from pinwright.engines import registry
from pinwright.engines.interface import Engine
from pinwright.errors import Failed
from pinwright.files import stamp
from pinwright.machine.facts import Machine
from pinwright.models import gguf
from pinwright.profiles.profile import Profile
from pinwright.propose import planned
from pinwright.request.request import Request


def models(machine: Machine, use: str | None) -> list[dict[str, Any]]:
    rows = []
    for engine in registry.every():
        offers = [offer for offer in engine.offers() if use in (None, *offer.uses)]
        rows += [
            _row(machine, engine, offer.id, use)
            | {"uses": list(offer.uses), "bytes": offer.download_bytes, "superseded": offer.superseded}
            for offer in offers
        ]
        for name, path in [] if machine.file else engine.found_models():
            length = sum((stamp(path.with_name(shard)) or [0])[0] for shard in gguf.shard_names(path.name))
            row = _row(machine, engine, name, None)
            if row["fits"] and _row(machine, engine, name, "vision")["fits"]:
                row["uses"].append("vision")
            if use in (None, *row["uses"]):
                rows.append(row | {"bytes": length, "path": str(path)})
    return rows


def _row(machine: Machine, engine: Engine, model_id: str, use: str | None) -> dict[str, Any]:
    row: dict[str, Any] = {
        "id": model_id, "engine": engine.template.name, "uses": ["chat", "coding"], "bytes": 0, "fits": False,
        "context": None, "decode_tps": None, "path": None, "why": None, "superseded": False,
    }  # fmt: skip
    asked = {"engine.name": engine.template.name, "model.id": model_id, "model.use": use or "auto"}
    try:
        plan = planned(observe.intent(machine, Request(asked), Profile("default", blank=True)))
    except Failed as error:
        return row | {"why": str(error).splitlines()[0]}
    if plan.model.embeds:
        row["uses"] = ["embedding"]
    here = plan.model.ready and not machine.file
    return row | {
        "fits": True,
        "context": plan.footprint.context,
        "decode_tps": plan.footprint.decode_tps,
        "path": str(plan.model.path) if here else None,
    }
