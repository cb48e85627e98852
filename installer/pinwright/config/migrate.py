"""Spells flags as one version of an engine takes them, upward and downward."""

import re
from dataclasses import replace

from pinwright.config.flags import Flag, Flags, known_spelling
from pinwright.tables.engine_spec import Template


def migrate(flags: Flags, version: str | None) -> tuple[Flags, list[tuple[str, str]]]:
    """Returns the flags, and each change as (before, after)."""
    template = flags.template
    changes: list[tuple[str, str]] = []
    if version is None:
        return flags, changes
    for rule in template.migrations:
        upward = template.reaches(version, rule.at)
        if rule.only != ("down" if upward else "up"):
            source, target = (rule.old, rule.new) if upward else (rule.new, rule.old)
            flags = _rewrite(
                flags, Flags.parse(source.split(), template), Flags.parse(target.split(), template), changes
            )
    items = []
    for flag in flags:
        form = template.form(flag.name, version)
        if form and not template.reaches(version, form.later.get(known_spelling(flag.spelling, template))):
            changes.append((str(flag), str(flag := replace(flag, spelling=flag.name))))
        taken = without_removed_names(flag, template, version)
        if taken != flag:
            changes.append((str(flag), str(taken or "")))
        if taken:
            items.append(taken)
    return flags.with_items(items), changes


def without_removed_names(flag: Flag, template: Template, version: str) -> Flag | None:
    """Takes the names that this version refuses out of a flag's list. Returns None if that leaves none."""
    form = template.form(flag.name, version)
    removed = {name for name, until in form.names_until.items() if template.reaches(version, until)} if form else set()
    names = [name.strip() for value in flag.values for name in value.split(",")]
    if not removed.intersection(names):
        return flag
    kept = [name for name in names if name not in removed]
    return replace(flag, values=(",".join(kept),)) if kept else None


def _rewrite(flags: Flags, source: Flags, target: Flags, changes: list[tuple[str, str]]) -> Flags:
    items = list(flags)
    for _ in flags:  # a repeatable flag may match more than once
        found = [
            next(((at, values) for at, flag in enumerate(items) if (values := _match(shape, flag)) is not None), None)
            for shape in source
        ]
        hits = [hit for hit in found if hit]
        if len(hits) < len(found):
            break
        values = [value for _, captured in hits for value in captured]
        old = [items[at] for at, _ in hits]
        new = [
            Flag(
                shape.name,
                tuple(v.format(*values) for v in shape.values),
                old[0].spelling if shape.name == old[0].name else shape.name,
            )
            for shape in target
        ]
        places = sorted(at for at, _ in hits)
        items = [
            *items[: places[0]],
            *new,
            *(flag for at, flag in enumerate(items) if at > places[0] and at not in places),
        ]
        changes.append((" ".join(map(str, old)), " ".join(map(str, new))))
    return flags.with_items(items)


def _match(shape: Flag, flag: Flag) -> list[str] | None:
    if shape.name != flag.name or len(shape.values) != len(flag.values):
        return None
    pattern = "\0".join(re.sub(r"\\\{\d\\\}", "([^\0]*)", re.escape(value)) for value in shape.values)
    match = re.fullmatch(pattern, "\0".join(flag.values))
    return list(match.groups()) if match else None


def obstacle(flag: Flag, template: Template, version: str) -> str | None:
    """Why this version cannot run a flag that another version can. A merely malformed flag is not our concern here."""
    forms = template.forms.get(flag.name, [])
    form = template.form(flag.name, version)
    fitting = [other for other in forms if other.values == len(flag.values)]
    if forms and (form is None or (fitting and form not in fitting)):
        other = (fitting or forms)[0]
        if not template.reaches(version, other.since):
            return f"needs {template.name} {other.since}"
        return f"was removed in {template.name} {other.until}"
    for pattern, since in form.value_since.items() if form and flag.values else ():
        if re.fullmatch(pattern, flag.values[0]) and not template.reaches(version, since):
            return f"needs {template.name} {since}"
    return None
