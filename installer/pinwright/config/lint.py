"""What is wrong with a list of flags, found without running anything."""

import re
from collections import Counter
from collections.abc import Iterator

from pinwright.config.flags import STRAY, Flag, Flags, known_spelling
from pinwright.config.migrate import migrate, obstacle
from pinwright.errors import Finding
from pinwright.system.text_tools import suggestion
from pinwright.tables.engine_spec import Combination


def lint(flags: Flags, version: str | None) -> list[Finding]:
    """Finds the flags that are doubled, conflicting, malformed, unknown, or unsupported by this version."""
    template = flags.template
    findings = [
        Finding("doubled_flag", "error", f"{name} is given {count} times.", "Keep one of them.")
        for name, count in Counter(flag.name for flag in flags).items()
        if count > 1 and not flags.repeatable(name)
    ]
    for group in template.exclusive:
        present = [name for name in group if name in flags]
        if len(present) > 1:
            findings.append(
                Finding("conflicting_flags", "error", f"{' and '.join(present)} conflict.", "Keep one of them.")
            )
    findings += [finding for flag in flags for finding in _check(flag, flags, version)]
    conflicts = matching(template.combinations, flags, version)
    return findings + [Finding("conflicting_flags", "error", f"{text}.") for text in conflicts]


def matching(rules: list[Combination], flags: Flags, version: str | None) -> list[str]:
    """Returns the text of each rule that these flags meet."""
    found = []
    for rule in rules:
        has = all(name in flags and re.fullmatch(pattern, flags.get(name)) for name, pattern in rule.having.items())
        applies = not rule.until or (version and not flags.template.reaches(version, rule.until))
        if has and applies and not any(name in flags for name in rule.lacking):
            found.append(rule.text)
    return found


def _check(flag: Flag, flags: Flags, version: str | None) -> Iterator[Finding]:
    """Yields the problems of one flag."""
    template = flags.template
    forms = template.forms.get(flag.name, [])

    def malformed(problem: str, remedy: str = "") -> Finding:
        return Finding("malformed_flag", "error", f"{flag}: {problem}.", remedy)

    if flag.name == STRAY:
        yield malformed("no flag comes before this", "Each flag and each value is an item of its own.")
        return
    for value in flag.values[1:]:
        if re.match(r"--?[A-Za-z][\w-]* ", value):
            message = f'"{value}" is a flag and its value in one item.'
            yield Finding("malformed_flag", "error", message, "Each flag and each value is an item of its own.")
            return
    if flag.spelling != flag.spelling.strip():
        yield malformed("the flag has stray spaces around it")
    takes_joined = template.joined_since is not None and (
        not version or template.reaches(version, template.joined_since)
    )
    if flag.joined and not takes_joined:
        yield malformed(f"this {template.name} does not take --flag=value", "Write the value as the next item.")
    if not forms:
        hint = suggestion(flag.name, template.forms)
        yield Finding(
            "unknown_flag", "warning", f"{flag.name} is not a flag that Pinwright knows; it is passed on.", hint
        )
        return
    form = template.form(flag.name, version) if version else None
    if version:
        why = obstacle(flag, template, version)
        spelled_since = form.later.get(known_spelling(flag.spelling, template)) if form else None
        if not why and not template.reaches(version, spelled_since):
            why = f"needs {template.name} {spelled_since}"
        if why:
            remedy = _replacement(flag, flags, version)
            yield Finding("unsupported_flag", "error", f"{flag} {why}, and this is {version}.", remedy)
            return
    form = form or next((other for other in forms if other.values == len(flag.values)), forms[-1])
    if len(flag.values) != form.values and not (form.values < 0 and flag.values):
        yield malformed(f"it takes {abs(form.values)} value(s), not {len(flag.values)}")
    elif form.pattern and not re.fullmatch(form.pattern, flag.values[0]):
        choices = form.pattern.replace("\\", "").replace("|", ", ")
        yield malformed(f"the value must be {form.means or f'one of {choices}'}")
    elif form.bounds and not _within(flag.values[0], *form.bounds):
        yield malformed(f"the value must be a number from {form.bounds[0]:.10g} to {form.bounds[1]:.10g}")


def _replacement(flag: Flag, flags: Flags, version: str) -> str:
    """Says what to write in place of a flag that this version refuses. Returns "" if nothing replaces it."""
    for old, new in reversed(migrate(flags, version).changes):
        if str(flag) in old and new:
            return f"Write {new} in place of {old}."
    return ""


def _within(text: str, low: float, high: float) -> bool:
    try:
        return low <= float(text) <= high
    except ValueError:
        return False
