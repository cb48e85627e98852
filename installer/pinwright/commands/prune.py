"""Free builds, caches and downloads that nothing needs."""

import click

from pinwright.pipeline import cleanup
from pinwright.pipeline.outcome import Outcome
from pinwright.profiles import transaction
from pinwright.system import home
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("prune --dry-run", "prune --yes")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@options.yes
def prune(terminal: Terminal, dry_run: bool, yes: bool) -> Result:
    terminal.require_consent(yes or dry_run)
    outcome = Outcome("prune", extra=cleanup.summary([]))
    if home.root().exists():
        with transaction.exclusive("prune", terminal.progress):
            survey = cleanup.unused()
            found = survey.unused
            outcome.notes += survey.kept
            outcome.extra = cleanup.summary(found)
            outcome.changed = bool(found) and not dry_run and (yes or _agrees(terminal, outcome))
            for each in found if outcome.changed else ():
                each.delete()
    return Result.of([outcome], _show)


def _agrees(terminal: Terminal, outcome: Outcome) -> bool:
    views.show_freed(terminal, outcome.extra, "These hold")
    return terminal.confirm("Delete them?", default=False)


def _show(terminal: Terminal, outcome: Outcome) -> None:
    views.show_freed(terminal, outcome.extra, "Freed" if outcome.changed else "Nothing was deleted. It would free")
    terminal.findings(outcome.findings)
