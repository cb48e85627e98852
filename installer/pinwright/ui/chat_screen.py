"""A conversation in the terminal. The model's text is shown as it is, except that it cannot steer the terminal."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import click
from click.shell_completion import split_arg_string
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import NestedCompleter, PathCompleter
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.shortcuts import CompleteStyle

from pinwright.errors import BadInput, Failed
from pinwright.serving.completions import Conversation, Piece
from pinwright.serving.messages import Attachment, Message, read_attachment, user_message
from pinwright.system.text_tools import suggestion
from pinwright.ui.terminal import Terminal, escape_controls

QUOTES = '"""'
HELP = {
    "/file PATH": "Add a text file or an image to the next message",
    "/retry": "Answer the last message again",
    "/system [TEXT]": "Show the system prompt, or change it for this chat",
    "/clear": "Start anew, with the same system prompt",
    "/exit": "Leave, as Ctrl-D does",
    QUOTES: "Begin and end several lines. Alt-Enter or a paste also works",
    "Ctrl-C": "Stop an answer",
    "Up, Tab": "Bring back what you typed; complete a command or a path",
}
COMMANDS = ["/file", "/retry", "/system", "/clear", "/exit", "/help"]
COMMAND = re.compile(r"(?P<name>/[\w?-]*)(\s+(?P<argument>.*))?", re.DOTALL)  # /etc/hosts and // are not commands


@dataclass
class ChatScreen:
    terminal: Terminal
    conversation: Conversation
    attachments: list[Attachment]  # for the next message

    def run(self) -> None:
        """Reads and answers messages until the user leaves. Only a crash of the engine ends the chat early."""
        session = _prompt_session()
        self.terminal.prose(f"Chatting with {self.conversation.server.model}.")
        self.terminal.prose("/help lists the commands, Ctrl-C stops an answer, and Ctrl-D leaves.")
        while True:
            try:
                self._handle_input(session.prompt())
            except KeyboardInterrupt:
                session.default_buffer.append_to_history()
            except EOFError:
                return
            except Failed as error:
                if error.cause == "engine_crashed":
                    raise
                self.terminal.findings([finding.as_warning() for finding in error.findings])
                self.terminal.line()

    def _handle_input(self, typed: str) -> None:
        """Runs a slash command, or sends the text as a message."""
        text = typed.rstrip()
        if command := COMMAND.fullmatch(text.lstrip()):
            self._run_command(command["name"].lower(), command["argument"] or "")
            return
        text = _without_quotes(text)
        if text:
            question = user_message(text, self.attachments)
            self.attachments = []
            self._answer(question)

    def _run_command(self, name: str, argument: str) -> None:
        conversation = self.conversation
        match name, bool(argument):
            case "/exit" | "/quit" | "/bye", False:
                raise EOFError
            case "/help" | "/?", _:
                self.terminal.rows(HELP)
            case "/file", True:
                path = _path_of(argument)
                attachment = read_attachment(path)
                conversation.require_supported(attachment)
                self.attachments.append(attachment)
                self.terminal.prose(f"{path.name} goes with your next message.")
            case "/retry", False:
                if not conversation.question:
                    raise BadInput("usage", "There is no message to answer again.")
                self._answer(conversation.question)
            case "/system", _:
                if argument:
                    conversation.system = _without_quotes(argument)
                self.terminal.prose(conversation.system or "There is no system prompt.")
            case "/clear", False:
                conversation.turns = []
                conversation.question = None
                self.attachments = []
            case _:
                advice = "See /help." if name in COMMANDS else suggestion(name, COMMANDS)
                remedy = f"{advice} Up brings it back. To send it as text, put it in {QUOTES}."
                raise BadInput("usage", "That is not a valid command, and it was not sent.", remedy.strip())

    def _answer(self, question: Message) -> None:
        """Streams the answer to a message, and then prints its speed and why it ended early, if it did."""
        conversation = self.conversation
        ending = ""
        try:
            with contextlib.closing(conversation.ask(question)) as pieces:
                for is_reasoning, part in groupby(pieces, key=lambda piece: piece.is_reasoning):
                    self.terminal.progress.close()
                    _stream(part, is_reasoning)
        except KeyboardInterrupt:
            ending = "stopped"
        if conversation.dropped:
            turns = "turn was" if conversation.dropped == 1 else f"{conversation.dropped} turns were"
            click.echo(_dimmed(f"The context was full, so the oldest {turns} dropped."))
        if conversation.was_cut_short:
            ending = "cut short by the context or a limit; /retry drops old turns"
        speed = f"{conversation.tokens_per_second:.1f} tokens/s" if conversation.tokens_per_second else ""
        click.echo(_dimmed(", ".join(filter(None, (speed, ending)))) + "\n")


def _prompt_session() -> PromptSession[str]:
    """Creates the line editor, in which Enter sends the message unless a triple quote is open."""
    keys = KeyBindings()

    @keys.add("enter")
    def send_unless_quoted(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        text = buffer.text.removeprefix("/system").strip()
        if text.startswith(QUOTES) and text.count(QUOTES) % 2:
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    completer = NestedCompleter(dict.fromkeys(COMMANDS) | {"/file": PathCompleter(expanduser=True)})
    return PromptSession(
        "> ", multiline=True, key_bindings=keys, completer=completer, complete_style=CompleteStyle.READLINE_LIKE
    )


def _without_quotes(text: str) -> str:
    if text.lstrip().startswith(QUOTES) and text.endswith(QUOTES):
        text = text.lstrip().removeprefix(QUOTES).removesuffix(QUOTES)
    return text.strip("\n")


def _path_of(typed: str) -> Path:
    """Returns the path that was typed: as it is, or else without the quoting that a terminal gives a dropped file."""
    spellings = [typed, typed.strip("\"'"), " ".join(split_arg_string(typed))]
    paths = [os.path.expanduser(spelling) for spelling in spellings]
    return Path(next(filter(os.path.exists, paths), paths[1]))


def _stream(pieces: Iterator[Piece], is_reasoning: bool) -> None:
    """Prints an answer, or the reasoning before it, as it arrives. Reasoning is set off by a bar."""
    margin = "| " if is_reasoning else ""
    at_line_start = True
    try:
        for piece in pieces:
            visible = escape_controls(piece.text)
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
