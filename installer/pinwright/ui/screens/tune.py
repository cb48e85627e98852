"""The result of a tuning."""

from pinwright.errors import hint
from pinwright.pipeline.outcome import Outcome
from pinwright.ui import views
from pinwright.ui.terminal import Terminal


def show_tuning(terminal: Terminal, outcome: Outcome) -> None:
    """Prints the speed of each setting that was benchmarked, and the change that was kept."""
    tuned = outcome.extra.get("tuning", {})
    rows = tuned.get("candidates", [])
    if len(rows) > 1:
        terminal.heading(f"{outcome.name}: tokens/s, the median of each setting's turns")
        columns = {"prompt_tps": "Prefill", "decode_tps": "Decode"}
        if any(row["conversation_seconds"] for row in rows):
            columns["conversation_seconds"] = "Conversation, s"
        cells = [
            [
                " ".join(row["differs"]) or "as it was",
                *(f"{row[key]:.1f}" if row[key] else "" for key in columns),
                str(row["turns"]),
                "kept" if number == tuned["chosen"] else row["status"].replace("measured", "").replace("_", " "),
            ]
            for number, row in enumerate(rows)
        ]
        terminal.table(["Settings", *columns.values(), "Turns", ""], cells)
    if outcome.changed and outcome.plan:
        views.show_changes(terminal, outcome.plan)
        terminal.line()
        terminal.hint(hint("To undo it", "rollback", outcome.name))
    terminal.findings(outcome.findings)
