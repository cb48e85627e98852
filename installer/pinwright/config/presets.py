"""INI files whose keys are flags: one section for each model, and `[*]` for all."""

import configparser

from pinwright.errors import BadInput
from pinwright.templates import Template

SHARED = "*"
NOT_FLAGS = ("version", "load-on-startup", "stop-timeout", "dedup-cache-models")
TRUE, FALSE = ("true", "on", "1", "enabled", "yes"), ("false", "off", "0", "disabled", "no")


def read(text: str, source: object, template: Template) -> dict[str, list[str]]:
    """The words of each section. Keys above the first count as shared."""
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, delimiters=("=",), inline_comment_prefixes=(";", "#"), default_section="\0"
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_string("\n".join([f"[{SHARED}]", *map(str.strip, text.splitlines())]))
    except configparser.ParsingError as error:
        number, line = error.errors[0]
        raise BadInput("broken_file", f"{source}, line {number - 1}: {line} is not KEY = VALUE.") from None
    return {
        name.strip(): [
            word
            for key, value in parser[name].items()
            if key not in NOT_FLAGS
            for word in words_of(key, value, template)
        ]
        for name in parser.sections()
    }


def words_of(key: str, value: str, template: Template) -> list[str]:
    """A key is a flag without its dashes, or the variable that stands for it."""
    plain = key.removeprefix(template.flag_variables or "").lower().replace("_", "-")
    spellings = (template.variables.get(key), f"--{key}", f"-{key}", f"--{plain}")
    flag = next((name for name in spellings if name in template.forms), f"--{plain}")
    if flag not in template.forms or template.forms[flag][-1].values:
        return [flag, value]
    if value.lower() not in FALSE:
        return [flag]
    long = template.forms[flag][0].spellings[0]
    opposite = f"--{long[5:]}" if long.startswith("--no-") else f"--no-{long[2:]}"
    return [opposite] if opposite in template.forms else []
