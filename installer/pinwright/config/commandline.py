"""Reads an engine's command line out of a shell script, a batch file or a note, without running anything."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pinwright.config.flags import Config
from pinwright.errors import BadInput
from pinwright.files import CURLY_QUOTES

# Possessive, so that an unclosed quote costs one pass.
POSIX = re.compile(
    r"""(?P<skip>\\[ \t]*+\n(?:[ \t]*+\#[^\n]*+\n)?)|(?P<space>[^\S\n]++)|(?P<end>\n|;|&&|\|\|)"""
    r"""|(?P<comment>\#[^\n]*+)"""
    r"""|(?P<redirect>\d?>&\d|(?:[\d&]?>>?|<(?![<(]))(?!\()[ \t]*+(?:"[^"]*+"|[^\s;&|]++))|(?P<pipe>[|&])"""
    r"""|'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)|(?P<bare>[^\s'"\\;&|<>]++|[<>])""",
    re.DOTALL,
)
WINDOWS = re.compile(
    r"""(?P<skip>[\^`][ \t]*+\n)|(?P<space>[^\S\n]++)|(?P<end>\n|&&?)|(?P<comment>(?:\#|::|@?rem\b)[^\n]*+)"""
    r"""|(?P<redirect>\d?>&\d|\d?>>?[ \t]*+(?:"[^"]*+"|[^\s&|]++))|(?P<pipe>\|)"""
    r"""|"(?P<double>(?:\\"(?!\s|$)|[^"\n])*+)"|(?P<bare>(?:[^\s"&|>^`]|[\^`](?![ \t]*+\n))++)""",
    re.IGNORECASE,
)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
WRAPPERS = ("exec", "env", "nohup", "command", "call", "time", "$", "@")
CONTROL_WORDS = ("if", "for", "while", "until", "case", "source", ".", "eval")


class Word(NamedTuple):
    text: str
    line: int
    dynamic: bool  # only a shell can tell what it stands for


def read(text: str, source: object, programs: dict[str, str]) -> tuple[str, Config]:
    """`programs` maps an engine's name to a pattern of how its command starts. Returns that name and the config."""
    text = text.replace("\r\n", "\n")
    windows = bool(
        re.search(r"(?im)^@echo|\.exe\b|\^[ \t]*$|[ \t]`[ \t]*$|\s\"?[a-z]:\\", text)
    ) and not text.startswith("#!")
    state: Config = {"env": {}}
    doubts: list[Word] = []
    found: list[tuple[str, Config]] = []
    for words in _commands(text, source, windows):
        head = words[0].text.lower()
        if head in ("export", "set") or head == "cd":
            _note(head, words[1:], state, doubts, windows)
        elif head in CONTROL_WORDS:
            doubts.append(words[0])
        elif command := _engine_command(words, state, programs):
            if doubt := next(
                (w for w in [*doubts, *words] if w in doubts or (w.dynamic and w.text not in ("$@", "%*"))), None
            ):
                message = (
                    f"{source}, line {doubt.line}: {doubt.text} needs a shell to evaluate, and Pinwright never runs "
                    "the file."
                )
                raise BadInput(
                    "needs_shell", message, "Write the plain command, with its values, in a text file and adopt that."
                )
            found.append(command)
    if len(found) != 1:
        dynamic = (
            " A command that is held in a variable needs a shell to evaluate." if "$" in text or "%" in text else ""
        )
        message = (
            f"{source} holds {len(found) or 'no'} engine command lines; it must hold exactly one, or be a JSON "
            f"config.{'' if found else dynamic}"
        )
        raise BadInput("no_command", message, f"The command must start with {' or '.join(programs)}.")
    return found[0]


def _note(head: str, words: list[Word], state: Config, doubts: list[Word], windows: bool) -> None:
    for word in words:
        if head == "cd" and word.text.lower() != "/d":
            state["cwd"] = word.text
        elif (head == "export" or windows) and (match := ASSIGNMENT.fullmatch(word.text)):
            state["env"][match[1]] = match[2]
        else:
            continue
        if word.dynamic:
            doubts.append(word)


def _engine_command(words: list[Word], state: Config, programs: dict[str, str]) -> tuple[str, Config] | None:
    env = dict(state["env"])
    texts = [word.text for word in words if word.text not in ("$@", "%*") or not word.dynamic]
    while texts and (texts[0].lower() in WRAPPERS or ASSIGNMENT.fullmatch(texts[0])):
        if match := ASSIGNMENT.fullmatch(texts.pop(0)):
            env[match[1]] = match[2]
    program = re.split(r"[\\/]", texts[0])[-1].lower().removesuffix(".exe") if texts else ""
    for start, name in programs.items():
        wanted, *rest = start.split()
        if program == wanted and texts[1 : 1 + len(rest)] == rest:
            return name, {"exe": texts[0], "args": texts[1 + len(rest) :], **state, "env": env}
    return None


def _commands(text: str, source: object, windows: bool) -> Iterator[list[Word]]:
    words: list[Word] = []
    pieces: list[str] = []
    at, line, dynamic = 0, 1, False
    text += "\n"
    while at < len(text):
        match = (WINDOWS if windows else POSIX).match(text, at)
        if not match:
            raise BadInput("broken_file", f"{source}, line {line}: a quote is never closed.")
        kind = match.lastgroup or ""
        piece = match[kind]
        if (
            kind == "bare"
            and any(quote in piece for quote in CURLY_QUOTES + "\u2013\u2014")
            and (piece[0] in CURLY_QUOTES + "\u2013\u2014")
        ):
            raise BadInput(
                "broken_file",
                f"{source}, line {line}: curly quotes or a long dash, as a word processor writes them.",
                "Retype them.",
            )
        if kind == "comment" and (pieces or (words and not piece.startswith("#"))):
            kind, piece = "bare", piece[0]  # only a new word, or a new command, can start a comment
            match = re.compile(".").match(text, at) or match
        if kind in ("bare", "double", "single", "escaped"):
            dynamic |= _needs_shell(kind, piece, windows)
            escapes = r'\\(")' if windows else r'\\\n|\\([$`"\\])'
            pieces.append(re.sub(escapes, r"\1", piece) if kind == "double" else piece)
        elif kind != "skip" or match[0][1] != "\n" or windows:
            if pieces:
                words.append(Word("".join(pieces), line, dynamic and pieces != ["$"]))
            pieces, dynamic = [], False
            if kind in ("end", "pipe") and words:
                yield words
                words = []
        at, line = match.end(), line + match[0].count("\n")


def _needs_shell(kind: str, piece: str, windows: bool) -> bool:
    if windows:
        return bool(re.search(r"%[\w~*]|\$[\w({]", piece))
    if kind == "double":
        return bool(re.search(r"\$[\w({@*]|`", re.sub(r"\\.", "", piece)))
    return kind == "bare" and bool(re.search(r"[$`()<>]|[*?].*\.gguf$|\{.*,.*\}", piece))
