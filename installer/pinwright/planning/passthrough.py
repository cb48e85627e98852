"""The settings that need no planning, such as sampling, and go to the engine as the template says."""

from pinwright.config.flags import Config, Flags
from pinwright.engines.interface import Facts
from pinwright.errors import Unmet

FOR_A_ROUTER = ("server.idle_minutes",)


def with_passed_settings(facts: Facts, generated: Config) -> Config:
    """Adds these settings to a generated config, each as a flag or as a key of the config."""
    template = facts.intent.template
    words: list[str] = []
    for key, passed in template.passes.items():
        value = facts.settings.value_of(key)
        if value is not None and passed.words:
            value = passed.words.get(value) or None
        if value is None:
            continue
        if facts.intent.members and key not in FOR_A_ROUTER:
            raise Unmet("unsupported_setting", f"{key} is not a setting of a router.", "Set it on each member.")
        if passed.feature and facts.build.version:
            facts.gates().require(passed.feature)
        if passed.times != 1:
            value = value * passed.times
        section, _, name = passed.item.rpartition(".")
        if passed.item.startswith("-"):
            values = value if isinstance(value, list) else [value]
            for each in values:
                words += [passed.item, str(each)]
        elif section:
            generated = generated | {section: generated.get(section, {}) | {name: value}}
        else:
            generated = generated | {name: value}
    return generated | {"args": Flags.parse(generated["args"], template).overlaid(Flags.parse(words, template)).words}
