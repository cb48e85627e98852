"""Shell scripts, as far as they can be followed without running them: constants, defaults and arrays."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pinwright.adopting.command import MARK, Command, bounded, unknown
from pinwright.errors import BadInput
from pinwright.files import CURLY_QUOTES

# Possessive, so that an unclosed quote costs one pass.
NESTED = r"\((?:[^()]++|\([^()]*+\))*+\)"
INNER = rf"""(?:[^()"'\\]++|\\.|'[^']*+'|"(?:[^"\\$]++|\\.|\${NESTED}|\$)*+"|{NESTED})*+"""
EXPANSION = rf"\$\({INNER}\)|\$\{{(?:[^{{}}]++|\{{[^{{}}]*+\}})*+\}}|\$[A-Za-z_]\w*+|\$[\d@*#?$!]|`[^`]*+`"
PIECE = re.compile(
    rf"""(?P<expansion>{EXPANSION})|'(?P<single>[^']*+)'|"(?P<double>(?:{EXPANSION}|[^"\\]|\\.)*+)\""""
    r"""|\\(?![ \t]++\n)(?P<escaped>.)|(?P<bare>[^\s'"\\;&|<>()$`]++|\$)""",
    re.DOTALL,
)
BETWEEN = re.compile(
    r"""(?P<skip>\\[ \t]*+\n(?:[ \t]*+\#[^\n]*+\n)?|[^\S\n]++|\#[^\n]*+|\d?>&[\d-]"""
    r"""|<<-?[ \t]*+['"]?(?P<until>\w++)['"]?"""
    r"""|(?:[\d&]?>>?|<{1,3})(?![(<])[ \t]*+(?:"[^"]*+"|[^\s;&|]++))"""
    r"""|(?P<end>\n|&&|\|\||[;|&])|(?P<bracket>[<>]?\(|\)|[<>])"""
)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
OWN_FOLDER = re.compile(
    r"(?:cd\b.*|(?:realpath|readlink)\b.*)?dirname\b.*(?:\$0|\$\{0\}|BASH_SOURCE)[^/]*(?:/dev/null[^/]*)?", re.DOTALL
)
OPENERS, CLOSERS = ("if", "for", "while", "until", "case", "select", "{"), ("fi", "done", "esac", "}")
SEPARATOR = "\ud800"  # between the words that one expansion gives; no text holds it
ODD_DASHES = CURLY_QUOTES + "\u2013\u2014"


@dataclass
class Script:
    source: Path
    values: dict[str, str] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    cwd: str | None = None
    depth: int = 0
    doubt: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def env(self) -> dict[str, str]:
        return {name: value for name, value in self.values.items() if name in self.exported}

    def commands(self, text: str) -> Iterator[Command]:
        tested = False
        for words, line, joint in self._statements(text + "\n"):
            while words and words[0] in (*OPENERS, *CLOSERS, "then", "else", "elif", "do", "!"):
                self.depth = max(0, self.depth + (words[0] in OPENERS) - (words[0] in CLOSERS))
                words = ["read", *words[1:2]] if words[0] in ("for", "select") else words[1:]
            if words[:1] == ["function"] or words[-1:] == ["{"]:
                self.depth, words = self.depth + (words[-1] == "{"), []
            conditional = bool(self.depth or tested)
            if words and not self._noted(words, conditional):
                doubt = self.doubt or ("a condition or a loop" if conditional else None)
                yield Command(words, self.env, self.cwd, line, None, self.notes, doubt)
            tested = joint == "||" or (
                joint == "&&" and (tested or words[:1] in (["["], ["[["], ["test"], ["command"]))
            )

    def _noted(self, words: list[str], conditional: bool) -> bool:
        """Takes in a statement that only changes the shell's state."""
        head, rest = words[0], [word for word in words[1:] if not word.startswith("-")]
        if head in ("export", "declare", "readonly", "local") or all(map(ASSIGNMENT.fullmatch, words)):
            for word in words if ASSIGNMENT.fullmatch(head) else rest:
                match = ASSIGNMENT.fullmatch(word)
                if match:
                    value = (self.values.get(match[1], "") if match[2] else "") + match[3]
                    self.values[match[1]] = (
                        unknown(f"{match[1]}, set under a condition,") if conditional else bounded(value)
                    )
                if head == "export" or "-x" in words:
                    self.exported.add(match[1] if match else word)
        elif head in ("read", "unset", "mapfile"):
            for name in rest:
                self.values[name] = unknown(f"${name}")
                if head == "unset" and not conditional:
                    del self.values[name]
        elif head in ("cd", "pushd") and rest:
            self.cwd = unknown("a cd under a condition") if conditional else os.path.join(self.cwd or "", rest[0])
        elif head in ("source", ".", "eval"):
            if rest and re.search(r"/(activate|setvars\.sh)$", rest[0]):
                self.notes += (f"What {rest[0]} sets was not taken over.",)
            else:
                self.doubt = " ".join(words[:2]).replace(MARK, "")
        else:
            return False
        return True

    def _statements(self, text: str) -> Iterator[tuple[list[str], int, str]]:
        """Lazily, so that each statement is expanded with what those before it have set."""
        words: list[str] = []
        at, line, array, document = 0, 1, None, None
        while at < len(text):
            start = at
            if not (match := BETWEEN.match(text, at)):
                assigning = all(ASSIGNMENT.fullmatch(word) or word in ("export", "local", "readonly") for word in words)
                at, found = self._word(text, at, line, assigning and array is None)
                words += found
            elif match["bracket"] == "(" and words and words[-1].endswith("=") and text[at - 1] == "=":
                at, array = match.end(), len(words)
            elif match["bracket"] == ")" and array is not None:
                words[array - 1 :] = [words[array - 1] + "".join(SEPARATOR + word for word in words[array:])]
                at, array = match.end(), None
            elif match["bracket"]:
                at, words = match.end(), [*words, unknown(match[0])]
            else:
                at, document = match.end(), match["until"] or document
                if match["end"] and array is None:
                    yield words, line, match["end"]
                    words = []
                if match["end"] == "\n" and document:
                    closing = re.compile(rf"^\s*{document}$", re.MULTILINE).search(text, at)
                    at, document = closing.end() if closing else len(text), None
            line += text.count("\n", start, at)

    def _word(self, text: str, at: int, line: int, assigning: bool) -> tuple[int, list[str]]:
        whole = bool(assigning and ASSIGNMENT.match(text, at, at + 200))
        start, word, quoted = at, "", False
        if text[at] in ODD_DASHES:
            message = f"{self.source}, line {line}: curly quotes or a long dash, as a word processor writes them."
            raise BadInput("broken_file", message, "Retype them.")
        while match := PIECE.match(text, at):
            kind, piece = match.lastgroup, match[match.lastgroup or 0]
            if kind == "expansion":
                piece = self._expand(piece)
                piece = piece if whole or MARK in piece else re.sub(r"\s+", SEPARATOR, piece)
            elif kind == "double":
                piece = self._double(piece)
            elif kind == "bare" and not whole and re.search(r"[*?].*\.gguf$|\{.*,.*\}", piece):
                piece = unknown(piece)
            elif kind == "bare" and (at == start or whole):
                piece = re.sub(r"(?:^|(?<=[=:]))~(?=/|$)" if whole else r"^~(?=/|$)", lambda _: str(Path.home()), piece)
            word, at = bounded(word + ("" if (kind, piece) == ("escaped", "\n") else piece)), match.end()
            quoted |= kind in ("single", "double")
        if at == start:
            raise BadInput("broken_file", f"{self.source}, line {line}: a quote is never closed.")
        if SEPARATOR in word and not whole:
            return at, [part for part in word.split(SEPARATOR) if part]
        return at, [word] if word or quoted else []

    def _double(self, text: str) -> str:
        def replaced(match: re.Match[str]) -> str:
            return self._expand(match[0]) if match[0][0] != "\\" else match[0][1].strip("\n")

        return re.sub(rf'\\[$`"\\\n]|{EXPANSION}', replaced, text, flags=re.DOTALL)

    def _expand(self, text: str) -> str:
        here = os.path.abspath(self.source.parent / (self.cwd or "."))
        if text.startswith(("$(", "`")):
            inner = text.strip("$`").removeprefix("(").removesuffix(")")
            return (
                os.path.abspath(self.source.parent)
                if OWN_FOLDER.fullmatch(inner)
                else {"pwd": here}.get(inner, unknown(text))
            )
        match = re.fullmatch(
            r"(\w+|[@*])(?:\[[@*]\])?(?:(:?[-=?])(.*))?", text[2:-1] if text[1] == "{" else text[1:], re.DOTALL
        )
        if not match:
            return unknown(text)
        name, operator, default = match.groups()
        given = {
            "HOME": str(Path.home()),
            "PWD": here,
            "@": SEPARATOR,
            "*": SEPARATOR,
            "PATH": os.environ.get("PATH", ""),
        }
        value = self.values.get(name, given.get(name))
        if operator and operator[-1] != "?" and (value is None or (operator[0] == ":" and not value)):
            value = re.sub(r"^~(?=/)", lambda _: str(Path.home()), self._double(default.strip("\"'")))
            if operator[-1] == "=":
                self.values[name] = value
        if value is None and name.endswith("_LIBRARY_PATH"):
            return ""
        return unknown(text) if value is None else value
