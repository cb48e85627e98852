"""`model.reasoning` on llama.cpp, where it only has an effect if the chat template reads it."""

from pathlib import Path

from pinwright.engines import reasoning
from pinwright.engines.interface import Facts
from pinwright.errors import Unmet
from pinwright.system import files

# What the templates of these architectures read, for a model that is not downloaded yet.
KNOWN_TEMPLATES = {"gpt-oss": "reasoning_effort = 'medium'"}


def flags(facts: Facts) -> list[str]:
    """Returns the flag for a level of effort. Refuses a value that the chat template would ignore or reject."""
    value = facts.settings["model.reasoning"]
    if not value:
        return []
    template = _chat_template(facts)
    is_new = facts.intent.changed & {"model.reasoning", "model.id", "model.chat_template"}
    honoured = reasoning.values_of(template)
    if template and is_new and value not in honoured:
        message = f"This model's chat template cannot honour model.reasoning={value}. It takes {', '.join(honoured)}."
        raise Unmet("unsupported_setting", message, "Set one of those, or model.reasoning=auto.")
    if value not in reasoning.LEVELS:
        return []
    if facts.build.version:
        facts.gates().require("reasoning-effort")
    return ["--reasoning-effort", reasoning.levels_of(template).get(value, value)]


def _chat_template(facts: Facts) -> str:
    """Returns its text, which is empty where it is not at hand."""
    if given := facts.settings["model.chat_template"]:
        return files.read_text(Path(given)) if Path(given).is_file() else ""
    shape = facts.model.shape
    return (shape.chat_template or KNOWN_TEMPLATES.get(shape.architecture, "")) if shape else ""
