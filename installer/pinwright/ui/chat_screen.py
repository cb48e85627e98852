"""A conversation in the terminal. The model's text is shown as it is, except that it cannot steer the terminal."""

import contextlib
import os
from collections.abc import Iterator
from itertools import groupby

import click
from prompt_toolkit import PromptSession

from pinwright.errors import Failed, Finding
from pinwright.serving.completions import ContextFull, Conversation, Piece
from pinwright.ui.terminal import CONTROL, Terminal

HELP = "Ctrl-C stops an answer, /clear starts anew, and Ctrl-D leaves."
ENDINGS = ("/exit", "/quit", "/bye")


def converse(terminal: Terminal, conversation: Conversation) -> None:
    session = PromptSession[str]("> ")
    terminal.prose(f"Chatting with {conversation.model}.\n{HELP}")
    while True:
        try:
            prompt = session.prompt().strip()
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if prompt in ENDINGS:
            return
        if prompt == "/clear":
            conversation.messages.clear()
        elif prompt in ("/help", "/?"):
            terminal.prose(HELP)
        elif prompt:
            _answer(terminal, conversation, prompt)


def _answer(terminal: Terminal, conversation: Conversation, prompt: str) -> None:
    ending = ""
    try:
        with contextlib.closing(conversation.ask(prompt)) as pieces:
            for is_reasoning, part in groupby(pieces, key=lambda piece: piece.is_reasoning):
                _stream(part, is_reasoning)
    except KeyboardInterrupt:
        ending = "stopped"
    except ContextFull as error:
        terminal.findings([Finding(error.cause, "warning", f"{error} /clear starts anew.", error.findings[0].remedy)])
    except Failed as error:
        if error.cause == "engine_crashed":
            raise
        terminal.findings([finding.as_warning() for finding in error.findings])
    if conversation.was_cut_short:
        ending = "cut short, because the context is full or the server limits answers; /clear starts anew"
    speed = f"{conversation.tokens_per_second:.1f} tokens/s" if conversation.tokens_per_second else ""
    click.echo(_dimmed(", ".join(filter(None, (speed, ending)))) + "\n")


def _stream(pieces: Iterator[Piece], is_reasoning: bool) -> None:
    """Prints an answer, or the reasoning before it, as it arrives. Reasoning is set off by a bar."""
    margin = "| " if is_reasoning else ""
    at_line_start = True
    try:
        for piece in pieces:
            visible = CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", piece.text)
            for line in visible.splitlines(keepends=True):
                text = margin + line if at_line_start else line
                click.echo(_dimmed(text) if is_reasoning else text, nl=False)
                at_line_start = line.endswith("\n")
    finally:
        if not at_line_start:
            click.echo()
    if is_reasoning:
        click.echo()


def _dimmed(text: str) -> str:
    return text if os.environ.get("NO_COLOR") else click.style(text, dim=True)
