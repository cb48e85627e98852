"""The words of one bash command: quoting, expansion and splitting.

The grammar splits some words in the wrong place, such as `$A/$B.gguf`, so words are read from the command's text.
"""

import glob
import os
import re
import sys

from pinwright.adopt.command import bounded
from pinwright.adopt.script import Script
from pinwright.adopt.unknowns import first_unknown, unset

# Lone surrogates, which no text holds.
BREAK = "\ud800"  # the end of a word
QUOTED = "\ud801"  # keeps a word that is otherwise empty
WILD = "\ud802"  # comes before an unquoted wildcard

SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|`[^`]*+`"  # with brackets three deep at most
EXPANSION = rf"{SUBSTITUTION}|\$\{{(?:[^{{}}]|\{{[^{{}}]*+\}})*+\}}|\$(?:[A-Za-z_]\w*|[\d@*#?$!-])"
QUOTATION = rf"""'[^']*+'|\$'(?:\\.|[^'\\])*+'|"(?:\\.|{EXPANSION}|[^"\\])*+\""""
WORD = rf"""(?:\\.|{QUOTATION}|{EXPANSION}|[^\s'"`\\()<>&|;])++"""
ARRAY = rf"\w+\+?=\((?:\s|#[^\n]*+|{WORD})*+\)"
TOKEN = re.compile(rf"\s|\\\n|#[^\n]*|(?P<word>{ARRAY}|{WORD})|(?P<other>.)", re.DOTALL)
PIECE = re.compile(rf"\\.|{QUOTATION}|{EXPANSION}|.", re.DOTALL)
QUOTED_PIECE = re.compile(rf'\\[$`"\\\n]|{EXPANSION}|.', re.DOTALL)
PARAMETER = re.compile(r"(\w+|[@#])(?:\[([@0])\])?(?:(:[-=+?]|\?)(.*))?", re.DOTALL)
OWN_PATH = re.compile(rf"(dirname|realpath|readlink -f|cd) (?:-- )?({WORD})((?: *[&\d]?> */dev/null| 2>&1)* *&& *pwd)?")
SET_BY_THE_SYSTEM = re.compile(r"BASH.*|OSTYPE|E?UID|USER|LOGNAME|HOSTNAME|RANDOM|SHELL|OLDPWD|WSL_.*|XDG_.*|PPID")


def written_words(text: str) -> list[str] | None:
    """Splits a command into its words as they are written. None if it holds anything else but comments."""
    tokens = list(TOKEN.finditer(text))
    if any(token["other"] for token in tokens):
        return None
    return [token["word"] for token in tokens if token["word"]]


class Expander(Script):
    """Variables hold lists of words. One that is no array holds one word, and "@" holds the arguments."""

    def words(self, written: list[str]) -> list[str]:
        found = []
        for word in written:
            unquoted = re.sub(rf"\\.|{QUOTATION}|{EXPANSION}", "", word)
            if re.search(r"\{.*(,|\.\.).*\}|\(", unquoted):  # braces that expand
                found.append(self.unknown(word))
                continue
            word = re.sub(r"^(\w+=)~(?=/|$)", r'\1"$HOME"', word)  # as in `env A=~/x`
            for field in filter(None, self._expand(word).split(BREAK)):
                text = _joined(field)
                # A pattern that matches no file is passed on as it is, as in `-ot exps.*=CPU`.
                if WILD in field and (re.search(r"/|\.gguf$|\0", text) or glob.glob(text, root_dir=self.folder)):
                    text = self.unknown(text)
                found.append(text)
        return found

    def value(self, written: str) -> str:
        """Expands the right side of an assignment, which gives one word."""
        if re.search(r":~", written):
            return self.unknown(written)
        return _joined(self._expand(written, split=False))

    def _expand(self, text: str, split: bool = True) -> str:
        text = re.sub(r"^~(?=/|$)", '"$HOME"', text)
        if re.match(r"~[\w+-]", text):
            return self.unknown(text)
        return bounded("".join(self._piece(piece, split) for piece in PIECE.findall(text)))

    def _in_quotes(self, text: str) -> str:
        return bounded("".join(self._piece(piece, split=False) for piece in QUOTED_PIECE.findall(text)))

    def _piece(self, piece: str, split: bool) -> str:
        if len(piece) == 1:
            return _splittable(piece) if split else piece
        if piece[0] == "\\":
            return piece[1].strip("\n")
        if piece[0] == "'":
            return QUOTED + piece[1:-1]
        if piece.startswith("$'"):
            return self.unknown(piece) if "\\" in piece else QUOTED + piece[2:-1]
        if re.fullmatch(r'"\$(@|\{@\}|\{\w+\[@\]\})"', piece):  # an empty list gives no word at all
            return self._in_quotes(piece[1:-1])
        if piece[0] == '"':
            return QUOTED + self._in_quotes(piece[1:-1])
        if piece.startswith("$(("):
            return self.calculate(self.value(piece[3:-2]), self.scalar)
        if piece.startswith(("$(", "`")):
            output = self._output_of(piece.removeprefix("$")[1:-1].strip()) or self.unknown(piece)
            return _splittable(output) if split else output
        return self._parameter(piece, split)

    def _output_of(self, command: str) -> str | None:
        """Knows `nproc`, and the commands with which scripts find their own folder."""
        if command == "pwd":
            return self.scalar("PWD")
        if command == "nproc":
            self.notes.append("$(nproc) was taken as the number of this machine's processors.")
            if sys.platform == "linux":
                return str(len(os.sched_getaffinity(0)))
            return str(os.cpu_count())
        match = OWN_PATH.fullmatch(command)
        if not match or (match[1] == "cd") != bool(match[3]):
            return None
        path = self.value(match[2])
        if first_unknown(path + self.working_folder):
            return None
        if match[1] == "dirname":
            return os.path.dirname(path.rstrip("/")) or "."
        resolve = os.path.abspath if match[1] == "cd" else os.path.realpath
        return str(resolve(os.path.join(self.working_folder, path)))

    def scalar(self, name: str) -> str:
        return "".join(self._lookup(name)[:1])

    def _lookup(self, name: str) -> list[str]:
        if name in self.state.values:
            return list(self.state.values[name])
        arguments = self.state.values["@"]
        given = {
            "HOME": os.path.expanduser("~"),
            "PWD": os.path.normpath(self.working_folder),
            "PATH": os.environ.get("PATH", ""),
            "#": self.unknown("$#") if arguments else "0",
            "0": os.path.abspath(self.source),
            "BASH_SOURCE": os.path.abspath(self.source),
        }
        if name in given:
            return [given[name]]
        if name.endswith("_LIBRARY_PATH"):  # scripts add to these whether or not they are set
            return [""]
        if SET_BY_THE_SYSTEM.fullmatch(name) or (name.isdecimal() and arguments):
            return [self.unknown(f"${name}")]
        return [unset(f"${name}", self.line)]

    def _parameter(self, piece: str, split: bool) -> str:
        match = PARAMETER.fullmatch(piece[2:-1] if piece[1] == "{" else piece[1:])
        if not match:
            if "=" in piece:  # it may assign
                self.not_understood(piece)
            return self.unknown(piece)
        name, index, operator, operand = match.groups()
        is_list = "@" in (name, index)
        words = self._lookup(name) if is_list else [self.scalar(name)]
        if operator in (":-", ":=", ":+"):
            seen = self.tested(" ".join(words))
            # Inside double quotes these mean something else than outside them.
            if seen is None or (not split and re.search(r"\\|'", operand)):
                words = [self.unknown(piece)]
            elif operator == ":+":
                return self._expand(operand, split) if seen else ""
            elif operator == ":-" and not seen:
                return self._expand(operand, split)
            elif not seen:
                words = [self.value(operand)]
            if operator == ":=" and not seen:
                self.assign(name, words)
        if split:
            return BREAK.join(map(_splittable, words))
        return BREAK.join(QUOTED + word for word in words)

    def assign(self, name: str, words: list[str]) -> None:
        if name == "IFS":
            self.not_understood("IFS=")
        bounded(" ".join(words))
        self.state.values[name] = words
        if self.state.option or name == "PATH":
            self.state.exported.add(name)


def _splittable(text: str) -> str:
    return re.sub(r"[*?\[]", rf"{WILD}\g<0>", re.sub(r"[ \t\n]+", BREAK, text))


def _joined(text: str) -> str:
    return text.replace(QUOTED, "").replace(WILD, "").replace(BREAK, " ")
