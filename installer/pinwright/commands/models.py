"""List the models that fit, and those already on disk."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from pinwright import disk, observe
from pinwright.engines import registry
from pinwright.engines.interface import Engine
from pinwright.errors import Failed, hint
from pinwright.machine.facts import Machine
from pinwright.mode import PLAN
from pinwright.models import gguf
from pinwright.profiles.profile import Profile
from pinwright.propose import planned
from pinwright.request.request import Request
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright.units import short_tokens, size


@options.command("models", "models --use coding")
@click.option(
    "--use",
    type=click.Choice(["chat", "coding", "vision", "embedding"], case_sensitive=False),
    help="Only models for this.",
)
@options.machine
def models(terminal: Terminal, use: str | None, machine: Path | None) -> Result:
    facts, rows = options.machine_of(machine), []
    for engine in registry.every():
        for offer in engine.offers():
            if use in (None, *offer.uses):
                known = {"uses": list(offer.uses), "bytes": offer.download_bytes, "superseded": offer.superseded}
                rows.append(_row(facts, engine, offer.id, use) | known)
        for name, path in () if machine else engine.discover().models:
            row = _row(facts, engine, name, None)
            if row["fits"] and _row(facts, engine, name, "vision")["fits"]:
                row["uses"].append("vision")
            if use in (None, *row["uses"]):
                length = sum(disk.size_of(path.with_name(shard)) for shard in gguf.shard_names(path.name))
                rows.append(row | {"bytes": length, "path": str(path)})
    return Result({"models": rows}, show=partial(_show, rows=rows))


def _row(machine: Machine, engine: Engine, model_id: str, use: str | None) -> dict[str, Any]:
    row: dict[str, Any] = {
        "id": model_id, "engine": engine.template.name, "uses": ["chat", "coding"], "bytes": 0, "fits": False,
        "context": None, "decode_tps": None, "path": None, "why": None, "superseded": False,
    }  # fmt: skip
    asked = {"engine.name": engine.template.name, "model.id": model_id, "model.use": use or "auto"}
    try:
        plan = planned(observe.intent(PLAN, machine, Request(asked), Profile("default", blank=True)))
    except Failed as error:
        return row | {"why": str(error).splitlines()[0]}
    if plan.model.embeds:
        row["uses"] = ["embedding"]
    here = plan.model.ready and plan.mode.is_local
    return row | {
        "fits": True,
        "context": plan.footprint.context,
        "decode_tps": plan.footprint.decode_tps,
        "path": str(plan.model.path) if here else None,
    }


def _show(terminal: Terminal, rows: list[dict[str, Any]]) -> None:
    for engine in dict.fromkeys(row["engine"] for row in rows):
        own = [row for row in rows if row["engine"] == engine and (row["path"] or not row["superseded"])]
        fitting = [row for row in own if row["fits"]]
        terminal.heading(engine)
        terminal.table(["Model", "For", "Size", "Context", "Tokens/s", "On disk"], [*map(_cells, fitting)])
        for row in own:
            if row["path"] and not row["fits"]:
                terminal.prose(f"{row['id']}: {row['why']}", indent=2)
        if unfit := [row for row in own if not row["fits"] and not row["path"]]:
            names = ", ".join(row["id"] for row in unfit)
            terminal.prose(f"Too large here: {names}." if fitting else unfit[0]["why"], indent=2)
    terminal.line()
    terminal.hint(hint("Speeds are estimates. Set one up with", "setup", "--yes", "--model", "MODEL"))


def _cells(row: dict[str, Any]) -> list[str]:
    speed = f"{row['decode_tps']:.{int(row['decode_tps'] < 10)}f}" if row["decode_tps"] else ""
    return [
        row["id"],
        ", ".join(row["uses"]),
        size(row["bytes"]),
        short_tokens(row["context"]),
        speed,
        "yes" if row["path"] else "",
    ]
