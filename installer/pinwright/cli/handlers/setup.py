"""`setup` and `adopt`."""

import json

from pinwright import home
from pinwright.cli.handlers.plan import run_plan
from pinwright.cli.handling import Options, finish, machine_of, request_of
from pinwright.cli.terminal import Terminal
from pinwright.cli.views import show_changes, show_validate, title_of
from pinwright.commands.adopt import adopt
from pinwright.commands.outcome import Outcome
from pinwright.commands.plan import targets
from pinwright.commands.setup import Setup
from pinwright.config.address import address_of, has_key, url_of
from pinwright.errors import BadInput
from pinwright.machine.facts import Machine
from pinwright.planning import exposure
from pinwright.profiles.profile import REQUEST, SNAPSHOT
from pinwright.request.request import Request
from pinwright.serving import clients, launchers
from pinwright.units import size


def run_setup(terminal: Terminal, options: Options) -> int:
    if options["dry_run"]:
        return run_plan(terminal, options)
    machine, request = machine_of(options["machine"]), request_of(options)

    def apply(machine: Machine, request: Request, name: str) -> Outcome:
        return Setup(machine, request, name, terminal.progress, options["restart"], options["ci"]).run()

    if options["yes"] or request.update or request.from_files:
        outcomes = [apply(machine, request, name) for name in targets(request)]
    elif terminal.can_ask:
        from pinwright.cli.wizard import Wizard

        wizard = Wizard(terminal, machine, request)
        code = finish(terminal, outcomes := wizard.run(apply), options, show_setup)
        for outcome in outcomes if code == 0 else ():
            wizard.afterwards(outcome)
        return code
    else:
        remedy = "Add --yes to take the recommendations, or --from FILE."
        raise BadInput("no_terminal", "There is no terminal to ask questions on.", remedy)
    return finish(terminal, outcomes, options, show_setup, "profiles" if request.update and not request.name else None)


def run_adopt(terminal: Terminal, options: Options) -> int:
    outcomes = adopt(machine_of(options["machine"]), request_of(options), options["file"], terminal.progress)
    return finish(terminal, outcomes, options, show_adopt, "profiles" if len(outcomes) > 1 else None)


def show_setup(terminal: Terminal, outcome: Outcome) -> None:
    planned = outcome.plan
    if not planned or not outcome.checks:
        terminal.findings(outcome.findings)
        return
    show_changes(terminal, planned)
    if outcome.changed or outcome.verdict == "failed":
        show_validate(terminal, outcome)
    else:
        terminal.heading(title_of(outcome, planned))
        terminal.line("  Nothing to change.")
        terminal.findings(outcome.findings)
    if outcome.verdict == "failed" or not outcome.config_path or not outcome.config_path.exists():
        return
    folder = outcome.config_path.parent
    if planned.machine.file:
        terminal.line(f"Config: {outcome.config_path}")
        return
    url = url_of(*address_of(planned.config, planned.engine.template)) + "/v1"
    body = json.dumps({"model": "default", "messages": [{"role": "user", "content": "Hello"}]}, separators=(",", ":"))
    as_run = exposure.guarded(planned.gates(), planned.config, planned.state.keyless, "a key")
    keyed = has_key(as_run, planned.engine.template)
    key = f' -H "Authorization: Bearer {terminal.key_expression(outcome.name)}"' if keyed else ""
    chat = home.quote("curl", f"{url}/chat/completions", "-H", "Content-Type: application/json")
    steps = {
        "Start it, or with --detach in the background": f"{terminal.invocation} start {home.quote(outcome.name)}",
        f"Then ask it, at {url}": f"{chat}{key} -d {home.quote(body)}",
        "Repeat this install": f"{terminal.invocation} setup "
        + home.quote(
            *(w for n in (REQUEST, SNAPSHOT) if (folder / n).exists() for w in ("--from", str(folder / n))),
            *(["--name", outcome.name] if outcome.name != "default" else []),
        ),
    }
    if any(check.measured.get("chat_page") for check in outcome.checks):
        steps["Chat in a browser"] = url.removesuffix("v1")
        if keyed:
            steps["The page asks for this key"] = f"{terminal.invocation} status {home.quote(outcome.name)} --key"
    if planned.model.embeds:
        steps.pop(f"Then ask it, at {url}")
    steps[f"Connect a client: {', '.join(clients.names())}"] = (
        f"{terminal.invocation} connect openai --name {home.quote(outcome.name)}"
    )
    if planned.settings["server.systemd"]:
        steps["Run it as a service"] = home.quote(
            "systemctl", "--user", "enable", "--now", str(folder / launchers.unit_name(outcome.name))
        )
    starter = planned.model.id == planned.engine.template.starter
    if starter and (better := planned.engine.recommend(planned.machine, planned.settings))[0] != planned.model.id:
        download = next(offer.download_bytes for offer in planned.engine.offers() if offer.id == better[0])
        terminal.line()
        terminal.prose(f"This small model proves the set-up. {better[0]} is {better[1]}.")
        steps[f"Move to {better[0]} (a download of {size(download)})"] = (
            f"{terminal.invocation} setup --yes {home.quote('--name', outcome.name, '--model', better[0])}"
        )
    for title, command in steps.items():
        terminal.heading(title)
        terminal.line(f"  {command}")


def show_adopt(terminal: Terminal, outcome: Outcome) -> None:
    if outcome.plan:
        terminal.heading(f"Adopted as {title_of(outcome, outcome.plan)}")
        terminal.line(f"  {outcome.config_path}")
        show_changes(terminal, outcome.plan)
    terminal.findings(outcome.findings)
