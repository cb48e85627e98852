"""Finds what does not fit a terminal of 80 columns."""

import re

COLUMNS = 80
# Commands, and a string of doctor's machine file, which a line break would spoil.
TO_COPY = re.compile(r' +(pinwright|curl) [^ ]|export \w+=|(claude|codex|opencode|aider|cn|pi) |"[\w.]+":"')


def overflowing_lines(text):
    """A command to copy may be longer, and so may one word on a line of its own, such as a path."""
    too_long = [line for line in text.splitlines() if len(line) > COLUMNS]
    return [line for line in too_long if not TO_COPY.match(line) and " " in line.strip()]
