"""PowerShell scripts: constants, parameters' defaults, arrays, and paths from the script's own folder."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pinwright.adopting.command import Command, bounded, split, unknown
from pinwright.errors import BadInput

TOKEN = re.compile(
    r"""(?P<skip>`[ \t]*+\n|[^\S\n]++|<\#.*?\#>|\#[^\n]*+|[\d*]?>>?(?:&\d|[ \t]*+\S++)"""
    r"""|\[[A-Za-z][\w.]*+(?:\[\]|\([^\]\n]*\))?\](?=\s*[$\[]))"""
    r"""|(?P<sign>@?\(|[)\n;|{}&]|\+?=|,(?=\s|["'$]))"""
    r"""|(?P<word>'(?:[^']|'')*+'|"(?:[^"`]|`.|"")*+"|\$[\w:]++(?=\s*+\+?=)|(?:[^\s"'();|{},]|,(?![\s"'$])|(?<=\$)\{\w+\})++)""",
    re.DOTALL,
)
OWN_PATH = r"\$(?:MyInvocation\.MyCommand\.(?:Path|Definition)|PSCommandPath)"
DEEPEST = 16


@dataclass
class Script:
    source: Path
    values: dict[str, list[str]] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None

    def commands(self, text: str) -> Iterator[Command]:
        for tokens, line, conditional in self._statements(text):
            head = tokens[0].lower()
            if head == "param":
                for at in (at for at, token in enumerate(tokens[:-1]) if token == "="):
                    self._assign([tokens[at - 1], "=", tokens[at + 1]], False)
            elif head.startswith("$") and tokens[1:2] in (["="], ["+="]):
                self._assign(tokens, conditional)
            elif words := self._words(tokens):
                if head in ("cd", "set-location", "push-location"):
                    self.cwd = unknown("a cd under a condition") if conditional else words[-1]
                if head == "start-process":
                    words = self._started(tokens)
                doubt = "a condition or a loop" if conditional else None
                yield Command(words, dict(self.env), self.cwd, line, doubt=doubt)

    def _statements(self, text: str) -> Iterator[tuple[list[str], int, bool]]:
        tokens: list[str] = []
        blocks: list[bool] = []
        at, line, nesting, text = 0, 1, 0, text + "\n"
        while at < len(text):
            if not (match := TOKEN.match(text, at)):
                raise BadInput("broken_file", f"{self.source}, line {line}: a quote is never closed.")
            token = match["sign"] or match["word"]
            nesting = max(0, nesting + (token in ("(", "@(")) - (token == ")"))
            if nesting > DEEPEST:
                raise BadInput("file_too_deep", f"{self.source} is nested deeper than the limit of {DEEPEST} levels.")
            if token in ("\n", ";", "|", "{", "}") and not nesting and tokens[-1:] != [","]:
                yield from [(tokens, line, any(blocks))] if tokens else []
                if token == "{":
                    blocks.append([word.lower() for word in tokens] != ["try"])
                elif token == "}" and blocks:
                    blocks.pop()
                tokens = []
            elif token and token not in ("\n", "&"):
                tokens.append(token)
            at, line = match.end(), line + match[0].count("\n")

    def _assign(self, tokens: list[str], conditional: bool) -> None:
        name, words = tokens[0][1:], self._value(tokens[2:])
        if conditional:
            words = [unknown(f"{tokens[0]}, set under a condition,")]
        if tokens[1] == "+=":
            words = self._word(tokens[0]) + words
        bounded("".join(words) + " " * len(words))
        if name.lower().startswith("env:"):
            self.env[name[4:]] = "".join(words)
        else:
            self.values[name.lower()] = words

    def _value(self, tokens: list[str]) -> list[str]:
        head, words = (
            "".join(tokens[:1]).lower(),
            [word for word in self._words(tokens[1:]) if not word.startswith("-")],
        )
        if head == "join-path" and words:
            return ["\\".join(word.rstrip("\\/") for word in words)]
        if head == "split-path" and len(words) == 1 and "-leaf" not in map(str.lower, tokens):
            return [re.sub(r"[\\/][^\\/]*$", "", words[0])]
        is_literal = re.match(r"""["'$\d(]|@\(""", head) and not {"+", "-f", "*"} & set(tokens)
        return self._words(tokens) if is_literal else [unknown(" ".join(tokens))]

    def _words(self, tokens: list[str]) -> list[str]:
        words, inner, nesting = list[str](), list[str](), 0
        for token in tokens:
            nesting += (token in ("(", "@(")) - (token == ")")
            if nesting or token == ")":
                inner.append(token)
            elif token != ",":
                words += self._word(token)
            if inner and nesting <= 0:
                words += self._words(inner[1:-1]) if inner[0] == "@(" else self._value(inner[1:-1])
                inner, nesting = [], 0
        return words

    def _word(self, token: str) -> list[str]:
        if token.startswith("'"):
            return [token[1:-1].replace("''", "'")]
        if re.fullmatch(r"[$@]\w+", token):
            return self.values.get(token[1:].lower(), [] if token[1:] == "args" else [self._text(f"${token[1:]}")])
        return [self._text(token[1:-1].replace('""', '"') if token.startswith('"') else token)]

    def _text(self, text: str) -> str:
        def expand(match: re.Match[str]) -> str:
            name = (match[2] or match[3] or "").lower()
            if match[1] or re.fullmatch(OWN_PATH, match[0], re.IGNORECASE):
                return match[1] or os.path.abspath(self.source)
            given = {"psscriptroot": os.path.abspath(self.source.parent), "home": str(Path.home())}
            given |= {
                "env:userprofile": given["home"],
                **{f"env:{key.lower()}": value for key, value in self.env.items()},
            }
            return " ".join(self.values[name]) if name in self.values else given.get(name, unknown(match[0]))

        return bounded(
            re.sub(rf"`(.)|{OWN_PATH}|\$\{{([\w:]+)\}}|\$((?:env:)?\w+)|\$\(.*\)", expand, text, flags=re.IGNORECASE)
        )

    def _started(self, tokens: list[str]) -> list[str]:
        """Start-Process joins its arguments with spaces, and the program splits them again."""
        given, name = defaultdict[str, list[str]](list), "-filepath"
        for token in tokens[1:]:
            if re.fullmatch(r"-[A-Za-z]+", token):
                name = token.lower()
            else:
                given[name].append(token)
        return self._words(given["-filepath"]) + split(
            " ".join(self._words(given["-argumentlist"])), self.source, windows=True
        )
