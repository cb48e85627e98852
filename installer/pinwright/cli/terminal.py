"""All output passes through here: secrets are masked, and a user's text can neither style nor steer the terminal."""

import io
import json
import os
import re
import shutil
import sys
import textwrap
from functools import cached_property
from typing import Any

import click

from pinwright import home, secrets
from pinwright.cli.bars import Bars
from pinwright.errors import Finding

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*m")
COMMANDS = "setup|adopt|validate|rollback|remove|start|stop|logs|tune|serve|service|connect|prune|status"
COMMAND_AT_END = re.compile(rf"(?:^|(?<=: )|(?<=^  ))pinwright (?=(?:{COMMANDS})\b[^.]*(?:\.\S[^.]*)*$)")
COLOURS = {
    "error": "red",
    "failed": "red",
    "warning": "yellow",
    "degraded": "yellow",
    "passed": "green",
    "info": "cyan",
    "predicted": "cyan",
}


def clean(text: str) -> str:
    return CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", ESCAPE_SEQUENCE.sub("", secrets.mask(text)))


class Terminal:
    def __init__(self, as_json: bool, plain: bool) -> None:
        self.as_json, self._plain = as_json, plain
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        self.progress = Bars(live=sys.stderr.isatty() and not plain, clean=clean)
        self.width = min(100, shutil.get_terminal_size().columns) - 1 if sys.stdout.isatty() else sys.maxsize
        self.can_ask = sys.stdin.isatty() and sys.stdout.isatty() and not (plain or as_json)
        self.unicode = not plain and (sys.stdout.encoding or "").lower().startswith("utf")

    def close(self) -> None:
        self.progress.close()

    @cached_property
    def invocation(self) -> str:
        """How to type Pinwright so that it works as printed, also from a clone that is not on PATH."""
        own, found = home.own_command(), shutil.which("pinwright")
        command = "pinwright" if found and os.path.samefile(found, own[0]) else home.quote(*own)
        moved = os.environ.get("PINWRIGHT_HOME") and sys.platform != "win32"
        return f"PINWRIGHT_HOME={home.quote(str(home.root()))} {command}" if moved else command

    def line(self, text: str = "", label: str = "", colour: str = "", bold: bool = False, err: bool = False) -> None:
        """One line as it is. Commands go through here, since wrapping would break them."""
        self.progress.close()
        label = clean(label)
        if label and not self._plain and not os.environ.get("NO_COLOR"):
            label = click.style(label, fg=COLOURS.get(colour), bold=bold or None)
        click.echo(label + clean(text), sys.stderr if err or self.as_json else sys.stdout)

    def heading(self, text: str) -> None:
        self.line()
        self.line(label=text, bold=True)

    def prose(self, text: str, label: str = "", colour: str = "", err: bool = False, indent: int | None = None) -> None:
        """Wraps text beside a label. A command at the end of a line gets a line of its own."""
        margin = " " * (len(label) if indent is None else indent)
        for paragraph in secrets.mask(text).split("\n"):
            words, *command = COMMAND_AT_END.split(paragraph, maxsplit=1)
            verbatim = paragraph.startswith("  ") and not command
            first = " " * len(label) or margin
            lines = (
                [first + words]
                if verbatim
                else textwrap.wrap(
                    words,
                    self.width,
                    initial_indent=first,
                    subsequent_indent=margin,
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            )
            lines += [f"{margin if lines else first}  {self.invocation} {rest}" for rest in command]
            for each in lines or [""]:
                self.line(each[len(label) :], label, colour, err=err)
                label = ""

    def findings(self, findings: list[Finding], err: bool = False) -> None:
        for finding in findings:
            to_error = err or finding.severity == "error"
            self.line(err=to_error)
            self.prose(finding.message, f"{finding.severity}: ", finding.severity, to_error, indent=2)
            if finding.remedy:
                self.prose(finding.remedy, err=to_error, indent=2)

    def json(self, data: dict[str, Any]) -> None:
        click.echo(json.dumps(secrets.mask_all(data), indent=1))

    def secret(self, name: str, value: str | None, findings: list[Finding]) -> None:
        """The one output that is not masked, for a user who asks for exactly this."""
        if self.as_json:
            click.echo(json.dumps({name: value, "findings": [finding._asdict() for finding in findings]}, indent=1))
            return
        self.findings(findings, err=True)
        if value:
            click.echo(value)

    def key_expression(self, profile: str) -> str:
        """Shell text, for use inside double quotes, that stands for a profile's API key without showing it."""
        call = "& " if sys.platform == "win32" else ""
        return f"$({call}{self.invocation} status {home.quote(profile)} --key)"

    def result(self, data: dict[str, Any], findings: list[Finding], are_the_answer: bool = False) -> None:
        if self.as_json:
            self.json(data | {"findings": [finding._asdict() for finding in findings]})
            for finding in findings if not are_the_answer else ():
                if finding.severity == "error":
                    self.findings([finding])
        elif are_the_answer:
            for number, finding in enumerate(findings, 1):
                self.line(label=f"{number}. {finding.cause}", colour=finding.severity, bold=True)
                self.prose("\n".join(filter(None, (finding.message, finding.remedy))), indent=3)
        else:
            self.findings(findings, err=True)
