"""A conversation in the terminal. The model's text is cleaned first, so that it cannot steer the terminal."""

import contextlib
from collections.abc import Iterator
from itertools import dropwhile, groupby

from prompt_toolkit import PromptSession
from rich.console import Console, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segments
from rich.text import Text

from pinwright.errors import Failed, Finding
from pinwright.serving.completions import ContextFull, Conversation, Piece
from pinwright.ui.terminal import Terminal, clean

HELP = "Ctrl-C stops an answer, /clear starts anew, and Ctrl-D leaves."
ENDINGS = ("/exit", "/quit", "/bye")


def converse(terminal: Terminal, conversation: Conversation) -> None:
    console, session = Console(highlight=False), PromptSession[str]("> ")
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
            _answer(terminal, console, conversation, prompt)


def _answer(terminal: Terminal, console: Console, conversation: Conversation, prompt: str) -> None:
    ending = ""
    try:
        with contextlib.closing(conversation.ask(prompt)) as pieces:
            for is_reasoning, part in groupby(pieces, key=lambda piece: piece.is_reasoning):
                _stream(console, part, is_reasoning)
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
    console.print(Text(", ".join(filter(None, (speed, ending))), style="dim"), end="\n\n")


def _stream(console: Console, pieces: Iterator[Piece], is_reasoning: bool) -> None:
    """Only the last paragraph is redrawn, so that a long answer scrolls as it comes."""
    text = ""

    def rendered(part: str) -> RenderableType:
        if is_reasoning:
            return Text("\n".join(f"| {line}" for line in clean(part).strip().splitlines()), style="dim italic")
        return _markdown(console, part)

    with Live(console=console, refresh_per_second=10, get_renderable=lambda: rendered(text)):
        for piece in pieces:
            text += piece.text
            done, gap, rest = text.rpartition("\n\n")
            if gap and rest[:1].strip() and done.strip() and done.count("```") % 2 == 0:
                text = rest
                console.print(rendered(done), "")
    if is_reasoning:
        console.print()


def _markdown(console: Console, text: str) -> Segments:
    """Markdown turns an entity such as &#27; into its character, so the text is cleaned again afterwards."""
    segments = console.render(Markdown(clean(text), hyperlinks=False))
    segments = dropwhile(lambda segment: segment.text in ("", "\n"), segments)  # a list starts with an empty line
    return Segments(segment._replace(text=clean(segment.text)) for segment in segments)
