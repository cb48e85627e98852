"""Free builds, caches and downloads that nothing needs."""

from typing import Any

import click

from pinwright.pipeline import cleanup
from pinwright.pipeline.outcome import Outcome
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("prune --dry-run", "prune --yes")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@options.yes
def prune(terminal: Terminal, dry_run: bool, yes: bool) -> Result:
    terminal.require_consent(yes or dry_run)

    def may_delete(summary: dict[str, Any]) -> bool:
        if dry_run or yes:
            return not dry_run
        views.show_freed(terminal, summary, "These take up")
        return terminal.confirm("Delete them?", default=False)

    return Result.of([cleanup.prune(may_delete, terminal.progress)], _show)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    views.show_freed(terminal, outcome.extra, "Freed" if outcome.changed else "Nothing was deleted. It would free")
    terminal.findings(outcome.findings)
