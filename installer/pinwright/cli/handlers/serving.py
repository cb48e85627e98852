"""`start`, `serve`, `stop`, `logs` and `service`."""

import contextlib
import os
from dataclasses import replace
from itertools import chain

from pinwright import home, secrets
from pinwright.cli.handling import Options, finish, machine_of, named, request_of, the_profile
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import show_validate
from pinwright.commands import background, service, start
from pinwright.commands.outcome import Outcome
from pinwright.commands.setup import Setup
from pinwright.engines import registry
from pinwright.errors import BadInput, Finding
from pinwright.profiles.profile import Profile, profile_names
from pinwright.serving import logs, running
from pinwright.serving.launch import api_key
from pinwright_bridge import keeper


def run_start(terminal: Terminal, options: Options) -> int:
    return _start(terminal, options, the_profile(options), Outcome(""))


def _start(terminal: Terminal, options: Options, name: str, before: Outcome) -> int:
    if options["detach"]:
        outcome = background.detach(name, terminal.progress)
        outcome = replace(before, name=name, changed=True, notes=before.notes + outcome.notes, extra=outcome.extra)
        return finish(terminal, [outcome], options, show_started)
    with start.starting(name) as (launch, warnings):
        running.announce(name, os.getpid(), launch)
        # With --json, standard output holds one object and none of the engine's lines.
        kept = keeper.Keeper(start.job_of(name, launch) | {"echo": 2 if terminal.as_json else 1})
    url = f"{launch.url}/v1"
    terminal.result({"name": name, "url": url, "pid": kept.engine.pid}, [*before.notes, *warnings])
    terminal.progress.say(f"Starting {name} at {url}. Ctrl-C stops it.")
    return kept.wait()


def show_started(terminal: Terminal, outcome: Outcome) -> None:
    name = home.quote(outcome.name)
    terminal.line(f"{outcome.name} answers at {outcome.extra['url']}, as process {outcome.extra['pid']}.")
    terminal.prose(f"Connect a client: pinwright connect openai --name {name}\nStop it: pinwright stop {name}")
    terminal.findings(outcome.notes)


def run_serve(terminal: Terminal, options: Options) -> int:
    name = options["name"] or "serve"
    if (record := Profile(name).record) and not record.state.members:
        raise BadInput(
            "profile_exists", f"The profile {name} is not a router, and was left as it is.", "Use another --name."
        )
    request = request_of(options).with_flags(
        {"name": name, "server.profiles": list(dict.fromkeys(options["profiles"]))}
    )
    outcome = Setup(machine_of(None), request, name, terminal.progress, restart=options["detach"]).run()
    if outcome.verdict == "failed":
        return finish(terminal, [outcome], options, show_validate)
    outcome.notes = [note for note in outcome.notes if note.cause != "port_in_use"]  # starting says so
    if outcome.changed and not terminal.as_json:
        show_validate(terminal, outcome)
        outcome.notes = []
    if options["detach"] and (pid := running.engine_pid(name)):
        outcome.extra = {"pid": pid, "url": start.prepare(Profile(name)).launch.url}
        return finish(terminal, [outcome], options, show_started)
    return _start(terminal, options, name, outcome)


def run_stop(terminal: Terminal, options: Options) -> int:
    if options["all"] and named(options):
        raise BadInput("usage", "Give either a profile or --all.")
    outcomes = [background.stop(name) for name in (profile_names() if options["all"] else [the_running_one(options)])]
    if options["all"] and not terminal.as_json:
        outcomes = [outcome for outcome in outcomes if outcome.changed]
        if not outcomes:
            terminal.line("Nothing was running.")
    return finish(terminal, outcomes, options, show_stopped, "profiles" if options["all"] else None)


def show_stopped(terminal: Terminal, outcome: Outcome) -> None:
    terminal.line(f"Stopped {outcome.name}." if outcome.changed else f"{outcome.name} was not running.")


def run_logs(terminal: Terminal, options: Options) -> int:
    profile = Profile.existing(the_running_one(options))
    record, config = profile.contents()
    api_key(config, registry.get(record.state.engine).template)  # so that those in a key file are masked too
    lines = [secrets.excerpt(line, 4000) for line in logs.text(profile.name, config).splitlines()]
    notes = [] if lines else [Finding("no_log", "info", f"{profile.name} has written no log yet.")]
    if terminal.as_json:
        terminal.result({"name": profile.name, "path": str(logs.path_of(profile.name)), "log": "\n".join(lines)}, notes)
        return 0
    terminal.result({}, notes)
    coming = logs.follow(profile.name, lambda: running.process(profile.name)) if options["follow"] else ()
    with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
        for line in chain(lines, (secrets.excerpt(line, 4000) for line in coming)):
            terminal.line(line)
    return 0


def run_service(terminal: Terminal, options: Options) -> int:
    name, on = the_profile(options), options["action"] == "enable"
    outcome = service.enable(machine_of(None), name, terminal.progress) if on else service.disable(name)
    return finish(terminal, [outcome], options, show_service)


def show_service(terminal: Terminal, outcome: Outcome) -> None:
    state = "runs, and starts at login" if outcome.extra["enabled"] else "does not start at login"
    terminal.line(f"{outcome.name} {state}.")
    terminal.findings(outcome.findings)


def the_running_one(options: Options) -> str:
    """With several profiles and none named default, the only one that runs."""
    names = profile_names()
    alive = [name for name in names if running.process(name)]
    return alive[0] if not named(options) and "default" not in names and len(alive) == 1 else the_profile(options)
