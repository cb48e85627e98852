"""The options that commands share, what they mean, and the decorator that turns a function into a command."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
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
    """Turns a function into a command, and adds --json to it.

    The function gets the terminal and its options, and returns a Result. Its module's docstring is the help text.
    """

    def decorate(function: Callable[..., Result]) -> click.Command:
        @click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")
        @wraps(function)
        def callback(as_json: bool, **options: Any) -> int:
            terminal = Terminal(as_json, plain=options.get("ci", False))
            terminal.verbose = options.pop("verbose", False)
            machine_file = options.get("machine") and str(options["machine"])
            terminal.scope = Scope(named(options.get("profile") or options.get("name")), machine_file)
            return _run(terminal, partial(function, terminal, **options))

        epilog = "\b\nExample:\n" + "\n".join(f"  pinwright {example}" for example in examples)
        made = click.command(function.__name__, help=sys.modules[function.__module__].__doc__, epilog=epilog)(callback)
        made.params.append(made.params.pop(0))  # --json goes last
        return made

    return decorate


def _run(terminal: Terminal, function: Callable[[], Result]) -> int:
    """Runs a command, shows its result or its error, and returns the exit code."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a background job starts with SIGINT ignored
        signal.signal(stop, signal.default_int_handler)
    try:
        with contextlib.closing(terminal), terminal.cleanup:
            result = function()
            try:
                result.render(terminal)
            except BrokenPipeError:  # the reader has all that it wants, as with `| head`
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return result.then() if result.then else result.exit_code
    except Exception as caught:
        error = as_failure(caught)
        Result({"verdict": "failed", "changed": False}, error.findings).render(terminal)
        return error.exit_code
    except KeyboardInterrupt:
        message = "Interrupted. No profile is half changed, and downloads will resume."
        Result({}, [Finding("interrupted", "error", message)]).render(terminal)
        os._exit(INTERRUPTED)  # a download in another thread cannot be cancelled


def _completer(candidates: Callable[[], Iterable[str]]) -> Callable[..., list[str]]:
    """Makes a shell completion for click. The candidates are listed only when the user presses Tab."""
    return lambda context, parameter, start: [word for word in candidates() if word.startswith(start)]


complete_profile = _completer(profile_names)
_complete_engine = _completer(shipped.engine_names)
_complete_key = _completer(lambda: [f"{key}=" for key in schemas.dotted_keys(keys.Keys) if "." in key])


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
    help=f"Exit 77 if this check could not run: {', '.join([*NAMES, *DEEP_NAMES])}.",
)
router_model = click.option("--model", metavar="NAME", help="Which of a router's models.  [default: its first]")
verbose = click.option("--verbose", "-v", is_flag=True, help="Also show the details.")
detach = click.option("--detach", "-d", is_flag=True, help="Run it in the background, and return once it answers.")


def request(function: Function) -> Function:
    """Adds the options that make up a request. A command takes them as `**asked`, for `request_of`."""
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
    """Lets an argument, --name or PINWRIGHT_NAME name a profile. The command gets it as `name`, or None."""

    @click.argument("profile", required=False, shell_complete=complete_profile)
    @name
    @wraps(function)
    def with_one_name(terminal: Terminal, profile: str | None, name: str | None, **options: Any) -> Result:
        return function(terminal, name=named(name if profile is None else profile), **options)

    return with_one_name


def named(given: str | None) -> str | None:
    """Returns the profile name that was given, or else the one in PINWRIGHT_NAME."""
    if given is not None:
        return given
    return os.environ.get("PINWRIGHT_NAME") or None


def machine_of(path: Path | None) -> Machine:
    """Loads a --machine file, or detects this machine if there is none."""
    return stored.load(path) if path else detect.detect()


def request_of(asked: Mapping[str, Any], machine: Machine | None = None) -> Request:
    """Builds a request from a command's options.

    With a machine, a file's mistakes are reported together with those that planning for it would find.
    """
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
