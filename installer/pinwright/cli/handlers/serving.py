"""`start`."""

import os

from pinwright.cli.handling import Options, the_profile
from pinwright.cli.terminal import Terminal
from pinwright.commands import start
from pinwright.config.address import url_of


def run_start(terminal: Terminal, options: Options) -> int:
    name = the_profile(options)
    launch, warnings = start.prepare(name)
    url = f"{url_of(launch.host, launch.port)}/v1"
    terminal.result({"name": name, "url": url}, warnings)
    terminal.progress.say(f"Starting {name} at {url}. Ctrl-C stops it.")
    if terminal.as_json:
        os.dup2(2, 1)
    start.become_engine(launch)
