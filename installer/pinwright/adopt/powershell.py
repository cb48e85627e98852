"""Follows a PowerShell script's statements without running any of them.

A value is text, a number, a boolean, None for $null, or a list of these.
"""

import os
import re
from typing import Any

import tree_sitter_powershell
from tree_sitter import Node

from pinwright.adopt.command import Command, bounded, program_of
from pinwright.adopt.script import Decision, Script, compare_numbers, is_number, negated
from pinwright.adopt.unknowns import first_unknown, unset

# The grammar cannot parse `--flag=value` or a dotted address as an argument, so it is shown them as plain words.
UNPARSEABLE = re.compile(rb"""(?<=\s)(--?[A-Za-z][\w-]*=[^\s"'();]*|\d+(\.\d+){2,}\S*)""")
IN_TEXT = re.compile(
    r"""\$\{(?P<braced>[\w:]+)\} | \$\(\$(?P<bracketed>[\w:]+)\) | \$(?P<bare>(?:env:)?\w+)(?![\w:])
        | `(?P<escaped>["$`]) | [`$]\S.*
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
OWN_PATH = re.compile(r"\$MyInvocation\.MyCommand\.(Path|Definition)|\$PSCommandPath", re.IGNORECASE)
BLOCK = re.compile(r"program|statement_\w+|finally_clause|param_block|parameter_list|try_statement|pipeline(_chain)?")
IGNORED = ("comment", "empty_statement", "attribute_list", "catch_clauses", "function_statement")
HARMLESS = re.compile(
    r"((write|get|test|out|format|select|stop|wait|read)-\w+|\w+-(path|object)|start-sleep|clear-host|set-strictmode"
    r"|new-item|echo|pause|cls|clear|sleep|mkdir|chcp|taskkill|nvidia-smi)(\s.*)?",
    re.IGNORECASE | re.DOTALL,
)
PROGRAM = re.compile(r"(?!.*\.ps1)(llama.*|ft|docker|podman|wsl|uv|conda)|activate\.ps1")
SIDE_EFFECTS = re.compile(
    r"\+\+|\w--|[^\s=<>!-]\s*[-+*/]?=|\.(Add|Insert|Remove|Clear|Set)|::Set|(?<!\$)\b(env|variable):|-\w*variable|-ov\b",
    re.IGNORECASE,
)
SET_BY_THE_SYSTEM = re.compile(r"env:(path|os|temp|\w*appdata|cuda_path|number_of_\w+)|lastexitcode|is\w+|\W|ps\w+")


class PowerShell(Script):
    def read(self, text: str) -> list[Command]:
        self._functions = re.findall(r"\bfunction\s+([\w-]+)", text.lower())
        self.data = re.sub(r"`[ \t]+\n", "`\n", text + "\n").encode()
        masked = UNPARSEABLE.sub(lambda match: b"x" * len(match[0]), self.data)
        self._statement(self.parse(tree_sitter_powershell.language(), masked))
        return self.commands

    def text(self, node: Node) -> str:
        return super().text(node).strip()

    def _statement(self, node: Node) -> None:
        if self.state.ended or node.type in IGNORED:
            return
        self.enter(node)
        parts = _parts(node)
        text = self.text(node)
        if BLOCK.fullmatch(node.type):
            for part in parts:
                self._statement(part)
        elif node.type == "command":
            self._command(node)
        elif node.type == "script_parameter":
            if parts[-1].type == "script_parameter_default":
                target = re.findall(r"(?:\[[\w\[\]]+\]\s*)?\$(?!true|false)\w+", text)[0]
                self._assignment(target, "=", self._value(_parts(parts[-1])[-1]))
        elif node.type == "assignment_expression":
            self._assignment(self.text(parts[0]), self.text(parts[1]), self._value(parts[2]))
        elif node.type == "if_statement":
            later = [clause for part in parts if part.type == "elseif_clauses" for clause in _parts(part)]
            self._if([node, *later, *(part for part in parts if part.type == "else_clause")])
        elif re.match(r"(?i)(exit|throw|return)\b", text):
            self.state.ended = True
        else:
            self.not_understood(text)

    def _if(self, clauses: list[Node]) -> None:
        if not clauses:
            return
        parts = _parts(clauses[0])
        if clauses[0].type == "else_clause":
            self._statement(parts[0])
        else:
            condition = self._truth(self._value(parts[0]))
            self.either(condition, lambda: self._statement(parts[1]), lambda: self._if(clauses[1:]))

    def _assignment(self, target: str, sign: str, value: Any) -> None:
        match = re.fullmatch(r"(?:\[(string|int|double|bool|switch|string\[\])\])?\s*\$((?:env:)?\w+)", target.lower())
        if not match:
            if not re.match(r"(?i)\$Host\.|\[(System\.)?Console\]", target):
                self.not_understood(f"{target} {sign}")
            return
        kind, name = match.groups()
        if sign != "=":
            value = self._operate(self._variable(name), sign[0], value)
        if kind == "string" or name.startswith("env:"):
            value = _as_text(value)
        elif kind == "string[]":
            value = _as_list(value)
        elif kind == "int" and is_number(_as_text(value)):
            value = int(_as_text(value))
        elif kind and (kind == "int" or isinstance(value, str)):
            value = self.unknown(target)
        bounded(_as_text(value))
        self.state.values[name] = value

    def _variable(self, name: str) -> Any:
        given = {
            "true": True,
            "false": False,
            "null": None,
            "args": [],
            "psscriptroot": self.folder,
            "pwd": self.working_folder,
            "home": os.path.expanduser("~"),
            "env:userprofile": os.path.expanduser("~"),
            **self.state.values,
        }
        if name.lower() in given:
            return given[name.lower()]
        if SET_BY_THE_SYSTEM.fullmatch(name.lower()):
            return self.unknown(f"${name}")
        return unset(f"${name}", self.line)

    def _opaque(self, node: Node) -> str:
        """Leaves an expression unevaluated. It does no harm unless it may change a variable."""
        text = self.text(node)
        code = re.sub(r"""'[^']*'|"(?:[^"$]|\$(?!\())*\"""", "", text)
        is_harmless = HARMLESS.fullmatch(text) and text.split()[0].lower() not in self._functions
        if (node.type == "command" and not is_harmless) or SIDE_EFFECTS.search(code):
            self.not_understood(text)
        for part in _parts(node):
            self._opaque(part)
        return self.unknown(text)

    def _value(self, node: Node) -> Any:
        kind = node.type
        text = self.text(node)
        parts = _parts(node)
        if OWN_PATH.fullmatch(text):
            return os.path.abspath(self.source)
        if kind == "variable":
            return self._variable(text[1:].strip("{}"))
        if kind == "string_literal" and text[0] == "'":
            return text[1:-1].replace("''", "'")
        if kind == "string_literal" and text[0] == '"':
            return self._expanded(text[1:-1].replace('""', '"'))
        if is_number(text.removeprefix("-")):
            return int(text)
        if re.fullmatch(r"\d{1,6}\.\d{1,4}", text):
            return float(text)
        if kind == "array_expression":
            items = [item for part in parts for item in _parts(part) if item.type not in IGNORED]
            return [each for item in items for each in _as_list(self._value(item))]
        if kind == "array_literal_expression" and len(parts) > 1:
            values = [self._value(part) for part in parts]
            return [self.unknown("an array in an array") if isinstance(each, list) else each for each in values]
        if kind == "command":
            return self._output_of(node)
        if kind == "expression_with_unary_operator" and re.match(r"(?i)-not\b|!", text):
            decision = negated(self._truth(self._value(parts[-1])))
            return self.unknown(text) if decision is None else decision
        if re.fullmatch("(additive|multiplicative|comparison)_expression", kind) and len(node.children) == 3:
            left, sign, right = node.children
            return self._operate(self._value(left), self.text(sign).lower(), self._value(right))
        if len(parts) == 1 and (len(node.children) == 1 or kind == "parenthesized_expression"):
            return self._value(parts[0])
        return self._opaque(node)

    def _operate(self, left: Any, sign: str, right: Any) -> Any:
        written = f"{_as_text(left)} {sign} {_as_text(right)}"
        are_numbers = type(left) is type(right) is int
        if sign == "+" and isinstance(left, list):
            return [*left, *_as_list(right)]
        if sign == "+" and isinstance(left, str):
            return left + _as_text(right)
        if are_numbers and sign in ("+", "-", "*"):
            result = self.calculate(written, str)
            return int(result) if is_number(result) else result
        decision = None
        if are_numbers and re.fullmatch("-(eq|ne|lt|le|gt|ge)", sign):
            decision = compare_numbers(str(left), sign[1:], str(right))
        elif type(left) is type(right) is str and sign in ("-eq", "-ne") and not first_unknown(written):
            decision = (left.lower() == right.lower()) == (sign == "-eq")
        return self.unknown(written) if decision is None else decision

    def _truth(self, value: Any) -> Decision:
        if isinstance(value, str):
            return negated(self.same(value, ""))
        return None if isinstance(value, list) and value else bool(value)

    def _expanded(self, text: str) -> str:
        def expand(match: re.Match[str]) -> str:
            if name := match["braced"] or match["bracketed"] or match["bare"]:
                return _as_text(self._variable(name))
            if SIDE_EFFECTS.search(match[0]):
                self.not_understood(match[0])
            return match["escaped"] or self.unknown(match[0])

        return bounded(IN_TEXT.sub(expand, text))

    def _arguments(self, command: Node) -> list[Any]:
        values = []
        previous_end = None
        for elements in command.children_by_field_name("command_elements"):
            for element in _parts(elements):
                if element.type in ("command_argument_sep", "redirection"):
                    continue
                value = self._word(element)
                if element.start_byte == previous_end:  # pieces with no space between them make one argument
                    values.pop()
                    value = self.unknown(self.text(command))
                values.append(value)
                previous_end = element.end_byte
        return values

    def _word(self, node: Node) -> Any:
        written = self.text(node)
        if written[0] in "$@(\"'" and node.type != "generic_token":
            return self._value(node)
        # PowerShell's versions differ on a variable or a dot in a word that starts like a parameter, and on --%.
        if re.match(r"""--%|-\w.*[$.]|.*[({@"']|\$\w+\.""", written):
            return self.unknown(written)
        return self._expanded(written)

    def _output_of(self, command: Node) -> str:
        """Knows the two cmdlets with which scripts build their paths."""
        name = self.text(command).split()[0].lower()
        if name not in ("join-path", "split-path"):
            return self._opaque(command)
        words = [_as_text(value) for value in self._arguments(command)]
        paths = [word for word in words if word.lower() not in ("-path", "-childpath", "-parent")]
        if not paths or words[0].lower() == "-childpath" or re.search(r"(^|\n)-|\0", "\n".join(paths)):
            return self.unknown(self.text(command))
        if name == "split-path":
            return re.sub(r"[\\/]?[^\\/]*$", "", paths[0], count=1)
        return "\\".join([paths[0].rstrip("\\/"), *(path.strip("\\/") for path in paths[1:])])

    def _command(self, node: Node) -> None:
        program = _as_text(self._word(node.children_by_field_name("command_name")[0]))
        name = program.lower()
        if HARMLESS.fullmatch(name) or name in self._functions:
            self._opaque(node)
            return
        words = [_as_text(each) for value in self._arguments(node) for each in _as_list(value) if each is not None]
        if name in ("cd", "set-location", "push-location", "pushd") and words:
            self.change_folder(words[-1])
        elif name.endswith(".exe") or PROGRAM.fullmatch(program_of(name)):
            self.run_program([program, *words], self._env)
        else:
            self.not_understood(self.text(node))

    @property
    def _env(self) -> dict[str, str]:
        """The variables of the environment, whose names Windows keeps in capitals."""
        values = self.state.values
        return {name[4:].upper(): _as_text(values[name]) for name in values if name.startswith("env:") and values[name]}


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_as_text, value))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)
