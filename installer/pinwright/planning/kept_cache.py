"""Decides whether a profile keeps its prompt cache on disk. Each engine turns that into its own config."""

from dataclasses import replace

from pinwright.engines.interface import Facts
from pinwright.errors import Unmet
from pinwright.planning import frozen

KEY = "keep_cache"  # "on" in a config whose slots Pinwright saves
FEATURE = "kept-cache"


def decided(facts: Facts) -> Facts:
    """Recommends server.keep_cache for a coding profile, and refuses it where it is asked for and cannot work."""
    intent = facts.intent
    table = intent.template.kept_cache
    if not table or intent.members:
        return facts
    conflicts = [flag for flag in table.unless if flag in intent.fixed]
    if facts.settings["server.keep_cache"] == "on":
        facts.gates().require(FEATURE)
        if conflicts:
            message = f"server.keep_cache cannot be on beside your {conflicts[0]}."
            raise Unmet("unsupported_setting", message, "Take out one of the two.")
    before = intent.previous.generated
    had_it = KEY in before or table.flags[-1] in before.get("args", ())
    may_have_it = facts.gates().has(FEATURE) and not conflicts and (had_it or not frozen.is_frozen(intent))
    if facts.settings["model.use"] != "coding" or not may_have_it:
        return facts
    why = "an agent's long prompt is not prefilled again after a restart"
    return replace(facts, settings=facts.settings.recommending({"server.keep_cache": ("on", why)}))
