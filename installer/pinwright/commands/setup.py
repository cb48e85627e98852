"""Install, configure and validate an engine and a model.

With neither --yes nor --from, it asks.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from pinwright import advice, home
from pinwright.apply import Apply
from pinwright.commands.plan import plan_profiles, profiles_for
from pinwright.commands.service import enable
from pinwright.commands.tune import tune_profile
from pinwright.config.address import address_of, has_key, url_of
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Failed, hint
from pinwright.machine.facts import Machine
from pinwright.outcome import Outcome
from pinwright.planning import exposure
from pinwright.profiles.profile import REQUEST, SNAPSHOT
from pinwright.request.request import Request
from pinwright.serving import clients, running
from pinwright.ui import options, views
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command(
    "setup", "setup --yes --model qwen3.5-4b --context 16K", "setup --from pinwright.toml", "setup --update --restart"
)
@options.yes
@options.update
@click.option("--restart", is_flag=True, help="Stop a running profile to validate it, then start it again.")
@click.option("--dry-run", is_flag=True, help="The same as `plan`.")
@options.request
@options.machine
@options.ci
@options.require
def setup(
    terminal: Terminal,
    yes: bool,
    restart: bool,
    dry_run: bool,
    machine: Path | None,
    ci: bool,
    require: tuple[str, ...],
    **asked: Any,
) -> Result:
    def apply(facts: Machine, request: Request, name: str) -> Outcome:
        return Apply(facts, request, name, terminal.progress, restart=restart, strict=ci).run()

    facts, request = options.machine_of(machine), options.request_of(asked)
    if dry_run:
        return plan_profiles(facts, request)
    if yes or request.update or request.from_files:
        outcomes = [apply(facts, request, name) for name in profiles_for(request)]
        return Result.of(outcomes, _show, "profiles" if request.update and not request.name else None, ci, require)
    if not terminal.can_ask:
        remedy = "Add --yes to take the recommendations, or --from FILE."
        raise BadInput("no_terminal", "There is no terminal to ask questions on.", remedy)
    from pinwright.ui.wizard import Wizard

    outcomes = Wizard(terminal, facts, request).run(apply)
    result = Result.of(outcomes, _show, required=require)
    if outcomes and outcomes[0].changed and not result.exit_code and not machine:
        result.then = partial(_offer_next_steps, terminal, outcomes[0])
    return result


def _offer_next_steps(terminal: Terminal, outcome: Outcome) -> int:
    plan, name = outcome.plan, outcome.name
    if not plan or running.process(name):
        return 0
    terminal.line()
    question = "Benchmark a few settings to find the fastest? That takes up to 5 minutes."
    if plan.engine.levers(plan).flags and terminal.confirm(question, default=False):
        tune_profile(name, 300, terminal.progress).render(terminal)
    if terminal.confirm("Start it now, and at each login?", default=False):
        try:
            enable(name, terminal.progress).render(terminal)
        except Failed as error:
            terminal.findings([finding.as_warning() for finding in error.findings])
    return 0


def _show(terminal: Terminal, outcome: Outcome) -> None:
    plan = outcome.plan
    if not plan or not outcome.checks:
        terminal.findings(outcome.findings)
        return
    views.show_changes(terminal, plan)
    if outcome.changed or outcome.verdict == "failed":
        views.show_checks(terminal, outcome)
    else:
        terminal.heading(views.title_of(outcome, plan))
        terminal.line("  Nothing to change.")
        terminal.findings(outcome.findings)
    if outcome.verdict == "failed" or not outcome.config_path or not outcome.config_path.exists():
        return
    if plan.mode.is_local:
        _show_next_steps(terminal, outcome.name, plan, outcome.config_path.parent)
    else:
        terminal.line(f"Config: {outcome.config_path}")


def _show_next_steps(terminal: Terminal, name: str, plan: Plan, folder: Path) -> None:
    url = url_of(*address_of(plan.config, plan.template)) + "/v1"
    terminal.line()
    terminal.hint(hint("Start it, or with --detach in the background", "start", name))
    if not plan.model.embeds:
        body = json.dumps(
            {"model": "default", "messages": [{"role": "user", "content": "Hello"}]}, separators=(",", ":")
        )
        has_a_key = has_key(exposure.guarded(plan.gates, plan.config, plan.state.keyless, "a key"), plan.template)
        key = f' -H "Authorization: Bearer {terminal.key_expression(name)}"' if has_a_key else ""
        chat = home.quote("curl", f"{url}/chat/completions", "-H", "Content-Type: application/json")
        terminal.line(f"Then ask it, at {url}:")
        terminal.line(f"  {chat}{key} -d {home.quote(body)}")
    files = [
        word for file in (REQUEST, SNAPSHOT) if (folder / file).exists() for word in ("--from", str(folder / file))
    ]
    terminal.hint(hint("Repeat this install", "setup", *files, *(["--name", name] if name != "default" else [])))
    terminal.hint(hint(f"Connect a client ({', '.join(clients.names())})", "connect", "openai", "--name", name))
    terminal.findings(advice.for_plan(plan))
