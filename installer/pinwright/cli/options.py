"""The command line. Only click is imported here, so that --help and completion are quick."""

import atexit
import gc
import io
import json
import os
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

from pinwright import __version__, secrets

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
FILE = click.Path(dir_okay=False, path_type=Path)
CHECKS = click.Choice(["config", "pins", "memory-decode", "engine-decode", "exposure"], case_sensitive=False)


GROUPS = {
    "Set up": "setup models adopt plan tune",
    "Use": "start stop status logs connect serve service",
    "Check and mend": "validate explain rollback detect probe",
    "Tidy up, and automate": "remove prune schema",
}


class Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, words in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{word:<8}", self.commands[word].get_short_help_str(68)) for word in words.split()]
                )

    def main(self, *args: Any, **kwargs: Any) -> Any:
        secrets.remember_inherited(os.environ)
        words = list(kwargs.get("args") or sys.argv[1:])
        secrets.remember_named([*words, *(" ".join(pair) for pair in pairwise(words) if "." in pair[0])])
        try:
            sys.exit(super().main(*args, **{**kwargs, "standalone_mode": False, "windows_expand_args": False}))
        except click.ClickException as error:
            error.show(shown := io.StringIO())
            click.echo(secrets.mask(shown.getvalue()), err=True, nl=False)
            if "--json" in sys.argv:
                finding = {
                    "cause": "usage",
                    "severity": "error",
                    "message": secrets.mask(error.format_message()),
                    "remedy": "",
                }
                click.echo(json.dumps({"findings": [finding]}))
            sys.exit(2)
        except click.Abort:
            sys.exit(130)


def profile_names(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from pinwright import home

    return sorted(
        path.parent.name for path in home.root().glob("profiles/*/record.json") if path.parent.name.startswith(start)
    )


def _engines(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from pinwright import shipped

    return [name for name in shipped.engine_names() if name.startswith(start)]


def _keys(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from pinwright import files
    from pinwright.request import keys

    return [f"{key}=" for key in files.dotted_keys(keys.Keys) if "." in key and key.startswith(start)]


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")
name = click.option("--name", metavar="NAME", shell_complete=profile_names, help="The profile.  [default: default]")
profile = click.argument("profile", required=False, shell_complete=profile_names)
engine = click.option(
    "--engine", metavar="NAME", shell_complete=_engines, help="Such as llama.cpp, strata or freetoken."
)
machine = click.option("--machine", type=FILE, help="Assume the machine that this file describes, and run nothing.")
yes = click.option("--yes", "-y", is_flag=True, help="Never ask; take the recommendations.")
update = click.option("--update", is_flag=True, help="Upgrade the engine and config of every profile, or of --name.")
ci = click.option("--ci", is_flag=True, help="Plain output, no prompts, and `degraded` exits 1.")
require = click.option("--require", type=CHECKS, multiple=True, help="Exit 77 if this check could not run.")
sets = click.option(
    "--set", "sets", metavar="KEY=VALUE", multiple=True, shell_complete=_keys, help="Any key of the TOML file, dotted."
)
request: list[Decorator] = [
    name,
    engine,
    click.option("--model", metavar="ID", help="A catalogue id, a hub repository[:quant], or a local file or folder."),
    click.option("--context", metavar="TOKENS", help="Such as 8192, 128K or 1M."),
    sets,
    click.option("--from", "from_files", type=FILE, multiple=True, help="A TOML request. Later files win."),
]


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\b\nExample:\n  pinwright setup --yes",
)
@click.version_option(__version__, prog_name="pinwright", message="%(prog)s %(version)s")
def main() -> None:
    """Set up a local LLM engine, and prove that it works."""


def command(handler: str, summary: str, examples: list[str], *options: Decorator) -> None:
    module, _, word = handler.partition(":")

    def run(**values: Any) -> int:
        # Imports make many objects and no garbage. Collecting them, now and at exit, was a tenth of a `plan`.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        from pinwright.cli import handling

        return handling.run(f"{module}:run_{word}", values)

    callback: Callable[..., Any] = run
    for option in reversed(options):
        callback = option(callback)
    epilog = "\b\nExample:\n" + "\n".join(f"  pinwright {example}" for example in examples)
    main.command(word, help=summary, epilog=epilog)(callback)
