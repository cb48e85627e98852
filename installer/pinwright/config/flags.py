"""A list of arguments as flags with their values. All the spellings of a flag are one flag."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pinwright.tables.engine_spec import Template

Config = dict[str, Any]
LOOKS_LIKE_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(=.*)?", re.DOTALL)
STRAY = ""  # the name of words that come before any flag


@dataclass(frozen=True)
class Flag:
    """One flag and its values. `name` is its standard spelling, and `joined` means --flag=value."""

    name: str
    values: tuple[str, ...] = ()
    spelling: str = field(default="", compare=False)
    joined: bool = field(default=False, compare=False)

    @property
    def words(self) -> list[str]:
        head = self.spelling or self.name
        if self.joined and self.values:
            return [f"{head}={self.values[0]}", *self.values[1:]]
        return [head, *self.values] if head else list(self.values)

    def __str__(self) -> str:
        return " ".join(self.words)


@dataclass(frozen=True)
class Flags:
    """An engine's flags, in the order in which they were written."""

    items: tuple[Flag, ...]
    template: Template = field(compare=False, repr=False)

    @classmethod
    def parse(cls, words: Sequence[str], template: Template) -> "Flags":
        """Groups words into flags with their values.

        It loses nothing: `words` gives the same list back, whether or not the template knows the flags.
        """
        groups: list[list[str]] = []
        for word in words:
            if not groups:
                groups.append([word] if LOOKS_LIKE_FLAG.fullmatch(word.strip()) else [STRAY, word])
            elif LOOKS_LIKE_FLAG.fullmatch(word.strip()) and not _is_value(word, groups[-1], template):
                groups.append([word])
            else:
                groups[-1].append(word)
        items = []
        for head, *values in groups:
            spelling, joined, first = head.partition("=")
            forms = template.forms.get(known_spelling(spelling, template))
            name = forms[0].spellings[0] if forms else spelling.strip()
            if joined:
                values.insert(0, first)
            items.append(Flag(name, tuple(values), spelling, bool(joined)))
        return cls(tuple(items), template)

    def __iter__(self) -> Iterator[Flag]:
        return iter(self.items)

    def __contains__(self, name: str) -> bool:
        return any(flag.name == name for flag in self.items)

    @property
    def words(self) -> list[str]:
        return [word for flag in self.items for word in flag.words]

    def named(self, name: str | None) -> tuple[Flag, ...]:
        """Returns every occurrence of a flag."""
        return tuple(flag for flag in self.items if flag.name == name)

    def get(self, name: str | None, default: str = "") -> str:
        """Returns a flag's first value, or the default. As in the engines, its last occurrence wins."""
        found = self.named(name)
        return found[-1].values[0].strip() if found and found[-1].values else default

    def number(self, name: str, default: float) -> float:
        """Returns a flag's value as a number, or the default if it is absent or no number."""
        text = self.get(name)
        return float(text) if re.fullmatch(r"-?\d{1,12}(\.\d*)?", text) else default

    def count(self, name: str, default: int) -> int:
        """Returns a flag's value as a whole number, or the default if it is absent or no number."""
        return int(self.number(name, default))

    def repeatable(self, name: str) -> bool:
        """Whether a flag may be given more than once. One that we do not know may, so it is never folded."""
        forms = self.template.forms.get(name)
        return not forms or forms[0].repeatable

    def with_items(self, items: Sequence[Flag]) -> "Flags":
        return Flags(tuple(items), self.template)

    def without(self, names: Collection[str]) -> "Flags":
        return self.with_items([flag for flag in self.items if flag.name not in names])

    def overlaid(self, other: "Flags") -> "Flags":
        """Returns these flags with `other` appended, in place of any of the same names."""
        return self.with_items([*self.without({flag.name for flag in other}), *other])

    def folded(self) -> "Flags":
        """Keeps only the last of a doubled flag, which is the one that the engine obeys."""
        last = {flag.name: at for at, flag in enumerate(self.items)}
        return self.with_items([f for at, f in enumerate(self.items) if last[f.name] == at or self.repeatable(f.name)])


def known_spelling(spelling: str, template: Template) -> str:
    """Returns a flag as the template spells it: stripped, and with dashes if the engine takes underscores."""
    spelling = spelling.strip()
    return spelling.replace("_", "-") if template.underscores and spelling.startswith("--") else spelling


def _is_value(word: str, group: list[str], template: Template) -> bool:
    """Whether a word that looks like a flag, such as `-secret`, is a value of the flag in `group`.

    It is where a value is due and no flag has that name.
    """
    if word.startswith("--") or word in template.forms:
        return False
    forms = template.forms.get(known_spelling(group[0], template), [])
    return bool(forms) and len(group) - 1 < min(abs(form.values) for form in forms)


def overlay_of(config: Config, template: Template) -> Flags:
    """Returns Strata's `user_args`: a second list of flags, which its server applies on top of `args`."""
    return Flags.parse(config.get(template.overlay_key or "") or [], template)


def outranking_overlay(config: Config, template: Template) -> set[str]:
    """Returns the flags for which `args` outranks the overlay.

    They are those that were added, changed or deleted since upstream's setup noted them in `args_written`.
    """
    written = config.get(template.written_key or "")
    if not isinstance(written, list):
        return set()
    then = Flags.parse(written, template)
    now = Flags.parse(config.get("args", []), template)
    return {flag.name for flag in (*then, *now) if then.named(flag.name) != now.named(flag.name)}


def flags_of(config: Config, template: Template) -> Flags:
    """Returns the flags that the engine will really get: `args`, with any overlay applied."""
    flags = Flags.parse(config.get("args", []), template)
    overlay = overlay_of(config, template)
    if not overlay.items:
        return flags
    return flags.overlaid(overlay.without(outranking_overlay(config, template)))
