"""Files of NAME=VALUE lines, as docker, compose and systemd read them."""

import re
from pathlib import Path

from pinwright.adopt.unknowns import Doubt, unknown, unset
from pinwright.system import files

LINE = re.compile(
    r"""(?:export\ +)? (?P<name>[\w.-]+) \s*
        (?P<sign>= \s* (?: (?P<quote>["']) (?P<quoted>.*) (?P=quote) | (?!["']) (?P<plain>.*?) (?<!\\) ) (?:\s+\#.*)? )?
    """,
    re.VERBOSE,
)


def variables_in(path: Path, inherited: dict[str, str]) -> dict[str, str]:
    """Reads the variables. A name alone takes its value from `inherited`."""
    found = {}
    for number, line in enumerate(map(str.strip, files.read_text(path).splitlines()), 1):
        if not line or line[0] in "#;":
            continue
        match = LINE.fullmatch(line)
        if not match:
            raise Doubt("this line", number).refusal(path)
        name = match["name"]
        value = match["quoted"] or match["plain"] or ""
        if not match["sign"]:
            value = inherited.get(name, unset(name))
        elif match["quote"] != "'" and re.search(r"\$[\w{]", value):  # compose expands this, and the others do not
            value = unknown(f"the $ in {name} of {path.name}")
        found[name] = value
    return found
