"""Show what setup would do, and change nothing."""

from pathlib import Path
from typing import Any

from pinwright.exports.manifest import plannable
from pinwright.pipeline.preview import preview
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.screens.plan import result_of
from pinwright.ui.terminal import Terminal


@options.command("plan --model best", "plan --engine strata --context 1M", "plan --update")
@options.update
@options.request
@options.machine
@options.verbose
def plan(terminal: Terminal, machine: Path | None, **asked: Any) -> Result:
    facts = options.machine_of(machine)
    request = options.request_of(asked, facts)
    return result_of(preview(facts, plannable(request)), request)
