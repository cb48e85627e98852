"""List the models that fit, with the recommended one marked."""

from functools import partial
from pathlib import Path

import click

from pinwright.engines.datatypes import Recommendation
from pinwright.errors import Finding, hint
from pinwright.pipeline.models import listing
from pinwright.pipeline.remembered import Row
from pinwright.request.as_options import as_options
from pinwright.system.units import short_tokens
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright.ui.views import rounded_size, rounded_speed

MOST_SHOWN = 8


@options.command("models", "models --use coding", "models --all")
@click.option(
    "--use",
    type=click.Choice(["chat", "coding", "vision", "embedding"], case_sensitive=False),
    help="Only models for this.",
)
@click.option("--all", "every", is_flag=True, help="Every model of every engine, and all those on disk.")
@options.machine
def models(terminal: Terminal, use: str | None, every: bool, machine: Path | None) -> Result:
    rows, recommended, notes = listing(options.machine_of(machine), use, is_whole=every or terminal.as_json)
    asked = as_options({"model.use": use} if use else {})
    show = partial(_show, rows=rows, recommended=recommended, notes=notes, every=every, options=asked)
    return Result({"models": rows}, notes, show)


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
        terminal.prose("Score is capability. Speeds are estimates, in tokens/s. --all lists every model and engine.")
    terminal.hint(hint(f"* is {recommended.why}", "setup", "--yes", "--model", "best", *options))
    for note in notes:
        terminal.hint(hint(note.message, *(note.hint.command if every else ())))


def _shortlist(rows: list[Row]) -> list[Row]:
    """The recommended model, its neighbours in capability, and a few that are already on disk."""
    fitting = [row for row in rows if row["fits"] and not row["superseded"]]
    on_disk = [row for row in fitting if row["path"] and not row["about"]]
    listed = sorted((row for row in fitting if row["about"]), key=lambda row: -(row["score"] or 0))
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
            f"{row['score']:.0f}" if row["score"] else "",
            row["quant"] or "",
            "on disk" if row["path"] else rounded_size(row["bytes"]),
            short_tokens(row["context"]),
            rounded_speed(row["prompt_tps"]),
            rounded_speed(row["decode_tps"]),
        ]
        for row in rows
    ]
    terminal.table(["  Model", "Score", "Quant", "Download", "Context", "Prefill", "Decode"], cells)
