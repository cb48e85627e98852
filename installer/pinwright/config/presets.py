"""INI files whose keys are flags: one section for each model, and `[*]` for all."""

import configparser
from typing import NamedTuple

from pinwright.config.flags import Flags
from pinwright.config.migrate import migrate, obstacle, without_removed_names
from pinwright.errors import BadInput
from pinwright.tables.engine_spec import Template

Section = dict[str, str]
SHARED = "*"
NOT_FLAGS = ("version", "load-on-startup", "stop-timeout", "dedup-cache-models")
FALSE = ("false", "off", "0", "disabled", "no")


def _sections(text: str, source: object) -> dict[str, Section]:
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, delimiters=("=",), inline_comment_prefixes=(";", "#"), default_section="\0"
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_string("\n".join([f"[{SHARED}]", *map(str.strip, text.splitlines())]))
    except configparser.ParsingError as error:
        number, line = error.errors[0]
        raise BadInput("broken_file", f"{source}, line {number - 1}: {line} is not KEY = VALUE.") from None
    return {name.strip(): dict(parser[name]) for name in parser.sections()}


def read(text: str, source: object, template: Template) -> dict[str, list[str]]:
    """Returns each section of a presets file as command-line words. Keys above the first count as shared."""
    return {name: _flags_of(section, template).words for name, section in _sections(text, source).items()}


def _flags_of(section: Section, template: Template) -> Flags:
    entries = [words_of(key, value, template) for key, value in section.items() if key not in NOT_FLAGS]
    return Flags.parse([word for words in entries for word in words], template)


class Migrated(NamedTuple):
    text: str
    changes: list[str]  # in words


def migrated(text: str, source: object, template: Template) -> Migrated | None:
    """Returns the file as the template's build takes it, or None if it takes it as it is.

    One key that the build does not know stops the whole router.
    """
    sections = _sections(text, source)
    version = template.version
    if not version:
        return None
    lines = []
    changes = []
    shared = _refused(sections[SHARED], template, version)
    for name, section in sections.items():
        refused = _refused(section, template, version)
        kept = {key: value for key, value in section.items() if key not in refused}
        if refused:
            # Several old keys can make one new key, so a section's are migrated together with the shared ones.
            switches = {_switch(key, template) for key in refused}
            inherited = {key: value for key, value in shared.items() if _switch(key, template) not in switches}
            flags = migrate(_flags_of(inherited | refused, template), version).flags
            runnable = [flag for flag in flags if not obstacle(flag, template, version)]
            added = {flag.name.lstrip("-"): ",".join(flag.values) or "true" for flag in runnable}
            added = {key: value for key, value in added.items() if key not in kept}
            kept |= added
            outcome = f"becomes {', '.join(_lines(added))}" if added else "is left out"
            changes.append(f"in [{name}], {', '.join(_lines(refused))} {outcome}")
        kept.pop("version", None)  # it belongs above the first section, and the engine ignores it
        lines += ["", f"[{name}]", *_lines(kept)]
    heading = f"; Written by Pinwright at each start. Change {source}."
    return Migrated("\n".join([heading, *lines, ""]), changes) if changes else None


def _lines(section: Section) -> list[str]:
    return [f"{key} = {value}" for key, value in section.items()]


def _switch(key: str, template: Template) -> str:
    """Returns one name for both a key and its opposite, such as --mmap for mmap and no-mmap."""
    return words_of(key, "true", template)[0].replace("--no-", "--")


def _refused(section: Section, template: Template, version: str) -> Section:
    """Returns the entries of a section that this version does not take."""

    def is_refused(key: str, value: str) -> bool:
        # A key that is turned off stands for no flag, and is refused all the same.
        words = words_of(key, value, template) or words_of(key, "true", template)
        flag = Flags.parse(words, template).items[0]
        return bool(obstacle(flag, template, version)) or without_removed_names(flag, template, version) != flag

    return {key: value for key, value in section.items() if key not in NOT_FLAGS and is_refused(key, value)}


def words_of(key: str, value: str, template: Template) -> list[str]:
    """Returns the command-line words for one entry.

    A key is a flag without its dashes, or the variable that stands for it.
    """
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
