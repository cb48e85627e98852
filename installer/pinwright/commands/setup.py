"""Install, configure and validate an engine and a model.

With neither --yes nor --from, it asks.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from pinwright.config.address import address_of, has_key, url_of
from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Failed, hint
from pinwright.exports.manifest import plannable
from pinwright.exports.setup import set_up
from pinwright.machine.facts import Machine
from pinwright.pipeline import alternatives, routers
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.preview import preview, profiles_for
from pinwright.pipeline.restart import Running
from pinwright.pipeline.run import Setup
from pinwright.pipeline.status import add_network
from pinwright.pipeline.tune import tune_profile
from pinwright.planning import exposure
from pinwright.profiles.profile import REQUEST, SNAPSHOT, profile_names
from pinwright.request.request import Request
from pinwright.serving import clients, liveness
from pinwright.system import home
from pinwright.ui import options, restarting, views
from pinwright.ui.result import Result
from pinwright.ui.screens.plan import result_of
from pinwright.ui.screens.service import enable
from pinwright.ui.screens.tune import show_tuning
from pinwright.ui.terminal import Terminal


@options.command(
    "setup",
    "setup --yes --model qwen3.5-9b --context 16K",
    "setup --set sampling.temperature=0.7 --set model.lora+=my.gguf",
    'setup --set "extra.args+=--metrics"',
    "setup --from pinwright.toml",
    "setup --update --restart",
)
@options.yes
@options.update
@restarting.option
@click.option("--dry-run", is_flag=True, help="The same as `plan`.")
@options.request
@options.machine
@options.ci
@options.require
@options.verbose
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
        may_restart = restarting.consent(terminal, restart, unattended=yes or bool(request.from_files))
        outcome = set_up(Setup(facts, request, name, terminal.progress, may_restart, strict=ci))
        if outcome.changed and not updates_all:
            outcome.notes += routers.follow(name, facts, may_restart, terminal.progress)
        if any(note.cause == "router_updated" for note in outcome.notes):  # so it needs no port of its own
            outcome.notes = [note for note in outcome.notes if note.cause != "port_in_use"]
        if outcome.verdict != "failed" and not facts.file and name in profile_names():
            add_network(outcome)
        return outcome

    facts = options.machine_of(machine)
    request = options.request_of(asked, facts)
    updates_all = request.update and not request.name
    if dry_run:
        return result_of(preview(facts, plannable(request)), request)
    if yes or request.update or request.from_files or (terminal.can_ask and _is_a_small_change(request)):
        outcomes = [apply(facts, request, name) for name in profiles_for(request)]
        return Result.of(outcomes, _show, "profiles" if updates_all else None, ci, require)
    if not terminal.can_ask:
        remedy = "Add --yes to take the recommendations, or --from FILE."
        raise BadInput("no_terminal", "There is no terminal to ask questions on.", remedy)
    from pinwright.ui.wizard import Wizard

    outcomes = Wizard(terminal, facts, request).run(apply)
    result = Result.of(outcomes, _show, required=require)
    if outcomes and outcomes[0].changed and not result.exit_code and not machine:
        result.then = partial(_offer_next_steps, terminal, outcomes[0])
    return result


def _is_a_small_change(request: Request) -> bool:
    """Whether the request changes an existing profile without a download, and so needs no questions."""
    keys = {*request.flags, *request.added, *request.unset} - {"name"}
    is_small = keys and not any(key.startswith(("engine.", "model.id", "model.quant", "model.use")) for key in keys)
    return bool(is_small) and (request.name or "default") in profile_names()


def _offer_next_steps(terminal: Terminal, outcome: Outcome) -> int:
    """Offers to tune a stopped profile, and to start it now and at login. Returns setup's exit code, always 0."""
    plan = outcome.plan
    name = outcome.name
    if not plan or liveness.process(name):
        return 0
    terminal.line()
    question = "Benchmark a few settings to find the fastest? That takes up to 5 minutes."
    if plan.engine.levers(plan).flags and terminal.confirm(question, default=False):
        Result.of([tune_profile(name, 300, terminal.progress)], show_tuning).render(terminal)
    if terminal.confirm("Start it now, and at each login?", default=False):
        try:
            enable(name, terminal.progress).render(terminal)
        except Failed as error:
            terminal.findings([finding.as_warning() for finding in error.findings])
    return 0


def _show(terminal: Terminal, outcome: Outcome) -> None:
    plan = outcome.plan
    if not plan or not outcome.checks or isinstance(outcome.error, Running):
        terminal.findings(outcome.findings)
        return
    views.show_changes(terminal, plan)
    if outcome.verdict == "failed" or (outcome.changed and outcome.verdict != "skipped"):
        views.show_checks(terminal, outcome, with_skipped=terminal.verbose)
    else:
        terminal.heading(views.title_of(outcome, plan))
        terminal.line("  Saved. Nothing that runs has changed." if outcome.changed else "  Nothing to change.")
        terminal.findings(outcome.findings)
    if outcome.verdict == "failed" or not outcome.config_path or not outcome.config_path.exists():
        return
    if not plan.mode.is_local:
        terminal.line(f"Config: {outcome.config_path}")
    elif terminal.verbose or not plan.intent.on_disk:
        _show_next_steps(terminal, outcome.name, plan)
    if terminal.verbose and plan.mode.is_local:
        _show_by_hand(terminal, outcome.name, plan, outcome.config_path.parent)


def _show_next_steps(terminal: Terminal, name: str, plan: Plan) -> None:
    """Prints the command that suits the profile best, or with --verbose all of them."""
    terminal.acts_on(name)
    offers = alternatives.for_plan(plan)
    if not terminal.verbose:  # there is one next step, so only the starter is remarked on
        remedy = "To take it, add --model best."
        offers = [offer._replace(remedy=remedy) for offer in offers if offer.cause == "recommended_model"]
    terminal.findings(offers)
    terminal.line()
    suits_claude = plan.settings["model.use"] == "coding" and plan.footprint.context >= clients.get("claude").context[0]
    client = "claude" if suits_claude else "openai"
    chat = hint("Chat with it", "chat")
    connect = hint(f"Connect a client ({', '.join(clients.names()[:4])}, ...)", "connect", client)
    steps = [connect, chat] if suits_claude else [chat, connect]
    if plan.model.embeds:
        steps = [connect]
    if not terminal.verbose:
        steps = steps[:1]
    for step in steps:
        terminal.hint(step)


def _show_by_hand(terminal: Terminal, name: str, plan: Plan, folder: Path) -> None:
    """Prints how to start the profile, query it with curl, and repeat the install."""
    url = url_of(*address_of(plan.config, plan.template)) + "/v1"
    terminal.hint(hint("Start it, or with --detach in the background", "start"))
    if not plan.model.embeds:
        body = json.dumps(
            {"model": "default", "messages": [{"role": "user", "content": "Hello"}]}, separators=(",", ":")
        )
        has_a_key = has_key(exposure.guarded(plan.gates, plan.config, plan.state.keyless, "a key"), plan.template)
        key = f' -H "Authorization: Bearer {terminal.key_expression(name)}"' if has_a_key else ""
        chat = home.quote("curl", f"{url}/chat/completions", "-H", "Content-Type: application/json")
        terminal.line(f"Then ask it, at {url}:")
        terminal.line(f"  {chat}{key} -d {home.quote(body)}")
    files = []
    for path in (folder / REQUEST, folder / SNAPSHOT):
        if path.exists():
            files += ["--from", str(path)]
    terminal.hint(hint("Repeat this install", "setup", *files))
