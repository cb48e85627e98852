"""`validate`."""

from dataclasses import replace

from pinwright.cli import junit
from pinwright.cli.handling import Options, finish, machine_of, request_of
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import show_validate
from pinwright.commands import validate
from pinwright.commands.outcome import Outcome
from pinwright.errors import BadInput, Failed
from pinwright.measure.checks import Check, completed


def run_validate(terminal: Terminal, options: Options) -> int:

    outcomes = []
    for machine_file in options["machines"] or [None]:
        try:
            machine, request = machine_of(machine_file), request_of(options)
            found = [
                outcome
                for path in options["files"] or [None]
                for outcome in validate.validate(machine, request, path, options["require"], terminal.progress)
            ]
        except BadInput as error:  # the report says so too, and the other machines are still checked
            found = [
                Outcome("request", error=error, checks=completed([Check("config", "failed", str(error))], "bad input"))
            ]
        outcomes += [
            replace(o, name=f"{o.name} on {machine_file}", machine=str(machine_file)) if machine_file else o
            for o in found
        ]
    if options["junit"]:
        try:
            junit.write(options["junit"], outcomes, options["ci"], options["require"])
        except OSError as error:
            outcomes[-1].fail(Failed("not_writable", f"Cannot write the report {options['junit']}: {error.strerror}."))
    return finish(terminal, outcomes, options, show_validate, "results" if len(outcomes) > 1 else None)
