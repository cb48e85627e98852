"""The options that commands share, what they mean, and the decorator that turns a function into a command."""

import contextlib
import functools
import os
import signal
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from pinwright.checks.check import DEEP_NAMES, NAMES
from pinwright.errors import BadInput, Finding, as_failure
from pinwright.machine import detect, stored
from pinwright.machine.facts import Machine
from pinwright.pipeline.hints import Scope
from pinwright.profiles.profile import profile_names
from pinwright.request import keys
from pinwright.request.parser import Mistakes, read_request
from pinwright.request.request import Request
from pinwright.system import schemas
from pinwright.tables import shipped
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal

Function = TypeVar("Function", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
INTERRUPTED = 130
OPTION_KEYS = {"name": "name", "engine": "engine.name", "model": "model.id", "context": "model.context"}


def command(*examples: str) -> Callable[[Callable[..., Result]], click.Command]:
    """The function gets the terminal and its options. Every command has --json."""

    def decorate(function: Callable[..., Result]) -> click.Command:
        @click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")
        @functools.wraps(function)
        def callback(as_json: bool, **options: Any) -> int:
            terminal = Terminal(as_json, plain=options.get("ci", False))
            terminal.verbose = options.get("verbose", False)
            machine_file = options.get("machine") and str(options["machine"])
            terminal.scope = Scope(named(options.get("profile") or options.get("name")), machine_file)
            return _run(terminal, partial(function, terminal, **options))

        epilog = "\b\nExample:\n" + "\n".join(f"  pinwright {example}" for example in examples)
        made = click.command(function.__name__, help=sys.modules[function.__module__].__doc__, epilog=epilog)(callback)
        made.params.append(made.params.pop(0))  # --json goes last
        return made

    return decorate


def _run(terminal: Terminal, function: Callable[[], Result]) -> int:
    for stop in (signal.SIGINT, signal.SIGTERM):  # a background job starts with SIGINT ignored
        signal.signal(stop, signal.default_int_handler)
    try:
        with contextlib.closing(terminal), terminal.cleanup:
            result = function()
            result.render(terminal)
            return result.then() if result.then else result.exit_code
    except Exception as caught:
        error = as_failure(caught)
        Result({"verdict": "failed", "changed": False}, error.findings).render(terminal)
        return error.exit_code
    except KeyboardInterrupt:
        message = "Interrupted. No profile is half changed, and downloads will resume."
        Result({}, [Finding("interrupted", "error", message)]).render(terminal)
        os._exit(INTERRUPTED)  # a download in another thread cannot be cancelled


def complete_profile(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in profile_names() if name.startswith(start)]


def _complete_engine(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in shipped.engine_names() if name.startswith(start)]


def _complete_key(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [f"{key}=" for key in schemas.dotted_keys(keys.Keys) if "." in key and key.startswith(start)]


name = click.option("--name", metavar="NAME", shell_complete=complete_profile, help="The profile.  [default: default]")
engine = click.option(
    "--engine", metavar="NAME", shell_complete=_complete_engine, help="Such as llama.cpp, strata or freetoken."
)
sets = click.option(
    "--set",
    "sets",
    metavar="KEY=VALUE",
    multiple=True,
    shell_complete=_complete_key,
    help="Any key of the TOML file, such as sampling.temperature=0.7. KEY+=VALUE adds to a list.",
)
machine = click.option("--machine", type=FILE, help="Assume the machine that this file describes, and run nothing.")
yes = click.option("--yes", "-y", is_flag=True, help="Never ask; take the recommendations.")
update = click.option("--update", is_flag=True, help="Upgrade the engine and config of every profile, or of --name.")
ci = click.option("--ci", is_flag=True, help="Plain output, no prompts, and `degraded` exits 1.")
require = click.option(
    "--require",
    type=click.Choice([*NAMES, *DEEP_NAMES], case_sensitive=False),
    multiple=True,
    metavar="CHECK",
    help=f"Exit 77 if this check could not run: {', '.join(NAMES)}.",
)
verbose = click.option("--verbose", "-v", is_flag=True, help="Also show the details.")
detach = click.option("--detach", "-d", is_flag=True, help="Run it in the background, and return once it answers.")


def request(function: Function) -> Function:
    """The options that make up a request. A command takes them as `**asked`, and gives them to `request_of`."""
    options = [
        name,
        engine,
        click.option("--model", metavar="ID", help="best, a catalogue id or hub repository[:quant], or a local file."),
        click.option("--context", metavar="TOKENS", help="Such as 8192, 128K or 1M."),
        sets,
        click.option("--unset", metavar="KEY", multiple=True, help="Remove a saved key."),
        click.option("--from", "from_files", type=FILE, multiple=True, help="A TOML request. Later files win."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def profile(function: Callable[..., Result]) -> Callable[..., Result]:
    """A profile may be named as an argument, by --name or by PINWRIGHT_NAME. The command gets it as `name`, or None."""

    @click.argument("profile", required=False, shell_complete=complete_profile)
    @name
    @functools.wraps(function)
    def with_one_name(terminal: Terminal, profile: str | None, name: str | None, **options: Any) -> Result:
        return function(terminal, name=named(name if profile is None else profile), **options)

    return with_one_name


def named(given: str | None) -> str | None:
    if given is not None:
        return given
    return os.environ.get("PINWRIGHT_NAME") or None


def machine_of(path: Path | None) -> Machine:
    return stored.load(path) if path else detect.detect()


def request_of(asked: Mapping[str, Any], machine: Machine | None = None) -> Request:
    """With a machine, a file's mistakes are reported together with those that planning for it would find."""
    pairs = []
    for pair in asked.get("sets", ()):
        key, equals, value = pair.partition("=")
        if not equals:
            raise BadInput("bad_value", f"--set {pair}: write it as KEY=VALUE, like --set model.context=32K.")
        pairs.append((key.strip(), value))
    pairs += [(key, asked[option]) for option, key in OPTION_KEYS.items() if asked.get(option) is not None]
    try:
        return read_request(pairs, asked.get("from_files", ()), asked.get("update", False), asked.get("unset", ()))
    except Mistakes as error:
        if machine and error.valid:
            from pinwright.pipeline.proposal import mistakes_in  # most commands never plan

            error.findings += mistakes_in(machine, error.valid)
        raise
