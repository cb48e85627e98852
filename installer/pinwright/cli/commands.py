"""Each command: read its options, call its workflow, show the result. Workflows are imported as they are needed."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from pinwright.cli.terminal import Terminal
from pinwright.errors import BadInput, Failed, Finding, as_failure
from pinwright.machine import stored
from pinwright.machine.facts import Machine
from pinwright.measure.checks import Check, completed
from pinwright.request.keys import json_schema

if TYPE_CHECKING:
    from pinwright.workflows.order import Order
    from pinwright.workflows.outcome import Outcome

Options = dict[str, Any]
INTERRUPTED = 130
OPTION_KEYS = {"name": "name", "engine": "engine.name", "model": "model.id", "context": "model.context"}


def run(word: str, options: Options) -> int:
    terminal = Terminal(as_json=options["as_json"], plain=options.get("ci", False))
    for stop in (signal.SIGINT, signal.SIGTERM):  # a background job starts with the first ignored
        signal.signal(stop, signal.default_int_handler)
    try:
        with contextlib.closing(terminal):
            return COMMANDS[word](terminal, options)
    except Exception as caught:
        error = as_failure(caught)
        terminal.result({"verdict": "failed", "changed": False}, error.findings)
        return error.exit_code
    except KeyboardInterrupt:
        terminal.result(
            {}, [Finding("interrupted", "error", "Interrupted. No profile is half changed, and downloads will resume.")]
        )
        os._exit(INTERRUPTED)  # a download in another thread cannot be cancelled


def _machine(path: Path | None) -> Machine:
    if path:
        return stored.load(path)
    from pinwright.machine import detect

    return detect.detect()


def _order(options: Options, machine: Machine | None = None) -> "Order":
    from pinwright.workflows.order import Order

    words = {}
    for pair in options.get("sets", ()):
        key, equals, value = pair.partition("=")
        if not equals:
            raise BadInput("bad_value", f"--set {pair}: write it as KEY=VALUE, like --set model.context=32K.")
        words[key] = value
    words |= {key: options[option] for option, key in OPTION_KEYS.items() if options.get(option) is not None}
    return Order.read(
        machine or _machine(options.get("machine")), words, options.get("from_files", ()), options.get("update", False)
    )


def _named(options: Options) -> str | None:
    name: str | None = options["profile"] or options["name"] or os.environ.get("PINWRIGHT_NAME")
    return name


def _finish(
    terminal: Terminal, outcomes: "list[Outcome]", options: Options, view: str, listed: str | None = None
) -> int:
    """Shows outcomes, alone or as a list under the key `listed`, and returns the gravest exit code."""
    if terminal.as_json:
        data = outcomes[0].as_json() if len(outcomes) == 1 else {}
        if listed:
            verdicts = [outcome.verdict for outcome in outcomes if outcome.checks or outcome.error]
            data |= {
                listed: [outcome.as_json() for outcome in outcomes],
                "changed": any(outcome.changed for outcome in outcomes),
            }
            data |= (
                {"verdict": min(verdicts, key=["failed", "degraded", "passed", "predicted", "skipped"].index)}
                if verdicts
                else {}
            )
        terminal.result(
            data,
            sorted(
                dict.fromkeys(f for outcome in outcomes for f in outcome.findings), key=lambda f: f.severity != "error"
            ),
        )
    else:
        from pinwright.cli import views

        for outcome in outcomes:
            getattr(views, view)(terminal, outcome)
    codes = {outcome.exit_code(options.get("ci", False), options.get("require", ())) for outcome in outcomes}
    return next((code for code in (2, 1, 3, 77) if code in codes), 0)


def plan(terminal: Terminal, options: Options) -> int:
    from pinwright.workflows import setup as workflow

    order = _order(options)
    outcomes = [workflow.plan(order, name) for name in workflow.targets(order)]
    return _finish(terminal, outcomes, {}, "plan", "profiles" if order.update and not order.name else None)


def setup(terminal: Terminal, options: Options) -> int:
    if options["dry_run"]:
        return plan(terminal, options)
    from pinwright.workflows import setup as workflow

    order = _order(options)

    def apply(order: "Order", name: str) -> "Outcome":
        return workflow.Setup(order, name, terminal.progress, options["restart"], options["ci"]).run()

    if options["yes"] or order.update or order.from_files:
        outcomes = [apply(order, name) for name in workflow.targets(order)]
    elif sys.stdin.isatty() and sys.stdout.isatty() and not (options["ci"] or terminal.as_json):
        from pinwright.cli.wizard import Wizard

        outcomes = Wizard(terminal, order).run(apply)
    else:
        raise BadInput(
            "no_terminal",
            "There is no terminal to ask questions on.",
            "Add --yes to take the recommendations, or --from FILE.",
        )
    return _finish(terminal, outcomes, options, "setup", "profiles" if order.update and not order.name else None)


def validate(terminal: Terminal, options: Options) -> int:
    from pinwright.cli import junit
    from pinwright.workflows import validate as workflow
    from pinwright.workflows.outcome import Outcome

    outcomes = []
    for machine_file in options["machines"] or [None]:
        try:
            order = _order(options, _machine(machine_file))
            found = [
                workflow.validate(order, path, options["require"], terminal.progress)
                for path in options["files"] or [None]
            ]
        except BadInput as error:  # the report says so too, and the other machines are still checked
            found = [
                Outcome("request", error=error, checks=completed([Check("config", "failed", str(error))], "bad input"))
            ]
        outcomes += [
            replace(o, name=f"{o.name} on {machine_file}", extra=o.extra | {"machine": str(machine_file)})
            if machine_file
            else o
            for o in found
        ]
    if options["junit"]:
        try:
            junit.write(options["junit"], outcomes, options["ci"], options["require"])
        except OSError as error:
            outcomes[-1].fail(Failed("not_writable", f"Cannot write the report {options['junit']}: {error.strerror}."))
    return _finish(terminal, outcomes, options, "validate", "results" if len(outcomes) > 1 else None)


def adopt(terminal: Terminal, options: Options) -> int:
    from pinwright.workflows import adopt as workflow

    return _finish(terminal, [workflow.adopt(_order(options), options["file"], terminal.progress)], options, "adopt")


def start(terminal: Terminal, options: Options) -> int:
    from pinwright.cli import views
    from pinwright.workflows import start as workflow
    from pinwright.workflows.order import Order

    profile, prepared = workflow.prepare(Order(_machine(None)), _named(options) or "default")
    terminal.result(
        {"name": profile.name, "url": views.url(prepared)},
        [f for f in prepared.findings if f.cause in ("open_server", "extra_open_port")],
    )
    terminal.progress.say(f"Starting {profile.name} at {views.url(prepared)}. Ctrl-C stops it.")
    if terminal.as_json:
        os.dup2(2, 1)
    workflow.become_engine(profile, prepared)


def status(terminal: Terminal, options: Options) -> int:
    from pinwright.workflows import history

    outcomes = history.status(_machine(options["machine"]), _named(options))
    if not outcomes and not terminal.as_json:
        terminal.prose("There are no profiles yet. Make one with: pinwright setup")
    return _finish(terminal, outcomes, options, "status", "profiles")


def rollback(terminal: Terminal, options: Options) -> int:
    from pinwright.workflows import history

    return _finish(
        terminal,
        [history.rollback(_machine(options["machine"]), _named(options) or "default", terminal.progress)],
        options,
        "rollback",
    )


def remove(terminal: Terminal, options: Options) -> int:
    from pinwright.workflows import remove as workflow

    if not (name := _named(options)):
        raise BadInput("usage", "Name the profile to remove.", "pinwright status lists them.")
    if sys.stdin.isatty() and sys.stdout.isatty() and not (options["yes"] or terminal.as_json):
        from pinwright.cli.wizard import confirm

        if not confirm(f"Delete the profile {name}, and downloads that nothing else uses?"):
            return 0
    return _finish(terminal, [workflow.remove(name, terminal.progress)], options, "remove")


def detect(terminal: Terminal, options: Options) -> int:
    from pinwright.cli import views
    from pinwright.workflows.fit import machine_findings

    machine = _machine(options["machine"])
    if not terminal.as_json:
        views.machine(terminal, machine)
    terminal.result(machine.as_json(), list(machine_findings(machine)))
    return 0


def probe(terminal: Terminal, options: Options) -> int:
    from pinwright.cli import views
    from pinwright.workflows import probe as workflow

    data, findings = workflow.probe(_machine(None), options["cap_gib"], terminal.progress)
    if not terminal.as_json:
        views.probe(terminal, data)
    terminal.result(data, findings)
    return int(any(finding.severity == "error" for finding in findings))


def explain(terminal: Terminal, options: Options) -> int:
    from pinwright.diagnosis.scan import blocks
    from pinwright.workflows import explain as workflow

    log: IO[bytes] | None = options["log"]
    if (log is None) == (options["text"] is None):
        raise BadInput("usage", "Give either a log, - for standard input, or --text.")
    order = _order(options)
    findings = workflow.explain(
        order.machine, blocks(log) if log else [options["text"]], order.flags.get("engine.name")
    )
    terminal.result({}, findings, are_the_answer=True)
    return 0


def schema(terminal: Terminal, options: Options) -> int:

    terminal.json(json_schema())
    return 0


COMMANDS: dict[str, Callable[[Terminal, Options], int]] = {
    function.__name__: function
    for function in (setup, plan, validate, adopt, start, status, rollback, remove, detect, probe, explain, schema)
}
