"""What the readers of bash, batch and PowerShell share: parsing, the script's state, conditions and arithmetic.

A script is followed as if it ran from its own folder, with no arguments and none of its variables set. A statement
that is not understood could have changed anything, so every later command is refused.
"""

import ast
import operator
import os
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tree_sitter import Language, Node, Parser

from pinwright.adopt import environments
from pinwright.adopt.command import Command, bounded, within
from pinwright.adopt.unknowns import ADOPT_THE_PROCESS, MARKER, Doubt, described, first_unknown, unknown
from pinwright.errors import BadInput

MOST_STATEMENTS = 5000
MAY_START_AN_ENGINE = re.compile(r"""(llama-server\S*|\bserve)[\s\\^`]+--?(?!version|help)\w|--model|\.gguf""")
BEFORE_A_SECRET = re.compile(r"(?i)((key|token|secret|pass|-hft)\w*[= ]).*")  # a refused file's keys are not known yet
ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.floordiv}
Decision = bool | None  # None where only running the script could tell


@dataclass
class State:
    values: dict[str, Any] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    option: bool = False  # the one option that is followed: bash's allexport, or cmd's delayed expansion
    cwd: str = ""
    environment: str = ""
    doubt: Doubt | None = None  # the first statement that was not understood
    ended: bool = False

    def merge(self, other: "State", line: int) -> None:
        """Makes unknown whatever is different in the other state."""
        for name in self.values | other.values:
            if self.values.get(name) != other.values.get(name):
                self.values[name] = [unknown(f"{name}, set under a condition or in a function,", line)]
        if self.cwd != other.cwd:
            self.cwd = unknown("a cd under a condition or in a function", line)
        if other.environment not in ("", self.environment):
            self.environment = unknown("an environment that is activated under a condition", line)
        self.doubt = self.doubt or other.doubt
        if self.option != other.option or self.exported != other.exported:
            self.doubt = Doubt("an export or an option under a condition or in a function", line)


class Script:
    def __init__(self, source: Path) -> None:
        self.source = source
        self.folder = os.path.abspath(source.parent)
        self.state = State()
        self.commands: list[Command] = []
        self.notes: list[str] = []
        self.line = 0
        self.data = b""
        self._assumed_unset: set[str] = set()
        self._statements = 0

    def parse(self, grammar: object, masked: bytes) -> Node:
        """Parses the script's data, in which a reader may have masked what its grammar stumbles over."""
        node = Parser(Language(grammar)).parse(masked).root_node
        if not node.has_error:
            return node
        while broken := [child for child in node.children if child.has_error]:
            node = broken[0]
        self.enter(node)
        raise self.broken("this cannot be parsed. A quote or a bracket may never be closed")

    def text(self, node: Node) -> str:
        return self.data[node.start_byte : node.end_byte].decode()

    def enter(self, node: Node) -> None:
        """Notes the line of the statement that is about to be followed."""
        self.line = node.start_point.row + 1
        self._statements += 1
        if self._statements > MOST_STATEMENTS:
            raise BadInput("file_too_large", f"{self.source} runs more than the limit of {MOST_STATEMENTS} statements.")

    def broken(self, fault: str) -> BadInput:
        return BadInput("broken_file", f"{self.source}, line {self.line}: {fault}.", ADOPT_THE_PROCESS)

    def unknown(self, text: str) -> str:
        return unknown(text, self.line)

    def not_understood(self, statement: str) -> None:
        statement = described(statement)
        excerpt = BEFORE_A_SECRET.sub(r"\1...", " ".join(statement.split()))[:80]
        self.state.doubt = self.state.doubt or Doubt(f"`{excerpt}`", self.line)
        if MAY_START_AN_ENGINE.search(statement):
            raise self.state.doubt.refusal(self.source)
        self.commands.append(Command([], doubt=self.state.doubt))

    @property
    def working_folder(self) -> str:
        return within(self.folder, self.state.cwd) if self.state.cwd else self.folder

    def change_folder(self, folder: str) -> None:
        self.state.cwd = within(self.state.cwd, folder)

    def run_program(self, words: list[str], env: dict[str, str]) -> None:
        state = self.state
        if re.match(r"--?[A-Za-z]|[^(]*\)", words[0]) and self.commands:
            raise self.broken(f"{words[0]} starts a command of its own, so the program before it misses these flags")
        if environments.sets_up_the_shell(words):
            state.environment = environments.activated_by(words, state.cwd) or state.environment
            self.notes.append(f"The variables that `{described(' '.join(words))}` sets were not taken over.")
            return
        notes = tuple(self.notes)
        if self._assumed_unset:
            notes += (f"The file was read as if these were not set: {', '.join(sorted(self._assumed_unset))}.",)
        command = Command(words, env, state.cwd, self.line, notes=notes, doubt=state.doubt)
        self.commands.append(replace(command, environment=state.environment))

    def either(
        self,
        condition: Decision,
        then: Callable[[], object],
        otherwise: Callable[[], object] = lambda: None,
        is_meant: bool = False,
    ) -> None:
        """Follows the way that a condition takes, or both ways where it cannot be decided.

        An engine's command on an undecided way is refused, unless it `is_meant` to run, as one after && is.
        """
        if condition is not None:
            way = then if condition else otherwise
            way()
            return
        line = self.line
        start = deepcopy(self.state)
        first = len(self.commands)
        then()
        taken = self.state
        self.state = start
        middle = len(self.commands)
        otherwise()
        undecided = range(first, len(self.commands))
        # Where one way only gives up, as after a check for a missing file, the other is the script's real way.
        if taken.ended and not self.state.ended:
            undecided = range(first, middle)
        elif self.state.ended and not taken.ended:
            undecided = range(middle, len(self.commands))
            self.state = taken
        else:
            taken.merge(self.state, line)
            self.state = taken
        if not is_meant:
            for at in undecided:
                self.commands[at] = replace(self.commands[at], doubt=Doubt("a condition", line))

    def tested(self, text: str) -> str | None:
        """Returns a value as a condition sees it, with unset variables empty. None if it is unknown."""
        for marker in MARKER.finditer(text):
            if marker["kind"] == "unset":
                self._assumed_unset.add(described(marker[0]))
                text = text.replace(marker[0], "")
        return None if first_unknown(text) else text

    def same(self, left: str, right: str) -> Decision:
        seen = [self.tested(left), self.tested(right)]
        return None if None in seen else seen[0] == seen[1]

    def calculate(self, expression: str, value_of: Callable[[str], str]) -> str:
        """Calculates with + - * and /. Anything but whole numbers from zero to nine digits gives an unknown."""

        def evaluate(node: ast.expr) -> int:
            if isinstance(node, ast.BinOp):
                text = str(ARITHMETIC[type(node.op)](evaluate(node.left), evaluate(node.right)))
            elif isinstance(node, ast.Name):
                text = value_of(node.id)
            else:
                text = ast.unparse(node)
            if not is_number(text):
                raise ValueError(text)
            return int(text)

        try:
            return str(evaluate(ast.parse(bounded(expression).strip(), mode="eval").body))
        except (SyntaxError, ValueError, KeyError, ZeroDivisionError, MemoryError):
            if re.search(r"(?<![=!<>])=(?!=)|\+\+|--", expression):  # it also assigns
                self.not_understood(expression)
            return self.unknown(expression)


def is_number(text: str) -> bool:
    """Whether this is a whole number with no leading zero, which some shells read as octal."""
    return bool(re.fullmatch(r"0|[1-9][0-9]{0,8}", text))


def compare_numbers(left: str, comparison: str, right: str) -> Decision:
    """Compares by `eq`, `ne`, `lt`, `le`, `gt` or `ge`."""
    if is_number(left) and is_number(right):
        return bool(getattr(operator, comparison)(int(left), int(right)))
    return None


def negated(decision: Decision) -> Decision:
    return None if decision is None else not decision


def as_assignment(expression: str) -> tuple[str, str] | None:
    """Reads `C*=2` as the variable and the expression of its new value."""
    match = re.fullmatch(r"\s*(\w+)\s*([-+*/]?)=([^=,]+)", expression)
    if not match:
        return None
    name, sign, value = match.groups()
    return name, f"{name}{sign}({value})" if sign else value
