"""`tune`."""

from pinwright import home
from pinwright.cli.handling import Options, finish, machine_of, the_profile
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import show_changes, show_table
from pinwright.commands.outcome import Outcome
from pinwright.commands.tune import Tune


def run_tune(terminal: Terminal, options: Options) -> int:
    outcome = Tune(machine_of(None), the_profile(options), options["budget"], terminal.progress).run()
    return finish(terminal, [outcome], options, show_tune)


def show_tune(terminal: Terminal, outcome: Outcome) -> None:
    tuned = outcome.extra.get("tuning", {})
    if len(rows := tuned.get("candidates", [])) > 1:
        terminal.heading(f"{outcome.name}: tokens a second, the median of its turns")
        cells = [
            [
                " ".join(row["differs"]) or "as it was",
                *(f"{row[key]:.1f}" if row[key] else "" for key in ("prompt_tps", "decode_tps")),
                str(row["turns"]),
                "kept" if number == tuned["chosen"] else row["status"].replace("measured", "").replace("_", " "),
            ]
            for number, row in enumerate(rows)
        ]
        show_table(terminal, ["Settings", "Prompt", "Decode", "Turns", ""], cells)
    if outcome.changed and outcome.plan:
        show_changes(terminal, outcome.plan)
        terminal.line()
        terminal.prose(f"To undo it: pinwright rollback {home.quote(outcome.name)}")
    terminal.findings(outcome.findings)
