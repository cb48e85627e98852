"""The command line. Each command is a module in `commands`, which is imported only when it runs."""

import atexit
import gc
import importlib
import io
import json
import os
import re
import sys
import textwrap
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from pinwright import __version__
from pinwright.errors import Finding
from pinwright.system import redact
from pinwright.system.text_tools import suggestion

SECTIONS = {
    "Set up": "setup models adopt plan tune",
    "Use": "chat start stop restart status logs connect serve service",
    "Check and repair": "validate explain doctor rollback detect probe",
    "Tidy up, and automate": "remove prune export schema",
}
# What people type who know other tools, and our command for that.
OTHER_TOOLS_COMMANDS = {
    "ps": "status", "list": "status (your profiles), or pinwright models", "ls": "status",
    "pull": "setup --yes --name NAME --model MODEL", "rm": "remove PROFILE", "run": "chat", "update": "setup --update",
    "upgrade": "setup --update", "install": "setup",
}  # fmt: skip
NAMES = " ".join(SECTIONS.values()).split()
WITHOUT_EQUALS = re.compile(r"\s*(?:server\.api[-_]?key|extra\.env\.\w+)[:\s]+(?P<value>[^\s=-]\S*)", re.IGNORECASE)


def _remember_mistyped_secrets(words: list[str]) -> None:
    """Notes the value of a secret setting whose --set lacks its = or its quotes, since the error will quote it."""
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--set=") else [word])]
    for (option, setting), following in zip(pairwise(words), [*words[2:], ""], strict=False):
        if option == "--set":
            typed = f"{setting} {following}"
            redact.remember_named(typed)
            if match := WITHOUT_EQUALS.match(typed):
                redact.remember(match["value"])


def _summary(name: str) -> str:
    """Returns the first line of the command's docstring. Reading it without an import keeps --help quick."""
    source = (Path(__file__).with_name("commands") / f"{name}.py").read_text(encoding="utf-8")
    return source.partition("\n")[0].strip('"')


class Commands(click.Group):
    """The group of commands, which imports a command only when it runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in NAMES:
            return None
        # Imports make many objects and no garbage. Collecting them, now and at exit, took a tenth of a `plan`.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        command: click.Command = getattr(importlib.import_module(f"pinwright.commands.{cmd_name}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        typed = args[0]
        if typed not in NAMES and not typed.startswith("-") and not ctx.resilient_parsing:
            advice = suggestion(typed, NAMES)
            if typed in OTHER_TOOLS_COMMANDS:
                advice = f"For that, use: pinwright {OTHER_TOOLS_COMMANDS[typed]}"
            ctx.fail(f"No such command {typed!r}. {advice}".strip())
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:<8}", _summary(name)) for name in names.split()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        commands = [CompletionItem(name, help=_summary(name)) for name in NAMES if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Runs a command and exits. A usage error may quote a secret, so it is masked and printed here."""
        redact.remember_inherited(os.environ)
        words = list(kwargs.get("args") or sys.argv[1:])
        _remember_mistyped_secrets(words)
        try:
            sys.exit(super().main(*args, **{**kwargs, "standalone_mode": False, "windows_expand_args": False}))
        except click.ClickException as error:
            shown = io.StringIO()
            error.show(shown)
            lines = redact.mask(shown.getvalue()).splitlines()
            click.echo("\n".join(textwrap.fill(line, 79, break_on_hyphens=False) for line in lines), err=True)
            if "--json" in words:
                finding = Finding("usage", "error", redact.mask(error.format_message()))
                click.echo(json.dumps({"findings": [finding._asdict()]}))
            sys.exit(2)
        except click.Abort:
            sys.exit(130)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\b\nExample:\n  pinwright setup --yes",
)
@click.version_option(__version__, prog_name="pinwright", message="%(prog)s %(version)s")
def main() -> None:
    """Set up a local LLM engine, and prove that it works."""
