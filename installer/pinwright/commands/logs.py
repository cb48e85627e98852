"""Show the log of the running or last engine."""

import contextlib
from itertools import chain

import click

from pinwright.engines import registry
from pinwright.errors import Finding
from pinwright.profiles.profile import Profile
from pinwright.serving import liveness
from pinwright.serving import logs as log_files
from pinwright.serving.endpoint import api_key
from pinwright.system import redact
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal

LONGEST_LINE = 4000


@options.command("logs", "logs coder --follow")
@options.profile
@click.option("--follow", "-f", is_flag=True, help="Go on until the engine ends.")
def logs(terminal: Terminal, name: str | None, follow: bool) -> Result:
    profile = Profile.existing(name or liveness.likeliest_profile())
    record, config = profile.contents()
    api_key(config, registry.get(record.state.engine).template)  # so that the keys in a key file are masked too
    lines = [redact.excerpt(line, LONGEST_LINE) for line in log_files.text(profile.name, config).splitlines()]
    notes = [] if lines else [Finding("no_log", "info", f"{profile.name} has written no log yet.")]

    def show(terminal: Terminal) -> None:
        terminal.findings(notes, err=True)
        coming = log_files.follow(profile.name, lambda: liveness.process(profile.name)) if follow else ()
        with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
            for line in chain(lines, (redact.excerpt(line, LONGEST_LINE) for line in coming)):
                terminal.line(line)

    data = {"name": profile.name, "path": str(log_files.path_of(profile.name)), "log": "\n".join(lines)}
    return Result(data, notes, show)
