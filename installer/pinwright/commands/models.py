"""List the models that fit, with the recommended one marked."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click

from pinwright import __version__
from pinwright.engines import registry
from pinwright.engines.datatypes import Recommendation
from pinwright.engines.interface import Engine
from pinwright.errors import Failed, Finding, hint
from pinwright.machine.facts import Machine
from pinwright.pipeline import alternatives
from pinwright.pipeline.plan import trial_plan
from pinwright.request.as_options import as_options
from pinwright.request.request import DEFAULT_ENGINE, Request
from pinwright.store import gguf
from pinwright.system import disk
from pinwright.system.units import short_tokens, size
from pinwright.ui import options
from pinwright.ui.remembered import RememberedRows, Row
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright.ui.views import rounded_size, rounded_speed

MOST_SHOWN = 8
MOST_SHOWN_ON_DISK = 2
# These change from moment to moment, and no row depends on them.
FREE_NOW: dict[str, Any] = {
    "ram_available_gib": True,
    "host_ram_available_gib": True,
    "cgroup_headroom_gib": True,
    "commit_headroom_gib": True,
    "page_file_growth_gib": True,
    "disk": True,
    "gpus": {"__all__": {"vram_free_gib"}},
}


@options.command("models", "models --use coding", "models --all")
@click.option(
    "--use",
    type=click.Choice(["chat", "coding", "vision", "embedding"], case_sensitive=False),
    help="Only models for this.",
)
@click.option("--all", "every", is_flag=True, help="Every model of every engine, and all those on disk.")
@options.machine
def models(terminal: Terminal, use: str | None, every: bool, machine: Path | None) -> Result:
    facts, default, asked = options.machine_of(machine), registry.get(DEFAULT_ENGINE), {"model.use": use} if use else {}
    recommended = default.recommend(facts, Request(asked).settings(default.template))
    rows = []
    wants_all = every or terminal.as_json
    for engine in registry.every() if wants_all else [default]:
        rows += _catalogue_rows(facts, engine, use)
        if machine:
            continue
        if wants_all:
            on_disk = _remembered_rows(facts, engine)
            rows += [row for row in on_disk if use in (None, *row["uses"])]
        else:
            # Each of these reads its file's header, so the short list stops at the first that fit.
            found = (_row_on_disk(facts, engine, *each) for each in engine.discover().models)
            rows += islice((row for row in found if row["fits"] and use in (None, *row["uses"])), MOST_SHOWN_ON_DISK)
    for row in rows:
        row["recommended"] = (row["engine"], row["id"]) == (DEFAULT_ENGINE, recommended.id)
    notes = list(alternatives.beyond(facts, default, recommended, asked))
    show = partial(_show, rows=rows, recommended=recommended, notes=notes, every=every, options=as_options(asked))
    return Result({"models": rows}, notes, show)


def _catalogue_rows(machine: Machine, engine: Engine, use: str | None) -> list[Row]:
    rows = []
    for offer in engine.offers():
        if use in (None, *offer.uses):
            row = _row(machine, engine, offer.id, use)
            known = {"uses": list(offer.uses), "bytes": row["bytes"] or offer.download_bytes, "about": offer.about}
            rows.append(row | known | {"superseded": offer.superseded})
    return rows


def _remembered_rows(machine: Machine, engine: Engine) -> list[Row]:
    """Lists every model on disk. A row is planned again only if its files, the machine or the build have changed."""
    found = engine.discover().models
    if not found:
        return []
    starter = trial_plan(machine, {"engine.name": engine.template.name})
    build = str(starter) if isinstance(starter, Failed) else [starter.build, disk.stamp(Path(starter.build.exe))]
    remembered = RememberedRows(engine.template.name, [__version__, machine.model_dump(exclude=FREE_NOW), build])
    rows = []
    for name, path, has_projector in found:
        inputs = [name, path, has_projector, [disk.stamp(shard) for shard in _shards(path)]]
        rows.append(remembered.get(inputs, partial(_row_on_disk, machine, engine, name, path, has_projector)))
    remembered.save()
    return rows


def _shards(path: Path) -> list[Path]:
    return [path.with_name(shard) for shard in gguf.shard_names(path.name)]


def _row_on_disk(machine: Machine, engine: Engine, name: str, path: Path, has_projector: bool) -> Row:
    row = _row(machine, engine, name, None)
    if row["fits"] and has_projector and _row(machine, engine, name, "vision")["fits"]:
        row["uses"].append("vision")
    return row | {"bytes": sum(map(disk.size_of, _shards(path))), "path": str(path)}


def _row(machine: Machine, engine: Engine, model_id: str, use: str | None) -> Row:
    row: Row = {
        "id": model_id, "engine": engine.template.name, "uses": ["chat", "coding"], "about": "", "quant": None,
        "bytes": 0, "fits": False, "from_disk_bytes": 0, "context": None, "prompt_tps": None, "decode_tps": None,
        "path": None, "why": None, "superseded": False,
    }  # fmt: skip
    plan = trial_plan(machine, {"engine.name": engine.template.name, "model.id": model_id, "model.use": use or "auto"})
    if isinstance(plan, Failed):
        return row | {"why": str(plan).splitlines()[0]}
    footprint = plan.footprint
    return row | {
        "uses": ["embedding"] if plan.model.embeds else row["uses"],
        "quant": plan.model.quant,
        "bytes": plan.model.download_bytes,
        "fits": not footprint.from_disk,
        "from_disk_bytes": footprint.from_disk,
        "context": footprint.context,
        "prompt_tps": footprint.prompt_tps,
        "decode_tps": footprint.decode_tps,
        "path": str(plan.model.path) if plan.model.ready and plan.mode.is_local else None,
        "why": f"It would stream {size(footprint.from_disk)} from disk." if footprint.from_disk else None,
    }


def _show(
    terminal: Terminal,
    rows: list[Row],
    recommended: Recommendation,
    notes: list[Finding],
    every: bool,
    options: list[str],
) -> None:
    if every:
        for engine in dict.fromkeys(row["engine"] for row in rows):
            terminal.heading(engine)
            _show_all(
                terminal, [row for row in rows if row["engine"] == engine and (row["path"] or not row["superseded"])]
            )
        terminal.line()
    else:
        _show_table(terminal, _shortlist(rows))
        terminal.prose("Speeds are estimates, in tokens/s. --all lists every model and engine.")
    terminal.hint(hint(f"* is {recommended.why}", "setup", "--yes", "--model", "best", *options))
    for note in notes:
        terminal.hint(hint(note.message, *(note.hint.command if every else ())))


def _shortlist(rows: list[Row]) -> list[Row]:
    """The recommended model, its neighbours in capability, and a few that are already on disk."""
    fitting = [row for row in rows if row["fits"] and not row["superseded"]]
    on_disk = [row for row in fitting if row["path"] and not row["about"]]
    listed = [row for row in reversed(fitting) if row["about"]]
    best = next((at for at, row in enumerate(listed) if row["recommended"]), 0)
    return listed[max(0, best - 2) :][:MOST_SHOWN] + on_disk


def _show_all(terminal: Terminal, rows: list[Row]) -> None:
    _show_table(terminal, [row for row in rows if row["fits"]])
    others = [row for row in rows if not row["fits"]]
    for row in others:
        if row["path"]:
            terminal.prose(f"{row['id']}: {row['why']}", indent=2)
    if streamed := [row["id"] for row in others if row["from_disk_bytes"] and not row["path"]]:
        terminal.prose(f"Only by streaming from disk, which is slow: {', '.join(streamed)}.", indent=2)
    if unfit := [row for row in others if not row["from_disk_bytes"] and not row["path"]]:
        names = ", ".join(row["id"] for row in unfit)
        terminal.prose(f"Too large here: {names}." if len(unfit) < len(rows) else unfit[0]["why"], indent=2)


def _show_table(terminal: Terminal, rows: list[Row]) -> None:
    cells = [
        [
            f"{'*' if row['recommended'] else ' '} {row['id']}",
            row["quant"] or "",
            "on disk" if row["path"] else rounded_size(row["bytes"]),
            short_tokens(row["context"]),
            rounded_speed(row["prompt_tps"]),
            rounded_speed(row["decode_tps"]),
        ]
        for row in rows
    ]
    terminal.table(["  Model", "Quant", "Download", "Context", "Prefill", "Decode"], cells)
