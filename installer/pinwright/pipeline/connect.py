"""Checks a running profile with a client's requests, and repairs its chat template where that helps."""

import contextlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pinwright.checks import agents
from pinwright.checks.check import Check, worst
from pinwright.checks.client import ClientChecks
from pinwright.engines.reasoning import OUTPUT, Budget
from pinwright.errors import Failed, Finding, hint
from pinwright.machine import detect
from pinwright.pipeline import commit
from pinwright.pipeline.nearest import longest_context
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.plan import standing_plan
from pinwright.pipeline.restart import Consent
from pinwright.pipeline.run import Setup
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile, profile_names
from pinwright.request.request import Request
from pinwright.serving import chat_template, clients, network, session
from pinwright.store import owned
from pinwright.system import home
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest
from pinwright.system.units import short_tokens

KEY_PLACEHOLDER = "YOUR-API-KEY"
REPAIRABLE = ("late_system_refused", "late_system_dropped", "prompt_rewritten")


class TemplateRepair(NamedTuple):
    owner: str  # the profile whose chat template needs it
    template: Path  # the repaired copy


class Connection(NamedTuple):
    outcome: Outcome
    settings: clients.ClientSettings
    repair: TemplateRepair | None = None


def check_connection(name: str, client: str, wanted_model: str | None, progress: Progress) -> Connection:
    """Sends a client's requests to a running profile, and writes that client's settings.

    If the chat template is at fault, a repaired copy is written too, but not yet applied.
    """
    server = session.reach(name, wanted_model, progress)
    launch, key, model, warnings = server
    is_member = model in Profile(name).state.members and model in profile_names()
    owner = model if is_member else name
    plan = standing_plan(detect.detect(), Profile(owner))
    served = agents.served(plan, server.ask, model)
    longest = partial(longest_context, plan.machine, owner)
    checker = ClientChecks(clients.get(client), model, server.ask, served.context, served.budget, longest)
    with session.sparing_the_cache(name, server):
        if plan.model.embeds and clients.get(client).embeds:
            checks = [checker.embeddings()]
        else:
            checks = checker.checks(agents.cache_spoilers(plan), progress)
    _record_passed(owner, client, checks, progress)
    outcome = Outcome(name, owner, checks=checks, notes=warnings)
    settings = clients.settings_for(client, name, launch.url, model, key, served.context, served.budget)
    settings, kept = clients.write_files(settings, [launch.url, key or clients.NO_KEY, model])
    outcome.notes += kept + _short_output_warning(served.budget)
    outcome.extra = {"client": settings._asdict(), "url": launch.url, "model": model}
    remote = network.of(name)
    if remote.url:
        typed_key = key and KEY_PLACEHOLDER
        elsewhere = clients.settings_for(client, None, remote.url, model, typed_key, served.context, served.budget)
        outcome.extra |= {"network_url": remote.url, "network_client": elsewhere._asdict()}
        outcome.notes += remote.findings
    outcome.extra["reasoning"] = {"effort": served.budget.effort, "output_tokens": served.budget.output}
    outcome.extra["verdict"] = worst(check.status for check in checks)
    can_repair = "model.chat_template" in plan.template.settings and "late-system" in clients.get(client).needs
    if not (can_repair and template_faults(outcome) and served.chat_template):
        return Connection(outcome, settings)
    repaired = chat_template.repaired(served.chat_template)
    copy = home.root() / "templates" / f"{digest(repaired)[:12]}.jinja"
    owned.write(copy, repaired)
    message = f"A copy of the chat template that takes a late system message as an ordinary turn is at {copy}."
    remedy = hint("To make it the profile's", "connect", client, "--name", name, "--yes")
    outcome.notes.append(Finding("template_mended", "info", message, remedy))
    return Connection(outcome, settings, TemplateRepair(owner, copy))


def template_faults(outcome: Outcome) -> list[Finding]:
    """Returns the findings that a repaired chat template would fix."""
    return [finding for finding in outcome.findings if finding.cause in REPAIRABLE]


def _short_output_warning(budget: Budget) -> list[Finding]:
    """Warns of an effort that the user chose, if the context leaves too few tokens for its replies."""
    needed = OUTPUT[budget.level]
    if budget.level in ("off", "low") or budget.output >= needed:
        return []
    message = f"At {budget.level} effort a reply may be cut off: this context leaves it {budget.output} tokens."
    remedy = f"Lower model.reasoning, or raise model.context to {short_tokens(4 * needed)}."
    return [Finding("short_output", "warning", message, remedy)]


def _record_passed(name: str, client: str, checks: list[Check], progress: Progress) -> None:
    """Stores which checks a client passed, so that an update which breaks it is rejected.

    A home that cannot be written is no reason to fail.
    """
    passed = [check.name for check in checks if check.status == "passed"]
    with contextlib.suppress(OSError, Failed):
        profile = Profile(name)
        known = profile.state.clients
        if known.get(client) != passed:
            with transaction.exclusive("connect", progress):
                commit.update_state(profile, clients=known | {client: passed})


def repair_template(name: str, repair: TemplateRepair, may_restart: Consent, progress: Progress) -> Outcome | None:
    """Applies a repaired template through setup, so that it is checked and can be rolled back. Returns any failure."""
    for each in dict.fromkeys((repair.owner, name)):  # a router then follows its member
        request = Request({"model.chat_template": str(repair.template)} if each == repair.owner else {})
        outcome = Setup(detect.detect(), request, each, progress, may_restart).run()
        if outcome.verdict == "failed":
            return outcome
    return None
