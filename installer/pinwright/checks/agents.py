"""What is asked of a staged engine for coding agents: the prompt cache, and the checks of connected clients."""

from dataclasses import dataclass, field

from pinwright.checks import prompt_cache
from pinwright.checks.check import Check
from pinwright.checks.client import ClientChecks
from pinwright.checks.routes import Ask
from pinwright.config.lint import matching
from pinwright.engines.interface import Plan
from pinwright.progress import Progress
from pinwright.serving import clients


@dataclass
class AgentChecks:
    plan: Plan
    cache: Check | None = None
    broken: list[str] = field(default_factory=list)  # the client checks that passed before, and no longer do

    @property
    def _connected(self) -> dict[str, list[str]]:
        """A client is asked again only when the build changes under the same model."""
        before, now = self.plan.facts.intent.previous, self.plan.state
        is_new_build = (before.version, before.install) != (now.version, now.install)
        known = {name: passed for name, passed in before.clients.items() if name in clients.names()}
        return known if is_new_build and before.model_id == now.model_id and not now.members else {}

    @property
    def _is_for_coding(self) -> bool:
        has_agent = any(prompt_cache.NAME in passed for passed in self.plan.state.clients.values())
        return (self.plan.settings["model.use"] == "coding" or has_agent) and not self.plan.state.members

    @property
    def are_due(self) -> bool:
        return bool(self._is_for_coding or self._connected) and not self.plan.model.embeds

    def run(self, ask: Ask) -> None:
        plan, listed = self.plan, ask("/v1/models", None)[1]
        model, context = next(iter(clients.model_ids(listed)), "default"), plan.footprint.context
        spoilers = matching(plan.template.cache_spoilers, plan.flags, plan.build.version)
        if self._is_for_coding:
            self.cache = prompt_cache.check(prompt_cache.Conversation(ask, "chat", model, context), spoilers)
        for name, passed in self._connected.items():
            checks = ClientChecks(clients.get(name), model, ask).checks(context, spoilers, Progress())
            lost = [each for each in checks if each.name in passed and each.status in ("failed", "degraded")]
            self.broken += [f"for {clients.get(name).title}, {each.detail}" for each in lost]
