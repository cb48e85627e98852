"""What a trial asks for coding agents: the prompt cache, and the checks of the clients that were connected."""

from pinwright.checks import prompt_cache
from pinwright.checks.check import Check
from pinwright.checks.client import ClientChecks
from pinwright.checks.routes import Ask
from pinwright.config.lint import matching
from pinwright.engines.interface import Plan
from pinwright.errors import Finding
from pinwright.serving import clients
from pinwright.system.progress import Progress
from pinwright.system.text_tools import sentence


def why_cache_is_skipped(plan: Plan) -> str | None:
    has_agent = any(prompt_cache.NAME in passed for passed in plan.state.clients.values())
    is_for_coding = plan.settings["model.use"] == "coding" or has_agent
    if is_for_coding and not plan.state.members and not plan.model.embeds:
        return None
    return "it is only for coding profiles"


def check_cache(plan: Plan, ask: Ask, progress: Progress) -> Check:
    conversation = prompt_cache.Conversation(ask, "chat", _model_id(ask), plan.footprint.context)
    return prompt_cache.check(conversation, cache_spoilers(plan))


def cache_spoilers(plan: Plan) -> list[str]:
    """Says which of the plan's flags are known to make the prompt cache miss."""
    return matching(plan.template.cache_spoilers, plan.flags, plan.build.version)


def clients_to_ask_again(plan: Plan) -> dict[str, list[str]]:
    """Returns the checks that each client has passed, if the build changes under the same model."""
    before = plan.intent.previous
    now = plan.state
    is_new_build = (before.version, before.install) != (now.version, now.install)
    if not is_new_build or before.model_id != now.model_id or now.members or plan.model.embeds:
        return {}
    return {name: passed for name, passed in before.clients.items() if name in clients.names()}


def broken_clients(plan: Plan, ask: Ask) -> list[Finding]:
    """Names each check that a client passed with the old build, and does not pass with the new one."""
    found = []
    for name, passed in clients_to_ask_again(plan).items():
        client = clients.get(name)
        checker = ClientChecks(client, _model_id(ask), ask)
        for check in checker.checks(plan.footprint.context, cache_spoilers(plan), Progress()):
            if check.name in passed and check.status in ("failed", "degraded"):
                message = sentence(f"with {plan.build}, for {client.title}, {check.detail}")
                found.append(Finding("client_broken", "warning", message))
    return found


def _model_id(ask: Ask) -> str:
    return next(iter(clients.model_ids(ask("/v1/models", None)[1])), "default")
