"""What the readers of bash, batch and PowerShell share: parsing, the script's state, and conditions.

A script is followed as if it ran from its own folder, with no arguments and none of its variables set. A value that
only running it could tell is carried along as unknown, and is refused only if it reaches an engine's command. A
statement that is not understood could have changed anything, so every later command is refused.
"""

import ast
import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tree_sitter import Language, Node, Parser

from pinwright.adopt import environments
from pinwright.adopt.command import MARK, Command, Doubt, as_empty, described, first_unknown, unknown, unset_names
from pinwright.errors import BadInput

MOST_STATEMENTS = 5000
Decision = bool | None  # None where only running the script could tell
ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
}
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


@dataclass
class State:
    values: dict[str, Any] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    options: frozenset[str] = frozenset()  # of the shell itself
    cwd: str | None = None
    doubt: Doubt | None = None  # the first statement that was not understood
    environment: str | None = None
    ended: bool = False  # by an exit or a jump

    def copy(self) -> "State":
        return replace(self, values=dict(self.values))

    def merged(self, other: "State", line: int) -> "State":
        """The state after one of two ways has been taken, and we cannot tell which."""
        if self.ended or other.ended:
            return other if self.ended else self
        values = self.values | other.values
        for name in values:
            if self.values.get(name) != other.values.get(name) or name in self.exported ^ other.exported:
                values[name] = [unknown(f"{name}, set under a condition,", line)]
        doubt = self.doubt or other.doubt
        if self.options != other.options:
            doubt = doubt or Doubt("an option that is set under a condition", line)
        cwd = self.cwd if self.cwd == other.cwd else unknown("a cd under a condition", line)
        environment = self.environment or other.environment  # scripts activate one "if it is there"
        return State(values, self.exported | other.exported, self.options, cwd, doubt, environment)


class Script:
    def __init__(self, source: Path, state: State | None = None) -> None:
        self.source, self.state = source, state or State()
        self.folder = os.path.abspath(source.parent)
        self.commands: list[Command] = []
        self.notes: list[str] = []
        self.line = 0
        self._assumed_unset: set[str] = set()
        self._jumps: dict[str, State] = {}
        self._statements = 0

    def parse(self, grammar: object, data: bytes) -> Node:
        root = Parser(Language(grammar)).parse(data).root_node
        if broken := root if root.has_error else None:
            while inner := next((child for child in broken.children if child.has_error), None):
                broken = inner
            message = (
                f"{self.source}, line {broken.start_point.row + 1}: this cannot be parsed. A quote or a bracket may "
                "never be closed."
            )
            raise BadInput("broken_file", message, "Copy the engine's command into a file of its own, and adopt that.")
        return root

    def enter(self, node: Node) -> None:
        """Call this before each statement."""
        self.line, self._statements = node.start_point.row + 1, self._statements + 1
        if self._statements > MOST_STATEMENTS:
            raise BadInput("file_too_large", f"{self.source} runs more than the limit of {MOST_STATEMENTS} statements.")

    def unknown(self, text: str) -> str:
        return unknown(text, self.line)

    def not_understood(self, statement: str) -> None:
        self.state.doubt = self.state.doubt or Doubt(f"`{' '.join(statement.split())[:80]}`", self.line)

    def tested(self, text: str) -> str | None:
        """A value as a condition sees it: a variable that is not set is empty. None if it is unknown."""
        self._assumed_unset |= unset_names(text)
        return None if first_unknown(plain := as_empty(text)) else plain

    def run_program(self, words: list[str], env: dict[str, str], cwd: str | None = None) -> None:
        if re.match(r"--?[A-Za-z]|[^(]*\)", words[0]) and self.commands:
            message = (
                f"{self.source}, line {self.line}: {words[0]} starts a command of its own, so the program before it "
                "does not get these flags."
            )
            raise BadInput("broken_file", message, "Join it to that command, or quote the character that ends it.")
        notes = list(self.notes)
        if self._assumed_unset:
            notes.append(f"The file was read as if these were not set: {', '.join(sorted(self._assumed_unset))}.")
        state = self.state
        command = Command(words, env, cwd or state.cwd, self.line, notes=tuple(notes), doubt=state.doubt)
        self.commands.append(replace(command, environment=state.environment))

    def activate(self, words: list[str]) -> None:
        self.state.environment = environments.activated_by(words, self.state.cwd) or self.state.environment
        self.notes.append(f"The variables that `{described(' '.join(words))}` sets were not taken over.")

    def either(
        self, condition: Decision, then: Callable[[], object], otherwise: Callable[[], object], doubtful: bool = True
    ) -> None:
        """Follows the way that a condition takes, or both ways where it cannot be decided."""
        if condition is not None:
            (then if condition else otherwise)()
            return
        line, start, first = self.line, self.state.copy(), len(self.commands)
        then()
        taken, self.state, middle = self.state, start, len(self.commands)
        otherwise()
        # Where one way only gives up, as after a check for a missing file, the other is the script's real way.
        only_then, only_otherwise = self.state.ended and not taken.ended, taken.ended and not self.state.ended
        for at in range(first, len(self.commands)) if doubtful else ():
            if not (only_then if at < middle else only_otherwise):
                self.commands[at] = replace(self.commands[at], doubt=Doubt("a condition or a loop", line))
        self.state = taken.merged(self.state, line)

    def repeatedly(self, body: Callable[[], object]) -> None:
        """A loop that runs an unknown number of times. One pass can change what the next one does."""
        before = None
        while before != (before := self._known()):
            self.either(None, body, lambda: None)

    def _known(self) -> tuple[object, ...]:
        known = {name: value for name, value in self.state.values.items() if repr(MARK)[1:-1] not in repr(value)}
        return known, self.state.exported, self.state.doubt

    def jump(self, target: str) -> None:
        self._jumps[target] = self.state.copy().merged(self._jumps.get(target, State(ended=True)), self.line)
        self.state.ended = True

    def land(self, target: str) -> None:
        self.state = self.state.merged(self._jumps.pop(target, State(ended=True)), self.line)


def negated(decision: Decision) -> Decision:
    return None if decision is None else not decision


def all_of(decisions: list[Decision]) -> Decision:
    if False in decisions:
        return False
    return None if None in decisions else True


def any_of(decisions: list[Decision]) -> Decision:
    return negated(all_of([negated(decision) for decision in decisions]))


def whole_number(text: str | None) -> int | None:
    """Not one with a leading zero, which some shells read as octal."""
    return int(text) if text and re.fullmatch(r"\s*(0|-?[1-9]\d{0,8})\s*", text) else None


def calculate(expression: str, value_of: Callable[[str], str | None]) -> int | None:
    """Whole numbers and variables under + - * and /. None for anything else, or for a result past 31 bits."""

    def evaluate(node: ast.expr) -> int | None:
        if isinstance(node, ast.Name):
            return whole_number(value_of(node.id))
        if not isinstance(node, ast.BinOp):
            return whole_number(ast.unparse(node))
        left, right, apply = evaluate(node.left), evaluate(node.right), ARITHMETIC.get(type(node.op))
        return None if left is None or right is None or not apply else whole_number(str(apply(left, right)))

    try:
        is_plain = re.fullmatch(r"[\w\s()*/+-]{1,200}", expression) and not re.search(r"\+\+|--", expression)
        return evaluate(ast.parse(expression.strip(), mode="eval").body) if is_plain else None
    except (SyntaxError, ZeroDivisionError):
        return None


def as_assignment(expression: str) -> tuple[str, str] | None:
    """`C*=2` and `C++` as the variable and the expression of its new value."""
    if step := re.fullmatch(r"\s*(\w+)(\+|-)\2\s*", expression):
        return step[1], f"{step[1]}{step[2]}1"
    if match := re.fullmatch(r"\s*(\w+)\s*([-+*/]?)=([^=,]+)", expression):
        return match[1], f"{match[1]}{match[2]}({match[3]})" if match[2] else match[3]
    return None
