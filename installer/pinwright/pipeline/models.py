"""What each model would get on this machine: the rows that `models` lists."""

from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pinwright import __version__
from pinwright.engines import registry
from pinwright.engines.datatypes import Recommendation
from pinwright.engines.interface import Engine
from pinwright.errors import Failed, Finding
from pinwright.machine.facts import Machine
from pinwright.pipeline import alternatives
from pinwright.pipeline.plan import trial_plan
from pinwright.pipeline.remembered import RememberedRows, Row
from pinwright.request.request import DEFAULT_ENGINE, Request
from pinwright.store import gguf
from pinwright.system import disk
from pinwright.system.units import size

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


class Listing(NamedTuple):
    rows: list[Row]
    recommended: Recommendation
    notes: list[Finding]


def listing(machine: Machine, use: str | None, is_whole: bool) -> Listing:
    """Plans each model. The short list has only the default engine's, and a few of those on disk."""
    default = registry.get(DEFAULT_ENGINE)
    asked = {"model.use": use} if use else {}
    recommended = default.recommend(machine, Request(asked).settings(default.template))
    rows = []
    for engine in registry.every() if is_whole else [default]:
        rows += _catalogue_rows(machine, engine, use)
        if machine.file:
            continue
        if is_whole:
            rows += [row for row in _remembered_rows(machine, engine) if use in (None, *row["uses"])]
        else:
            # Each of these reads its file's header, so the short list stops at the first that fit.
            found = (_row_on_disk(machine, engine, *each) for each in engine.discover().models)
            rows += islice((row for row in found if row["fits"] and use in (None, *row["uses"])), MOST_SHOWN_ON_DISK)
    for row in rows:
        row["recommended"] = (row["engine"], row["id"]) == (DEFAULT_ENGINE, recommended.id)
    return Listing(rows, recommended, list(alternatives.beyond(machine, default, recommended, asked)))


def _catalogue_rows(machine: Machine, engine: Engine, use: str | None) -> list[Row]:
    """Returns a row for each model in the engine's catalogue that suits the use."""
    rows = []
    for offer in engine.offers():
        if use in (None, *offer.uses):
            row = _row(machine, engine, offer.id, use)
            known = {"uses": list(offer.uses), "bytes": row["bytes"] or offer.download_bytes, "about": offer.about}
            rows.append(row | known | {"superseded": offer.superseded, "score": offer.score or None})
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
    """Plans one model on this machine, and returns its row."""
    row: Row = {
        "id": model_id, "engine": engine.template.name, "uses": ["chat", "coding"], "about": "", "quant": None,
        "bytes": 0, "fits": False, "from_disk_bytes": 0, "context": None, "prompt_tps": None, "decode_tps": None,
        "path": None, "why": None, "superseded": False, "score": None,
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
