"""List the models that fit, with the recommended one marked."""

from pathlib import Path

import click

from pinwright.errors import Hint, hint
from pinwright.pipeline.models import listing
from pinwright.pipeline.remembered import Row
from pinwright.request.as_options import as_options
from pinwright.system.units import short_tokens
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal
from pinwright.ui.views import rounded_size, rounded_speed

MOST_SHOWN = 8
LEGEND = "Score is capability. Speeds are estimates, in tokens/s. --all lists every model and engine."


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

    def show(terminal: Terminal) -> None:
        if every:
            for engine in dict.fromkeys(row["engine"] for row in rows):
                terminal.heading(engine)
                _show_engine(terminal, [row for row in rows if row["engine"] == engine])
            terminal.line()
        else:
            _show_table(terminal, _shortlist(rows))
            terminal.prose(LEGEND)
        asked = as_options({"model.use": use} if use else {})
        terminal.hint(hint(f"* is {recommended.why}", "setup", "--yes", "--model", "best", *asked))
        for note in notes:
            terminal.hint(Hint(note.message, note.hint.command if every else ()))

    return Result({"models": rows}, notes, show)


def _shortlist(rows: list[Row]) -> list[Row]:
    """Picks the recommended model, its neighbours in capability, and a few that are already on disk."""
    fitting = [row for row in rows if row["fits"] and not row["superseded"]]
    on_disk = [row for row in fitting if row["path"] and not row["about"]]
    listed = sorted((row for row in fitting if row["about"]), key=lambda row: -(row["score"] or 0))
    best = next((at for at, row in enumerate(listed) if row["recommended"]), 0)
    return listed[max(0, best - 2) :][:MOST_SHOWN] + on_disk


def _show_engine(terminal: Terminal, rows: list[Row]) -> None:
    """Prints the table of one engine's models that fit, and says why the others do not."""
    rows = [row for row in rows if row["path"] or not row["superseded"]]
    _show_table(terminal, [row for row in rows if row["fits"]])
    streamed = []
    too_large = []
    for row in rows:
        if row["fits"]:
            continue
        if row["path"]:
            terminal.prose(f"{row['id']}: {row['why']}", indent=2)
        elif row["from_disk_bytes"]:
            streamed.append(row["id"])
        else:
            too_large.append(row["id"])
    if streamed:
        terminal.prose(f"Only by streaming from disk, which is slow: {', '.join(streamed)}.", indent=2)
    if too_large:
        none_runs = len(too_large) == len(rows)
        terminal.prose(rows[0]["why"] if none_runs else f"Too large here: {', '.join(too_large)}.", indent=2)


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
