"""The words of one bash command: quoting, expansion and splitting.

The grammar splits some words in the wrong place, such as `$A/$B.gguf`, so words are read from the command's text.
"""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pinwright.adopt.command import bounded, first_unknown, unset
from pinwright.adopt.script import Script, calculate

# Lone surrogates, which no text holds: the end of a word, a quote that keeps an empty word, and an unquoted wildcard.
BREAK, QUOTED, WILD = "\ud800", "\ud801", "\ud802"
TOKEN = re.compile(r"""\\.|\$[({']|\$(?:[A-Za-z_]\w*|[\d@*#?$!-])|[^\s\\$"'`(){}<>#&]+|.""", re.DOTALL)
LITERAL = re.compile(r"'[^']*'?|\$'(?:[^'\\]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?", re.DOTALL)
CLOSERS = {'"': '"', "$(": ")", "(": ")", "${": "}"}
REDIRECTION = re.compile(r"(?:\d*|&)(?:<<<|>>|>[&|]?|<[&>]?)(?!\()[ \t]*")
PARAMETER = re.compile(r"(\w+|[@*#])(?:\[([@*]|\d+)\])?(?:(:?[-=?+]|##?|%%?)(.*))?", re.DOTALL)
ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
SET_BY_THE_SYSTEM = re.compile(r"BASH.*|OSTYPE|E?UID|USER|LOGNAME|HOSTNAME|RANDOM|SHELL|OLDPWD|WSL_.*|XDG_.*|PPID")


def _end(text: str, at: int, quoted: bool) -> int:
    """Where the token, or the quoted or bracketed piece, that starts here ends."""
    token = TOKEN.match(text, at)
    assert token
    if token[0] == "$'" and quoted:
        return at + 1
    if (not quoted or token[0] == "`") and (literal := LITERAL.match(text, at)):
        return literal.end()
    at = token.end()
    if token[0] not in CLOSERS or (token[0] == "(" and quoted):
        return at
    while at < len(text) and text[at] != CLOSERS[token[0]]:
        if CLOSERS[token[0]] == ")" and text[at] == "#" and text[at - 1].isspace():
            at = _end_of_line(text, at)
        else:
            at = _end(text, at, token[0] == '"' or (token[0] == "${" and quoted))
    return at + 1


def _end_of_line(text: str, at: int) -> int:
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _pieces(text: str, quoted: bool) -> Iterator[str]:
    at = 0
    while at < len(text):
        yield text[at : (at := _end(text, at, quoted))]


def lines_of(text: str) -> list[list[str]]:
    """The words of each line as they are written, without comments and redirections."""
    lines: list[list[str]] = [[]]
    at, word, is_target, text = 0, "", False, text + "\n"
    while at < len(text):
        redirection = REDIRECTION.match(text, at) if not word or text[at] in "<>&" else None
        if redirection or text[at].isspace():
            if word and not is_target:
                lines[-1].append(word)
            if text[at] == "\n":
                lines.append([])
            is_target = bool(redirection) or (is_target and not word)
            at, word = redirection.end() if redirection else at + 1, ""
        elif text[at] == "#" and not word:
            at = _end_of_line(text, at)
        else:
            piece = text[at : (at := _end(text, at, False))]
            word += "" if piece == "\\\n" else piece
    return [line for line in lines if line]


class Expander(Script):
    """Variables hold lists of words. One that is no array holds one word, and "@" holds the arguments."""

    def output_of(self, commands: str) -> str:
        raise NotImplementedError

    @property
    def working_folder(self) -> str:
        return os.path.abspath(os.path.join(self.folder, self.state.cwd or "."))

    def words(self, written: list[str]) -> list[str]:
        found = []
        for word in written:
            unquoted = "".join(piece for piece in _pieces(word, False) if piece[0] not in "\\$\"'`")
            if re.search(r"\{[^{}]*(,|\.\.)[^{}]*\}|\(", unquoted):
                found.append(self.unknown(word))
                continue
            word = re.sub(r"^(\w+=)~(?=/|$)", r'\1"$HOME"', word)
            for field in filter(None, self._expand(word, quoted=False, split=True).split(BREAK)):
                text = field.replace(QUOTED, "").replace(WILD, "")
                found.append(self.unknown(text) if WILD in field and self._may_match_files(text) else text)
        bounded(" ".join(found))
        return found

    def value(self, written: str) -> str:
        """As the right side of an assignment is expanded: into one word."""
        written = re.sub(r"""(?<=:)~(?=/)(?![^"']*["'])""", "${HOME}", written)
        return _joined(self._expand(written, quoted=False, split=False))

    def _may_match_files(self, pattern: str) -> bool:
        """A pattern that matches no file is passed on as it is, as in `-ot exps.*=CPU`."""
        return "/" in pattern or pattern.endswith(".gguf") or bool(glob.glob(pattern, root_dir=self.folder))

    def _expand(self, text: str, quoted: bool, split: bool) -> str:
        home = None if quoted else re.match(r"~[\w-]*(?=/|$)", text)
        result = os.path.expanduser(home[0]) if home else ""
        for piece in _pieces(text[home.end() if home else 0 :], quoted):
            result = bounded(result + self._piece(piece, quoted, split and not quoted))
        return result

    def _piece(self, piece: str, quoted: bool, split: bool) -> str:
        if piece[0] == "\\" and len(piece) == 2:
            is_escape = not quoted or piece[1] in '$`"\\\n'
            return piece[1].strip("\n") if is_escape else piece
        if piece[0] == '"':
            inner = self._expand(piece[1:-1], quoted=True, split=False)
            is_list = re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', piece)  # an empty one gives no word at all
            return inner if is_list else QUOTED + inner
        if piece[0] == "'" and not quoted:
            return QUOTED + piece[1:-1]
        if piece.startswith("$'"):
            return QUOTED + re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1]) or self.unknown(piece), piece[2:-1])
        if piece.startswith("$(("):
            number = self.calculate(self.value(piece[3:-2]))
            return self.unknown(piece) if number is None else str(number)
        if piece.startswith(("$(", "`")):
            piece = self.output_of(piece[2:-1] if piece[0] == "$" else piece[1:-1])
        elif piece[0] == "$" and len(piece) > 1:
            return self._parameter(piece, quoted, split)
        return _splittable(piece) if split else piece

    def calculate(self, expression: str) -> int | None:
        number = calculate(expression, lambda name: self.tested("".join(self._lookup(name)[:1])))
        if number is None and re.search(r"(?<![=!<>])=(?!=)|\+\+|--|<<=|>>=", expression):
            self.not_understood(f"(({expression}))")  # it assigns
        return number

    def _lookup(self, name: str) -> list[str]:
        values, arguments = self.state.values, self.state.values.get("@", [])
        given = {
            "HOME": str(Path.home()),
            "PWD": self.working_folder,
            "PATH": os.environ.get("PATH", ""),
            "#": (first_unknown("".join(arguments)) and self.unknown("$#")) or str(len(arguments)),
            **dict.fromkeys(("0", "BASH_SOURCE"), os.path.abspath(self.source)),
            **{str(number): word for number, word in enumerate(arguments, 1)},
        }
        if name in ("@", "*"):
            return list(arguments)
        if name in values or name in given:
            return list(values[name]) if name in values else [given[name]]
        if name.endswith("_LIBRARY_PATH"):  # scripts add to these whether or not they are set
            return [""]
        return [self.unknown(f"${name}") if SET_BY_THE_SYSTEM.fullmatch(name) else unset(f"${name}", self.line)]

    def _parameter(self, piece: str, quoted: bool, split: bool) -> str:
        if not (match := PARAMETER.fullmatch(piece[2:-1] if piece[1] == "{" else piece[1:])):
            return self.unknown(piece)
        name, index, operator, operand = match.groups()
        index, words = name if name in ("@", "*") else index or "0", self._lookup(name)
        if index.isdecimal() and not first_unknown("".join(words)):
            words = words[int(index) :][:1]
        if operator and operator[0] in "#%":
            words = [self._trimmed(word, operator, operand) for word in words]
        elif operator and operator[-1] != "?":
            if (seen := self.tested(" ".join(words))) is None:
                return self.unknown(piece)
            is_set = bool(seen) if operator[0] == ":" else bool(words) and seen == " ".join(words)
            if is_set == (operator[-1] == "+"):
                text = self._expand(operand, quoted, split and operator[-1] != "=")
                if operator[-1] != "=":
                    return text
                self.assign(name, words := [_joined(text)])
            elif not is_set:
                words = []
        if split:
            return BREAK.join(map(_splittable, words))
        return BREAK.join(QUOTED + word for word in words) if index == "@" else " ".join(words)

    def _trimmed(self, word: str, operator: str, pattern: str) -> str:
        """As in ${0%/*}: without the shortest start or end that matches, or the longest if the operator is doubled."""
        if first_unknown(word) or re.search(r"""[$"'`\\\[]""", pattern):
            return self.unknown(f"{operator}{pattern}")
        lengths = range(len(word) + 1) if len(operator) == 1 else range(len(word), -1, -1)
        for length in lengths:
            cut = length if operator[0] == "#" else len(word) - length
            dropped, kept = (word[:cut], word[cut:]) if operator[0] == "#" else (word[cut:], word[:cut])
            if fnmatch.fnmatchcase(dropped, pattern):
                return kept
        return word

    def assign(self, name: str, words: list[str]) -> None:
        if name == "IFS":
            self.not_understood("IFS=")
        bounded(" ".join(words))
        self.state.values[name] = words
        if "allexport" in self.state.options or name == "PATH":
            self.state.exported |= {name}


def _splittable(text: str) -> str:
    return re.sub(r"[*?\[]", rf"{WILD}\g<0>", re.sub(r"[ \t\n]+", BREAK, text))


def _joined(text: str) -> str:
    return text.replace(QUOTED, "").replace(WILD, "").replace(BREAK, " ")
