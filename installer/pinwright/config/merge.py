"""The three-way merge of what was last generated, what is on disk and what would be generated now.

An item is a flag, by its name, or a key, by its dotted path. It is hand-edited where the disk differs from the base.
The base keeps its old value for such an item, so the edit stays an edit however the recommendation moves.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pinwright.config.flags import STRAY, Config, Flag, Flags
from pinwright.system import redact
from pinwright.tables.engine_spec import Template

ABSENT: Any = object()  # not None, which JSON can hold
Items = dict[str, Any]


class Change(NamedTuple):
    """How one item changed, and why. None means that the item is absent."""

    item: str
    before: str | None
    after: str | None
    why: str

    def __str__(self) -> str:
        if self.after is None:
            return f"no {self.item}"
        return self.after if self.item.startswith("-") else f"{self.item}={self.after}"


@dataclass(frozen=True)
class Claims:
    """Which items this run's request decides, even where the user has edited them."""

    value: Collection[str] = ()  # a changed request sets these, over any hand edit
    presence: Collection[str] = ()  # it adds or removes these, and keeps a hand-edited value
    untouched: Callable[[str], bool] = lambda _: False  # whatever is generated for these is ignored


@dataclass
class Merged:
    """A merge's result: the config, the next base, and the hand edits that were kept or overridden."""

    config: Config
    base: Config
    edited: list[str] = field(default_factory=list)
    overridden: list[str] = field(default_factory=list)


def show(item: str, items: Items) -> str | None:
    """Returns an item's value as a report may show it, or None if it is absent."""
    if item not in items:
        return None
    value = redact.withheld(items[item], item)
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


def items_of(config: Config, template: Template) -> Items:
    """Flattens a config into its items: flags by name, and keys by dotted path."""
    flags = Flags.parse(config.get("args", []), template)
    items: Items = {flag.name: flags.named(flag.name) for flag in flags}
    for key, value in config.items():
        if isinstance(value, dict):
            items |= {f"{key}.{inner}": item for inner, item in value.items()}
        elif key != "args":
            items[key] = value
    return items


def hand_edits(base: Config, disk: Config, template: Template) -> list[Change]:
    """Lists the items in which the config on disk differs from the one that was last generated."""
    was = items_of(base, template)
    now = items_of(disk, template)
    return [
        Change(item, show(item, was), show(item, now), "hand edit")
        for item in was | now
        if was.get(item, ABSENT) != now.get(item, ABSENT)
    ]


def with_items(config: Config, names: Collection[str], source: Config, template: Template) -> Config:
    """Copies these items from `source` into a config, and removes those that `source` lacks."""
    kept = {name: item for name, item in items_of(config, template).items() if name not in names}
    taken = {name: item for name, item in items_of(source, template).items() if name in names}
    return _assemble(kept | taken, config, source, template)


def merge(base: Config, disk: Config, new: Config, claims: Claims, template: Template) -> Merged:
    """Merges the `new` config into the one on `disk`.

    A hand edit, which is a difference between `base` and `disk`, is kept unless `claims` covers its item.
    """
    was = items_of(base, template)
    mine = items_of(disk, template)
    wanted = items_of(new, template)
    result = dict(mine)
    next_base = dict(was)
    merged = Merged({}, {})
    for item in mine | was | wanted:
        edited = mine.get(item, ABSENT) != was.get(item, ABSENT)
        claimed = item in claims.value or (item in claims.presence and (item in mine) != (item in wanted))
        if claimed or not (edited or claims.untouched(item)):
            if edited and mine.get(item, ABSENT) != wanted.get(item, ABSENT):
                merged.overridden.append(item)
            for items in (result, next_base):
                items.pop(item, None)
                if item in wanted:
                    items[item] = wanted[item]
        elif edited:
            merged.edited.append(item)
    for group in template.exclusive + template.alternatives:
        _settle_conflict(group, result, next_base, claims, merged)
    merged.config = _assemble(result, disk, new, template)
    assembled = _assemble(next_base, base, new, template)
    merged.base = {key: value for key, value in assembled.items() if value not in ([], {})}
    return merged


def _settle_conflict(group: list[str], result: Items, base: Items, claims: Claims, merged: Merged) -> None:
    """Removes the losers among flags that exclude each other.

    A changed request beats a hand edit, and a hand edit beats a recommendation.
    """
    present = [name for name in group if name in result]
    winners = [name for name in present if name in claims.value or name in claims.presence]
    if not winners:
        winners = [name for name in present if name in merged.edited]
    if not winners:
        return
    for name in set(present) - set(winners):
        if name in merged.edited:
            merged.edited.remove(name)
            merged.overridden.append(name)
        del result[name]
        base.pop(name, None)


def _assemble(items: Items, layout: Config, new: Config, template: Template) -> Config:
    """Builds a config from items, in the order and spelling of `layout`. A new item goes where it stands in `new`."""
    config: Config = {}
    for key in layout | new:
        shape = layout.get(key, new.get(key))
        if key == "args":
            config[key] = _arrange(
                items, Flags.parse(layout.get(key, []), template), Flags.parse(new.get(key, []), template)
            )
        elif key in items:
            config[key] = items[key]
        elif isinstance(shape, dict) or isinstance(new.get(key), dict):
            names = [name for source in (layout.get(key), new.get(key)) if isinstance(source, dict) for name in source]
            table = {name: items[f"{key}.{name}"] for name in names if f"{key}.{name}" in items}
            stays_when_empty = layout.get(key) == {} or (key == "env" and (key in layout or not layout))
            if table or stays_when_empty:
                config[key] = table
    return config


def _arrange(items: Items, layout: Flags, new: Flags) -> list[str]:
    """Returns the words of the flags among `items`, ordered as in `layout`, and added ones as in `new`."""
    placed: list[Flag] = []
    for flag in layout:
        group: tuple[Flag, ...] = items.get(flag.name, ())
        if group == layout.named(flag.name):
            placed.append(flag)
        elif all(other.name != flag.name for other in placed):
            placed += [replace(other, spelling=flag.spelling) for other in group]
    at = 0
    for flag in new:
        positions = [n for n, other in enumerate(placed) if other.name == flag.name]
        if positions:
            at = positions[-1] + 1
            continue
        if placed and placed[0].name == STRAY:
            at = max(at, 1)  # stray words must stay in front
        added = items.get(flag.name, ())
        placed[at:at] = added
        at += len(added)
    return layout.with_items(placed).words


def followed(value: Any, moved: Mapping[str, str]) -> Any:
    """Replaces each moved path in a value, at any depth."""
    if isinstance(value, dict):
        return {key: followed(item, moved) for key, item in value.items()}
    if isinstance(value, list):
        return [followed(item, moved) for item in value]
    return moved.get(value, value) if isinstance(value, str) else value


def texts_in(value: Any) -> Iterator[str]:
    """Yields every text in a JSON value, at any depth."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif isinstance(value, str):
        yield value
