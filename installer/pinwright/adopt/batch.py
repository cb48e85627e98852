"""Follows a Windows batch file's statements without running any of them.

The grammar gives the blocks, conditions and labels. cmd expands a command before it splits it, so that is done here.
"""

import os
import re
import sys

import tree_sitter_batch
from tree_sitter import Node

from pinwright.adopt.command import Command, bounded
from pinwright.adopt.script import Decision, Script, as_assignment, compare_numbers, negated
from pinwright.adopt.unknowns import first_unknown, unset

UNPARSEABLE = re.compile(rb'\^[^\n]|\\|[\x80-\xff]|(?<![\w.])\.+(?=[\\/\w])|"[^"\n]*"?')
PART = re.compile(r"""("[^"]*"?)|\^(.)|(?:(?<!\S)\d)?[<>]+&?\s*(?:"[^"]*"|[^\s&|<>]+)|([&|])|(.)""", re.DOTALL)
PERCENT = re.compile(r"%%|%\*|%~\w*\d|%\d|%([^%\n]+)%|%")
CONDITION = re.compile(
    r"""@?if\s+ (?P<any_case>/i\s+)? (?P<not>not\s+)?
        (?: defined\s+(?P<defined>\w+)
          | (?P<left>(?:"[^"]*"|[^\s"=])+) (?:\s*==\s*|\s+(?P<sign>equ|neq|lss|leq|gtr|geq)\s+)
            (?P<right>(?:"[^"]*"|[^\s"=])+) )\s*
    """,
    re.IGNORECASE | re.VERBOSE,
)
COMPARISONS = {"equ": "eq", "neq": "ne", "lss": "lt", "leq": "le", "gtr": "gt", "geq": "ge"}
# These start the command after them as it is. A first word in quotes is the title of start's window.
STARTERS = re.compile(
    r'(?i)[@\s]*(call\s+(?!.*%)|start\s+("[^"]*"\s+)?(/(b|min|max|wait)\s+)*)?(cmd(\.exe)?\s+/[ck]\s+)?'
)
HARMLESS = re.compile(r"(?i)|echo.*|(rem|title|cls|pause|color|chcp)\b.*")
# Another batch file shares our variables, and so may a program whose name we cannot tell.
CHANGES_STATE = re.compile(
    r"call|popd|path|shift|endlocal|if|for|else|[(:].*|/\w+|[a-z]:|cd\W.*|\0[^\\]*"
    r"|(?!.*\b(activate|conda|setvars|vcvars\w*)\.bat$).*\.(bat|cmd)"
)
DOUBLED_QUOTE = re.compile(r'[^\s\\]""|""\S')  # programs differ on what it means
FROM_WINDOWS = ("USERPROFILE", "LOCALAPPDATA", "APPDATA", "PROGRAMFILES", "PATH")
SET_BY_THE_SYSTEM = re.compile(
    r"ERRORLEVEL|RANDOM|TIME|DATE|OS|TE?MP|USERNAME|COMPUTERNAME|NUMBER_OF_.*|PROCESSOR_.*|CUDA_PATH"
)
# Every variable of a batch file is inherited. Those that it only fills in are left out, unless the engine reads them.
READ_BY_ENGINES = re.compile(r"PATH$|(CUDA|GGML|HIP|HSA|OMP|HF|FREETOKEN)_|LLAMA_(ARG_|API_KEY|CACHE)")


def arguments_of(line: str) -> list[str]:
    """Splits a command line as a Windows program does: backslashes count only before a quote."""

    def unquoted(match: re.Match[str]) -> str:
        pairs, is_escaped = divmod(len(match[1]), 2)
        return "\\" * pairs + ('"' if is_escaped else "")

    words = re.findall(r'(?:\\\\|\\"|"(?:\\\\|\\"|[^"])*+"?|\S)+', line)
    return [re.sub(r'(\\*)"', unquoted, word) for word in words]


def _masked(match: re.Match[bytes]) -> bytes:
    """Hides text that the grammar stumbles over, and that has no part in a file's structure."""
    if re.fullmatch(rb'".*"', match[0]):
        return re.sub(rb'[^"=]', b"x", match[0])
    return b"x" * len(match[0])


class Batch(Script):
    def read(self, text: str) -> list[Command]:
        self._filled_in: set[str] = set()
        self._has_jumped = False
        self.data = re.sub(r"\^[ \t]+\n", "^\n", text + "\n").encode()
        for node in self.parse(tree_sitter_batch.language(), UNPARSEABLE.sub(_masked, self.data)).named_children:
            if node.type == "label" and self._has_jumped:
                self.enter(node)
                self.state.ended = False
                self.not_understood(f"goto {self.text(node)}")
            # A whole block has its %variables% expanded before any of it runs.
            self._at_start = dict(self.state.values)
            self._statement(node)
        return self.commands

    def _statement(self, node: Node | None) -> None:
        if not node or self.state.ended or node.type in ("comment", "label", "echo_off"):
            return
        self.enter(node)
        if node.type == "if_stmt":
            self._if(node)
        elif node.type in ("parenthesized", "else_clause"):
            for child in node.named_children:
                self._statement(child)
        elif node.type in ("command_sep", "cond_exec", "pipe_stmt"):
            self._joined(node)
        else:
            self._command(self._expanded(self.text(node)))

    def _joined(self, node: Node) -> None:
        joint = node.children[1].type
        # After an `if` the rest of the line is part of its branch, and each side of a pipe has its own variables.
        if len(node.children) != 3 or re.search(r"(?i)\bif\s|\b(set|cd)\s.*(?<!\|)\|(?!\|)", self.text(node)):
            self.not_understood(self.text(node))
        self._statement(node.children[0])
        self.either(joint == "&" or None, lambda: self._statement(node.children[-1]), is_meant=joint != "||")

    def _if(self, node: Node) -> None:
        parts = [child for child in node.named_children if child.type != "comment"]
        otherwise = parts.pop() if parts[-1].type == "else_clause" else None
        then = parts[-1]
        if then.type == "if_stmt" and then.named_children[-1].type == "else_clause":
            self.not_understood("an else after two ifs on one line")
        condition = self._condition(self._expanded(self.data[node.start_byte : then.start_byte].decode()))
        self.either(condition, lambda: self._statement(then), lambda: self._statement(otherwise))

    def _condition(self, text: str) -> Decision:
        match = CONDITION.fullmatch(text)
        if not match:
            return None
        if match["defined"]:
            holds = negated(self.same(self._variable(match["defined"], self.state.values), ""))
        elif match["sign"]:
            holds = compare_numbers(match["left"], COMPARISONS[match["sign"].lower()], match["right"])
        elif match["any_case"]:
            holds = self.same(match["left"].lower(), match["right"].lower())
        else:
            holds = self.same(match["left"], match["right"])
        return negated(holds) if match["not"] else holds

    def _expanded(self, text: str) -> str:
        """Fills in the variables, and drops carets and redirections, in the order that cmd does."""
        plain = ""
        for quoted, escaped, joint, other in PART.findall(PERCENT.sub(self._percent, text.replace("^\n", ""))):
            if joint:
                self.not_understood(text)
            plain += quoted or escaped or other
        if self.state.option and "!" in plain:
            plain = plain.replace("^", self.unknown("^ beside !"))
            plain = re.sub(r"!([^!]+)!", lambda match: self._variable(match[1], self.state.values), plain)
            plain = plain.replace("!", self.unknown("a single !"))
        return bounded(plain)

    def _percent(self, match: re.Match[str]) -> str:
        if match[1]:
            return self._variable(match[1], self._at_start)
        given = {"%%": "%", "%": "", "%*": "", "%~dp0": self.folder + "\\"}
        if match[0].lower() in given:
            return given[match[0].lower()]
        return self.unknown(match[0]) if match[0].endswith("0") else unset(match[0], self.line)

    def _variable(self, text: str, values: dict[str, list[str]]) -> str:
        name, _, edit = text.partition(":")
        name = name.upper()
        self._filled_in.add(name)
        if name in values:
            value = values[name][0]
        elif name == "CD":
            value = self.working_folder
        elif name in FROM_WINDOWS and sys.platform == "win32":
            value = os.environ.get(name, "")
        elif name in FROM_WINDOWS or SET_BY_THE_SYSTEM.fullmatch(name):
            value = self.unknown(f"%{name}%")
        else:
            value = unset(f"%{name}%", self.line)
        if not edit:
            return value
        replacement = re.fullmatch(r"([^*~=][^=]*)=(.*)", edit)
        if not replacement or first_unknown(value) or not value:
            return self.unknown(f"%{text}%")
        return bounded(re.sub(re.escape(replacement[1]), lambda _: replacement[2], value, flags=re.IGNORECASE))

    def _command(self, text: str) -> None:
        text = STARTERS.sub("", text, count=1)
        if HARMLESS.fullmatch(text):
            return
        if text.count('"') % 2 and not text.lower().startswith("set "):
            raise self.broken("a quote is never closed")
        program, rest = re.findall(r'(?s)((?:"[^"]*"|\S)*)\s*(.*)', text)[0]
        program = program.replace('"', "")
        head = program.lower()
        if head == "set":
            self._set(rest)
        elif head in ("cd", "chdir", "pushd") and rest:
            self.change_folder(re.sub(r'(?i)^/d\s*|"', "", rest.strip()))
        elif head in ("exit", "goto"):
            self.state.ended = True
            self._has_jumped |= head == "goto"
        elif head == "setlocal":
            if "delayedexpansion" in rest.lower():
                self.state.option = "enabledelayed" in rest.lower()
        elif DOUBLED_QUOTE.search(rest) or CHANGES_STATE.fullmatch(head):
            self.not_understood(text)
        else:
            self.run_program([program, *arguments_of(rest)], self._env)

    def _set(self, text: str) -> None:
        option, quoted, plain = re.findall(r'(?is)(?:/([ap])\s*)?(?:"(.*)"[^"]*$|(.*))', text.strip())[0]
        name, sign, value = (quoted or plain).partition("=")
        sum_ = as_assignment(quoted or plain)
        if option.lower() == "a" and sum_:
            name = sum_[0]
            value = self.calculate(sum_[1], lambda other: self._variable(other, self.state.values))
        elif option or not sign or first_unknown(name):
            self.not_understood(f"set {text}")
        self.state.values[name.upper()] = [value]

    @property
    def _env(self) -> dict[str, str]:
        return {
            name: value
            for name, (value,) in self.state.values.items()
            if value and (name not in self._filled_in or READ_BY_ENGINES.match(name))
        }
