"""All output passes through here: secrets are masked, and a user's text can neither style nor steer the terminal."""

import contextlib
import io
import json
import os
import re
import shutil
import sys
import textwrap
from functools import cached_property
from itertools import zip_longest
from typing import Any

import click

from pinwright.errors import BadInput, Finding, Hint
from pinwright.pipeline import hints
from pinwright.system import home, redact
from pinwright.ui.bars import Bars

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*m")
COLOURS = {
    "error": "red",
    "failed": "red",
    "warning": "yellow",
    "degraded": "yellow",
    "passed": "green",
    "info": "cyan",
    "predicted": "cyan",
}


WIDEST_CELL = 32
DETAILS = {"source_passed_over"}  # causes that only --verbose shows, while they are info and have no remedy
NARROWEST_CELL = 8


class Revealed(str):
    """Text that is never masked: a key that the user has asked for, or a model's answer."""


def prompt_style() -> dict[str, Any]:
    """Returns questionary's options for honouring NO_COLOR."""
    return {"color_depth": "DEPTH_1_BIT"} if os.environ.get("NO_COLOR") else {}


def escape_controls(text: str) -> str:
    """Writes control characters as hexadecimal escapes, so that they cannot steer the terminal."""
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def clean(text: str) -> str:
    """Makes text safe to print: masks secrets, drops colour codes and escapes control characters."""
    if not isinstance(text, Revealed):
        text = ESCAPE_SEQUENCE.sub("", redact.mask(text))
    return escape_controls(text)


class Terminal:
    """Prints and prompts for one run of a command."""

    def __init__(self, as_json: bool, plain: bool) -> None:
        self.as_json = as_json
        self._plain = plain
        self.json_indent: int | None = 1  # None puts each object on one line
        self.scope = hints.Scope()
        self.verbose = False
        for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
            if getattr(sys, name) is None:  # the caller closed it, or is pythonw.exe
                setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        self.progress = Bars(live=sys.stderr.isatty() and not plain, clean=clean)
        self.width = min(100, shutil.get_terminal_size().columns) - 1 if sys.stdout.isatty() else sys.maxsize
        self.can_ask = sys.stdin.isatty() and sys.stdout.isatty() and not (plain or as_json)
        self.cleanup = contextlib.ExitStack()  # closed when the command has ended, after its result is shown
        self.unicode = not plain and (sys.stdout.encoding or "").lower().startswith("utf")

    def acts_on(self, profile: str) -> str:
        """Makes the commands that are printed from now on name this profile, which it returns."""
        self.scope = self.scope._replace(profile=profile)
        return profile

    def close(self) -> None:
        self.progress.close()

    @cached_property
    def invocation(self) -> str:
        """How to type Pinwright so that it works as printed, also from a clone that is not on PATH."""
        own = home.own_command()
        on_path = shutil.which("pinwright")
        command = "pinwright" if on_path and os.path.samefile(on_path, own[0]) else home.quote(*own)
        if os.environ.get("PINWRIGHT_HOME") and sys.platform != "win32":
            return f"PINWRIGHT_HOME={home.quote(str(home.root()))} {command}"
        return command

    def line(self, text: str = "", label: str = "", colour: str = "", bold: bool = False, err: bool = False) -> None:
        """Prints one line without wrapping it, as a command needs. Only the label is coloured."""
        self.progress.close()
        label = clean(label)
        if label and not self._plain and not os.environ.get("NO_COLOR"):
            label = click.style(label, fg=COLOURS.get(colour), bold=bold or None)
        click.echo(label + clean(text), sys.stderr if err or self.as_json else sys.stdout)

    def write(self, text: str) -> None:
        """Prints a piece of a model's answer as it arrives. A pipe or a file gets it exactly as it is."""
        self.progress.close()
        click.echo(escape_controls(text) if sys.stdout.isatty() else text, nl=False, color=True)

    def heading(self, text: str) -> None:
        self.line()
        for part in textwrap.wrap(redact.mask(text), self.width, break_long_words=False, break_on_hyphens=False):
            self.line(label=part, bold=True)

    def prose(self, text: str, label: str = "", colour: str = "", err: bool = False, indent: int | None = None) -> None:
        """Wraps text beside a label. A line that starts with two spaces is a quotation, and stays indented."""
        margin = " " * (len(label) if indent is None else indent)
        wrapper = textwrap.TextWrapper(self.width, break_long_words=False, break_on_hyphens=False)
        for paragraph in redact.mask(text).split("\n"):
            wrapper.initial_indent = " " * len(label) or margin
            wrapper.subsequent_indent = f"{margin}    " if paragraph.startswith("  ") else margin
            for each in wrapper.wrap(paragraph) or [""]:
                self.line(each[len(label) :], label, colour, err=err)
                label = ""

    def hint(self, given: Hint, indent: int = 0, err: bool = False) -> None:
        """Prints a hint. Its command gets a line of its own, so that it can be copied."""
        given = self.scope.completed(given)
        words, command = given
        if words:
            self.prose(f"{words}:" if command and not words.endswith(".") else words, err=err, indent=indent)
        if command:
            self.line(f"{' ' * indent}  {hints.command_line(given, self.invocation)}", err=err)

    def findings(self, findings: list[Finding], err: bool = False) -> None:
        """Prints findings with their remedies. Errors always go to standard error."""
        for finding in findings:
            is_detail = finding.cause in DETAILS and finding.severity == "info" and not finding.hint.words
            if is_detail and not self.verbose:
                continue
            to_error = err or finding.severity == "error"
            self.line(err=to_error)
            self.prose(finding.message, f"{finding.severity}: ", finding.severity, to_error, indent=2)
            self.hint(finding.hint, 2, to_error)

    def rows(self, rows: dict[str, Any]) -> None:
        """Prints labels and their texts in two columns. A row with no text is left out."""
        width = max(map(len, rows), default=0) + 2
        for label, text in rows.items():
            if text:
                self.prose(str(text), f"  {label:<{width}}")

    def table(self, heads: list[str], rows: list[list[str]], flexible: int = 0) -> None:
        """Prints a table, whose first `flexible` columns are narrowed and wrapped to fit the terminal.

        A first cell that is too long for its column, such as a path, gets a line of its own.
        """
        if not rows:
            return
        columns = list(zip(heads, *rows, strict=True))
        widths = [max(len(cell) for cell in column if len(cell) <= WIDEST_CELL) for column in columns]
        widths[1:flexible] = [max(map(len, column)) for column in columns[1:flexible]]
        while flexible and sum(widths) + 2 * len(widths) > self.width and max(widths[:flexible]) > NARROWEST_CELL:
            widths[widths.index(max(widths[:flexible]))] -= 1
        for cells in [heads, *rows]:
            if len(cells[0]) > widths[0]:
                self.line(f"  {cells[0]}")
                cells = ["", *cells[1:]]
            # A secret is masked while it is whole.
            wrapped = [
                textwrap.wrap(clean(cell), width) if number < flexible else [cell]
                for number, (cell, width) in enumerate(zip(cells, widths, strict=True))
            ]
            for parts in zip_longest(*wrapped, fillvalue=""):
                self.line("".join(f"  {part:<{width}}" for part, width in zip(parts, widths, strict=True)).rstrip())

    def json(self, data: dict[str, Any]) -> None:
        """Prints an object with its secrets masked."""
        masked = {key: value if isinstance(value, Revealed) else redact.mask_all(value) for key, value in data.items()}
        click.echo(json.dumps(masked, indent=self.json_indent))

    def confirm(self, question: str, default: bool = True) -> bool:
        import questionary  # it takes a tenth of a second to import

        return bool(questionary.confirm(clean(question), default, auto_enter=False, **prompt_style()).unsafe_ask())

    def require_consent(self, yes: bool) -> None:
        """Refuses to delete files if there is neither --yes nor a terminal to ask on."""
        if not (yes or self.can_ask):
            raise BadInput("no_terminal", "This deletes files, and there is no terminal to ask on.", "Add --yes.")

    def key_expression(self, profile: str) -> str:
        """Returns shell text, for use inside double quotes, that gives a profile's API key without showing it."""
        call = "& " if sys.platform == "win32" else ""
        return f"$({call}{self.invocation} status {home.quote(profile)} --key)"
