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
CHECKS = click.Choice(["config", "pins", "memory-decode", "engine-decode"], case_sensitive=False)


class Commands(click.Group):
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


def _profiles(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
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
name = click.option("--name", metavar="NAME", shell_complete=_profiles, help="The profile.  [default: default]")
profile = click.argument("profile", required=False, shell_complete=_profiles)
engine = click.option(
    "--engine", metavar="NAME", shell_complete=_engines, help="Such as llama.cpp, strata or freetoken."
)
machine = click.option("--machine", type=FILE, help="Assume the machine that this file describes, and run nothing.")
yes = click.option("--yes", "-y", is_flag=True, help="Never ask; take the recommendations.")
update = click.option("--update", is_flag=True, help="Upgrade the engine and config of every profile, or of --name.")
ci = click.option("--ci", is_flag=True, help="Plain output, no prompts, and `degraded` exits 1.")
require = click.option("--require", type=CHECKS, multiple=True, help="Exit 77 if this check could not run.")
request: list[Decorator] = [
    name,
    engine,
    click.option("--model", metavar="ID", help="A catalogue id, a hub repository[:quant], or a local file or folder."),
    click.option("--context", metavar="TOKENS", help="Such as 8192, 128K or 1M."),
    click.option(
        "--set",
        "sets",
        metavar="KEY=VALUE",
        multiple=True,
        shell_complete=_keys,
        help="Any key of the TOML file, dotted.",
    ),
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


command(
    "setup:setup",
    "Install, configure and validate an engine and a model. With neither --yes nor --from it asks.",
    ["setup", "setup --yes --model qwen3-4b --context 16K", "setup --from pinwright.toml", "setup --update --restart"],
    yes,
    update,
    click.option("--restart", is_flag=True, help="Stop a running profile to validate it, then start it again."),
    click.option("--dry-run", is_flag=True, help="The same as `plan`."),
    *request, machine, ci, require, as_json,
)  # fmt: skip
command(
    "plan:plan",
    "Show what setup would do, and change nothing.",
    ["plan --engine strata --context 1M", "plan --update"],
    update,
    *request,
    machine,
    as_json,
)
command(
    "validate:validate",
    "Check a profile, a request, or engine config FILES.",
    ["validate", "validate --ci --from pinwright.toml --machine a.json --machine b.json", "validate strata-iq3_s.json"],
    click.argument("files", type=FILE, nargs=-1),
    *request,
    click.option(
        "--machine", "machines", type=FILE, multiple=True, help="Predict for this machine file. May be repeated."
    ),
    ci,
    click.option("--junit", type=FILE, help="Write a JUnit XML report."),
    require,
    as_json,
)
command(
    "setup:adopt",
    "Make a profile from an engine config or command line.",
    ["adopt ~/Strata/strata-iq3_s.json --name strata", "adopt run-llama.sh"],
    click.argument("file", type=FILE),
    *request,
    machine,
    yes,
    as_json,
)
command("serving:start", "Run a profile's engine in the foreground.", ["start default"], profile, name, as_json)
command(
    "profiles:status",
    "Show profiles, with their history and hand edits.",
    ["status", "status default --json"],
    profile,
    name,
    machine,
    as_json,
)
command(
    "profiles:rollback",
    "Return to the previous engine and config.",
    ["rollback default"],
    profile,
    name,
    machine,
    yes,
    as_json,
)
command(
    "profiles:remove",
    "Delete a profile, and downloads that nothing else uses.",
    ["remove default"],
    profile,
    name,
    yes,
    as_json,
)
command(
    "models:models",
    "List the models that fit, and those already on disk.",
    ["models", "models --use coding"],
    click.option(
        "--use",
        type=click.Choice(["chat", "coding", "vision", "embedding"], case_sensitive=False),
        help="Only models for this.",
    ),
    machine,
    as_json,
)
command(
    "tune:tune",
    "Race settings on the real engine, and keep a clear winner.",
    ["tune", "tune coder --budget 600"],
    profile,
    name,
    click.option(
        "--budget",
        type=click.FloatRange(1, 86400),
        default=300,
        metavar="SECONDS",
        help="For the race.  [default: 300]",
    ),
    yes,
    as_json,
)
command("machine:detect", "Show what this machine has.", ["detect", "detect --json > machine.json"], machine, as_json)
command(
    "machine:probe",
    "Measure how much RAM the driver will pin.",
    ["probe", "probe --cap-gib 16"],
    click.option("--cap-gib", type=click.FloatRange(0.001, 1e6), help="Stop here.  [default: 75% of RAM]"),
    as_json,
)
command(
    "machine:explain",
    "Name the cause of a failure in LOG (- for standard input).",
    ["explain server.log", 'explain --text "cudaHostRegister failed: out of memory"'],
    click.argument("log", type=click.File("rb"), required=False),
    click.option("--text", help="A pasted message, in place of a log."),
    engine, machine, as_json,
)  # fmt: skip
command("machine:schema", "Print the JSON Schema of the TOML file.", ["schema > pinwright.schema.json"], as_json)
