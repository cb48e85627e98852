"""Spells flags as one version of an engine takes them, upward and downward."""

import re
from dataclasses import replace
from typing import NamedTuple

from pinwright.config.flags import Flag, Flags, known_spelling
from pinwright.tables.engine_spec import Template


class MigratedFlags(NamedTuple):
    flags: Flags
    changes: list[tuple[str, str]]  # each as (before, after)


def migrate(flags: Flags, version: str | None) -> MigratedFlags:
    """Rewrites flags into the forms that this version takes. An unknown version changes nothing."""
    template = flags.template
    changes: list[tuple[str, str]] = []
    if version is None:
        return MigratedFlags(flags, changes)
    for rule in template.migrations:
        if template.reaches(version, rule.at):
            if rule.only != "down":
                flags = _rewrite(flags, rule.old, rule.new, changes)
        elif rule.only != "up":
            flags = _rewrite(flags, rule.new, rule.old, changes)
    items = []
    for flag in flags:
        form = template.form(flag.name, version)
        if form and not template.reaches(version, form.later.get(known_spelling(flag.spelling, template))):
            respelled = replace(flag, spelling=flag.name)
            changes.append((str(flag), str(respelled)))
            flag = respelled
        taken = without_removed_names(flag, template, version)
        if taken != flag:
            changes.append((str(flag), str(taken or "")))
        if taken:
            items.append(taken)
    return MigratedFlags(flags.with_items(items), changes)


def without_removed_names(flag: Flag, template: Template, version: str) -> Flag | None:
    """Takes the names that this version refuses out of a flag's list. Returns None if that leaves none."""
    form = template.form(flag.name, version)
    if not form:
        return flag
    removed = {name for name, until in form.names_until.items() if template.reaches(version, until)}
    names = [name.strip() for value in flag.values for name in value.split(",")]
    if not removed.intersection(names):
        return flag
    kept = [name for name in names if name not in removed]
    return replace(flag, values=(",".join(kept),)) if kept else None


def _rewrite(flags: Flags, source: str, target: str, changes: list[tuple[str, str]]) -> Flags:
    """Replaces the flags that match the pattern `source` by `target`, and adds each replacement to `changes`."""
    old_shapes = Flags.parse(source.split(), flags.template)
    new_shapes = Flags.parse(target.split(), flags.template)
    items = list(flags)
    for _ in flags:  # a repeatable flag may match more than once
        positions = []
        values = []
        for shape in old_shapes:
            for at, flag in enumerate(items):
                captured = _match(shape, flag)
                if captured is not None:
                    positions.append(at)
                    values += captured
                    break
        if len(positions) < len(old_shapes.items):
            break
        old = [items[at] for at in positions]
        new = []
        for shape in new_shapes:
            spelling = old[0].spelling if shape.name == old[0].name else shape.name
            new.append(Flag(shape.name, tuple(value.format(*values) for value in shape.values), spelling))
        items = [flag for at, flag in enumerate(items) if at not in positions]
        first = min(positions)
        items[first:first] = new
        changes.append((" ".join(map(str, old)), " ".join(map(str, new))))
    return flags.with_items(items)


def _match(shape: Flag, flag: Flag) -> list[str] | None:
    """Returns what a flag has in the places of a shape's {0} and {1}, or None if it does not have that shape."""
    if shape.name != flag.name or len(shape.values) != len(flag.values):
        return None
    pattern = "\0".join(re.sub(r"\\\{\d\\\}", "([^\0]*)", re.escape(value)) for value in shape.values)
    match = re.fullmatch(pattern, "\0".join(flag.values))
    return list(match.groups()) if match else None


def obstacle(flag: Flag, template: Template, version: str) -> str | None:
    """Says why this version cannot run a flag that another version can, or returns None.

    A flag that is merely malformed has no obstacle.
    """
    forms = template.forms.get(flag.name, [])
    form = template.form(flag.name, version)
    fitting = [other for other in forms if other.values == len(flag.values)]
    if forms and (form is None or (fitting and form not in fitting)):
        other = (fitting or forms)[0]
        if not template.reaches(version, other.since):
            return f"needs {template.name} {other.since}"
        return f"was removed in {template.name} {other.until}"
    if not form or not flag.values:
        return None
    for pattern, since in form.value_since.items():
        if re.fullmatch(pattern, flag.values[0]) and not template.reaches(version, since):
            return f"needs {template.name} {since}"
    return None
