"""Check a profile, a request, or engine config FILES.

It installs nothing and repairs nothing.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from pinwright.checks.check import DEEP_NAMES
from pinwright.errors import BadInput, Failed
from pinwright.exports.manifest import checkable
from pinwright.pipeline.validate import Validator, unreadable
from pinwright.ui import junit, options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command(
    "validate", "validate --ci --from team.toml --machine a.json --machine b.json", "validate strata-iq3_s.json"
)
@click.argument("files", type=options.FILE, nargs=-1)
@options.request
@click.option(
    "--machine", "machines", type=options.FILE, multiple=True, help="Predict for this machine file. May be repeated."
)
@click.option("--deep", is_flag=True, help="Fill the whole planned context, and check the answers there.")
@options.ci
@click.option("--junit", "report", type=options.FILE, help="Write a JUnit XML report.")
@options.require
def validate(
    terminal: Terminal,
    files: tuple[Path, ...],
    machines: tuple[Path, ...],
    deep: bool,
    ci: bool,
    report: Path | None,
    require: tuple[str, ...],
    **asked: Any,
) -> Result:
    deep = deep or any(name in DEEP_NAMES for name in require)
    outcomes = []
    for machine_file in machines or [None]:
        try:
            machine = options.machine_of(machine_file)
            validator = Validator(machine, replace(options.request_of(asked, machine), deep=deep), terminal.progress)
            found = [outcome for path in files for outcome in validator.file(path, require)]
            if not files:
                requests = checkable(validator.request)
                found = [replace(validator, request=request).request_or_profile() for request in requests]
        except BadInput as error:  # the report says so too, and the other machines are still checked
            found = [unreadable("request", error)]
        if machine_file:
            for outcome in found:
                outcome.name += f" on {machine_file}"
                outcome.machine_file = str(machine_file)
        outcomes += found
    if report:
        try:
            junit.write(report, outcomes, ci, require)
        except OSError as error:
            outcomes[-1].error = Failed("not_writable", f"Cannot write the report {report}: {error.strerror}.")
    return Result.of(outcomes, views.show_checks, "results" if len(outcomes) > 1 else None, ci, require)
