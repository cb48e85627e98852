"""What a trial asks for coding agents: the prompt cache, and the checks of the clients that were connected."""

from dataclasses import replace
from typing import NamedTuple
from urllib.parse import quote

from pinwright.checks import long_context, prompt_cache
from pinwright.checks.check import STATUSES_WORST_FIRST, Check
from pinwright.checks.client import ClientChecks
from pinwright.checks.routes import Ask, prompt_tokens, request
from pinwright.config.lint import matching
from pinwright.engines import reasoning
from pinwright.engines.interface import Plan
from pinwright.errors import Finding
from pinwright.serving import clients, kept_cache
from pinwright.system.progress import Progress
from pinwright.system.text_tools import sentence

DEEPEST = 65536  # tokens before the tool conversation
SAMPLE_SENTENCES = 20


class Served(NamedTuple):
    """What a running engine offers its clients."""

    context: int
    chat_template: str  # empty where the engine does not tell
    budget: reasoning.Budget


def served(plan: Plan, ask: Ask, model: str) -> Served:
    """Asks the running engine for its context and chat template, and derives the reasoning budget."""
    properties = ask(f"/props?model={quote(model, safe='')}", None)[1]
    properties = properties if isinstance(properties, dict) else {}
    context = (properties.get("default_generation_settings") or {}).get("n_ctx") or plan.footprint.context
    template = properties.get("chat_template") or ""
    setting = reasoning.stated_in(plan.config) or plan.settings["model.reasoning"]
    # The estimate is the same each day. An effort that changed with a measurement would spoil the prompt cache.
    budget = reasoning.budget(setting, template, context, plan.footprint.decode_tps)
    return Served(context, template, budget)


def why_cache_is_skipped(plan: Plan) -> str | None:
    has_agent = any(prompt_cache.NAME in passed for passed in plan.state.clients.values())
    is_for_coding = plan.settings["model.use"] == "coding" or has_agent
    if is_for_coding and not plan.state.members and not plan.model.embeds:
        return None
    return "it is only for coding profiles"


def check_cache(plan: Plan, ask: Ask, progress: Progress) -> Check:
    """Runs the `prompt-cache` check on the chat route."""
    from_disk = kept_cache.saves_slots(plan.config, plan.gates)
    conversation = prompt_cache.Conversation(ask, "chat", _model_id(ask), plan.footprint.context, from_disk=from_disk)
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
        for check in _checker(plan, ask, client).checks(cache_spoilers(plan), Progress()):
            if check.name in passed and check.status in ("failed", "degraded"):
                message = sentence(f"with {plan.build}, for {client.title}, {check.detail}")
                found.append(Finding("client_broken", "warning", message))
    return found


def _clients_that_need(name: str, plan: Plan) -> list[clients.Client]:
    """Returns the connected clients that have passed a check. Until there is one, a library stands in."""
    passed = plan.state.clients
    connected = [clients.get(client) for client in clients.names() if name in passed.get(client, ())]
    if connected or (passed and name == "late-system"):
        return connected
    return [clients.get("openai").model_copy(update={"title": "an agent", "may_use": [name]})]


def why_deep_check_is_skipped(name: str, plan: Plan) -> str | None:
    if reason := why_cache_is_skipped(plan):
        return reason
    return None if _clients_that_need(name, plan) else "no connected client needs it"


def check_deeply(name: str, plan: Plan, ask: Ask, progress: Progress) -> Check:
    """Repeats a check of `connect` on each route that is in use, and returns the worst result."""
    label = f"Checking {name} as an agent would"
    progress.update(label)
    found = []
    one_per_route = {client.route: client for client in _clients_that_need(name, plan)}
    for client in one_per_route.values():
        checker = _checker(plan, ask, client)
        result = checker.run(name)
        if name == "tools" and result.status == "passed":
            result = _behind_a_long_prompt(checker)
        found.append(result)
    progress.finish(label)
    worst = min(found, key=lambda check: STATUSES_WORST_FIRST.index(check.status))
    return replace(worst, seconds=sum(check.seconds for check in found))


def _behind_a_long_prompt(checker: ClientChecks) -> Check:
    """Repeats the tool conversation, which has just passed, with half of the context before it."""
    sample = " ".join(long_context.filler(SAMPLE_SENTENCES))
    reply = checker.ask(*request(checker.client.route, checker.model, "Notes:", [("user", sample)], 1))[1]
    depth = min(checker.context // 2, DEEPEST)
    sentences = long_context.filler(depth * SAMPLE_SENTENCES // (prompt_tokens(reply) or len(sample)))
    result = replace(checker, background=" ".join(["\n\nNotes:", *sentences])).run("tools")
    result.detail += f", behind {result.measured.get('prompt_tokens') or depth} tokens"
    remedy = (
        "It passes in a short prompt, so the likely cause is the model, a quantised KV cache or the build. "
        "Try memory.kv_type=f16, a shorter context, or another build."
    )
    result.findings = [finding._replace(remedy=remedy) for finding in result.findings]
    return result


def _checker(plan: Plan, ask: Ask, client: clients.Client) -> ClientChecks:
    model = _model_id(ask)
    offered = served(plan, ask, model)
    return ClientChecks(client, model, ask, offered.context, offered.budget)


def _model_id(ask: Ask) -> str:
    return next(iter(clients.model_ids(ask("/v1/models", None)[1])), "default")
