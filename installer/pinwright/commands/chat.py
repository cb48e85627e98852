"""Talk to a profile in the terminal.

With PROMPT or a pipe, it prints one answer. A stopped profile runs only for as long as the chat.
"""

import signal
import sys
import threading
from pathlib import Path

import click

from pinwright.engines.interface import Plan
from pinwright.errors import BadInput, Finding, hint
from pinwright.machine import detect
from pinwright.pipeline.plan import standing_plan
from pinwright.profiles.profile import Profile
from pinwright.request import parser
from pinwright.serving import liveness, session
from pinwright.serving.completions import Conversation
from pinwright.serving.messages import read_attachment, user_message
from pinwright.system import files
from pinwright.system.units import size
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Revealed, Terminal


@options.command("chat", 'chat "What is a KV cache?"', 'chat --name coder --file main.py "Find the bug"')
@click.argument("prompt", nargs=-1)
@options.name
@options.router_model
@click.option("--system", metavar="TEXT", help="The system prompt of this chat.  [default: chat.system]")
@click.option("--temperature", metavar="N", default="auto", help="From 0 to 5, for this chat.")
@click.option("--file", "paths", type=options.FILE, multiple=True, help="Add a text file or an image.")
def chat(
    terminal: Terminal,
    prompt: tuple[str, ...],
    name: str | None,
    model: str | None,
    system: str | None,
    temperature: str,
    paths: tuple[Path, ...],
) -> Result:
    sampling = parser.from_words({"sampling.temperature": temperature}, "--temperature")
    profile = Profile.existing(terminal.acts_on(options.named(name) or liveness.likeliest_profile()))
    question = "\n\n".join(filter(None, (" ".join(prompt).strip(), _piped(terminal))))
    if not question and not terminal.can_ask:
        raise BadInput("no_terminal", "There is no prompt, and no terminal to chat in.", 'Give one: chat "Hello"')
    attachments = [read_attachment(path) for path in paths]
    plan = standing_plan(detect.detect(), profile)
    if plan.model.embeds:
        remedy = hint("To use it", "connect", "openai")
        raise BadInput("usage", f"{profile.name} has an embedding model, which cannot chat.", remedy)
    # Ctrl-C only stops an answer. These end the chat, and with it an engine that was started for it.
    for ending in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    served_by, model = session.route(profile.name, model)
    notes = terminal.cleanup.enter_context(session.using(served_by, terminal.progress))
    server = session.reach(served_by, model, terminal.progress)
    if system is None:
        system = _saved_system_prompt(plan, server.model)
    conversation = Conversation(server, terminal.progress, system, sampling["sampling.temperature"])
    for attachment in attachments:
        conversation.require_supported(attachment)
    if not question:
        from pinwright.ui.chat_screen import ChatScreen

        terminal.findings(notes)
        return Result({}, show=lambda _: ChatScreen(terminal, conversation, attachments).run())
    reply = ""
    for piece in conversation.ask(user_message(question, attachments)):
        if not piece.is_reasoning:
            reply += piece.text
            terminal.write("" if terminal.as_json else piece.text)
    if conversation.was_cut_short:
        message = "The answer was cut short, because the context is full or the server limits answers."
        notes.append(Finding("answer_cut_short", "warning", message))

    def show(terminal: Terminal) -> None:
        terminal.line()
        terminal.findings(notes, err=True)

    return Result({"reply": Revealed(reply), "tokens_per_second": conversation.tokens_per_second}, notes, show)


def _saved_system_prompt(plan: Plan, model: str) -> str | None:
    """Looks up chat.system. Behind a router, that of the model's own profile comes first."""
    own = None
    if model in plan.state.members:
        own = standing_plan(plan.machine, Profile.existing(model)).settings["chat.system"]
    return own or plan.settings["chat.system"]


def _piped(terminal: Terminal) -> str:
    """Reads the text that is piped to standard input, if any."""
    if sys.stdin.isatty():
        return ""
    notice = "Waiting for standard input to end. Close it if it holds nothing."
    waiting = threading.Timer(2, terminal.progress.say, [notice])
    waiting.daemon = True
    waiting.start()
    data = sys.stdin.buffer.read(files.LARGEST_FILE + 1)
    waiting.cancel()
    if len(data) > files.LARGEST_FILE:
        raise BadInput("too_large", f"The piped text is longer than {size(files.LARGEST_FILE)}.")
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()
