"""The settings that need no planning, such as sampling, and go to the engine as the template says."""

from pinwright.config.flags import Config, Flags
from pinwright.engines.interface import Facts
from pinwright.errors import Unmet

FOR_A_ROUTER = ("server.idle_minutes",)


def with_passed_settings(facts: Facts, generated: Config) -> Config:
    template, words = facts.intent.template, list[str]()
    for key, passed in template.passes.items():
        value = facts.settings.value_of(key)
        if value is None or (passed.words and not (value := passed.words.get(value))):
            continue
        if facts.intent.members and key not in FOR_A_ROUTER:
            raise Unmet("unsupported_setting", f"{key} is not a setting of a router.", "Set it on each member.")
        if passed.feature and facts.build.version:
            facts.gates().require(passed.feature)
        value = value if passed.times == 1 else value * passed.times
        if passed.item.startswith("-"):
            words += [
                word for each in (value if isinstance(value, list) else [value]) for word in (passed.item, str(each))
            ]
        else:
            section, _, name = passed.item.rpartition(".")
            generated = generated | (
                {section: generated.get(section, {}) | {name: value}} if section else {name: value}
            )
    return generated | {"args": Flags.parse(generated["args"], template).overlaid(Flags.parse(words, template)).words}
