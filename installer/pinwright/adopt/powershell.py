"""Follows a PowerShell script's statements without running any of them."""

import ntpath
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import tree_sitter_powershell
from tree_sitter import Node

from pinwright.adopt.batch import arguments_of
from pinwright.adopt.command import Command, bounded, first_unknown, program_of, unset
from pinwright.adopt.powershell_values import as_list, as_text, cast, operate
from pinwright.adopt.script import Decision, Script, all_of, any_of, negated

# The grammar cannot parse `--flag=value` or a dotted address as an argument, so it is shown them as plain words.
UNPARSEABLE = re.compile(rb"""(?<=\s)(--?[A-Za-z][\w-]*=[^\s"'();]*|\d+(\.\d+){2,}\S*)""")
IN_TEXT = re.compile(
    r"""`(.)|\$\{([\w:]+)\}|\$((?:env:|script:)?\w+)|\$\(((?:[^()]|\([^()]*\))*)\)|\$\(.*""", re.I | re.S
)
OWN_PATH = re.compile(r"\$MyInvocation\.MyCommand\.(Path|Definition)", re.IGNORECASE)
BLOCKS = (
    "program",
    "statement_list",
    "statement_block",
    "else_clause",
    "finally_clause",
    "param_block",
    "parameter_list",
)
IGNORED = ("comment", "empty_statement", "attribute_list", "catch_clauses")
HARMLESS = re.compile(
    r"(write|get|test|out|format|select|stop|wait|read)-\w+|start-sleep|tee-object|clear-host|set-strictmode|new-item"
    r"|echo|pause|cls|clear|sleep|mkdir|chcp|taskkill|nvidia-smi"
)
PROGRAMS = re.compile(r".*\.exe|llama.*|ft|docker|podman|wsl")
SIDE_EFFECTS = re.compile(r"\+\+|\w--|[^\s=<>!-]\s*[-+*/]?=|\.(Add|Insert|Remove|Clear|Set)|::Set", re.IGNORECASE)
SIZES = {"kb": 1 << 10, "mb": 1 << 20, "gb": 1 << 30}


class PowerShell(Script):
    def read(self, text: str) -> list[Command]:
        self._functions: set[str] = set()
        self._data = (re.sub(r"`[ \t]+\n", "`\n", text) + "\n").encode()
        masked = UNPARSEABLE.sub(lambda match: b"x" * len(match[0]), self._data)
        self._statement(self.parse(tree_sitter_powershell.language(), masked))
        return self.commands

    def _text(self, node: Node) -> str:
        return self._data[node.start_byte : node.end_byte].decode().strip()

    def _statement(self, node: Node) -> None:
        if self.state.ended or node.type in IGNORED:
            return
        self.enter(node)
        children = [child for child in node.named_children if child.type != "comment"]
        if node.type in (*BLOCKS, "pipeline", "try_statement") and not any(
            c.type == "pipeline_chain_tail" for c in children
        ):
            for child in children:
                self._statement(child)
        elif node.type == "script_parameter":
            self._parameter(children)
        elif node.type == "assignment_expression":
            self._assignment(children[0], self._text(children[1]), children[2])
        elif node.type == "if_statement":
            later = [clause for child in children if child.type == "elseif_clauses" for clause in child.named_children]
            self._clauses([node, *later, *(child for child in children if child.type == "else_clause")])
        elif node.type in ("while_statement", "do_statement", "foreach_statement", "for_statement"):
            for child in (child for child in children if child.type not in ("statement_block", "variable")):
                self._opaque(child)
            for child in (child for child in children if child.type == "variable"):
                self._assign(self._text(child), self.unknown(self._text(child)))
            self.repeatedly(lambda: self._statement(next(part for part in children if part.type == "statement_block")))
        elif node.type == "flow_control_statement" and re.match(r"exit|throw|return", self._text(node), re.IGNORECASE):
            self.state.ended = True
        elif node.type == "function_statement":  # it does nothing until it is called
            self._functions.add(self._text(children[0]).lower())
        elif node.type == "pipeline_chain":
            for child in children:
                self._command(child) if child.type == "command" else self._opaque(child)
        else:
            self.not_understood(self._text(node).partition("\n")[0])

    def _parameter(self, parts: list[Node]) -> None:
        name = next(self._text(part) for part in parts if part.type == "variable")
        kinds = "".join(self._text(part).lower() for part in parts if part.type == "attribute_list")
        if parts[-1].type == "script_parameter_default":
            self._assign(name, cast(kinds, self._value(parts[-1].named_children[-1])))
        else:
            self._assign(name, False if "[switch]" in kinds else unset(name, self.line))

    def _clauses(self, clauses: list[Node]) -> None:
        if not clauses or clauses[0].type == "else_clause":
            for clause in clauses:
                self._statement(clause)
            return
        condition = self._truth(self._value(clauses[0].children_by_field_name("condition")[0]))
        body = next(child for child in clauses[0].named_children if child.type == "statement_block")
        self.either(condition, lambda: self._statement(body), lambda: self._clauses(clauses[1:]))

    def _assignment(self, target: Node, sign: str, source: Node) -> None:
        written, value = self._text(target), self._value(source)
        if match := re.fullmatch(r"(\[\w+(?:\[\])?\])?\s*(\$(?:env:|script:)?\w+)", written, re.IGNORECASE):
            if sign != "=":
                value = self._calculate(self._variable(match[2][1:]), sign[0], value, f"{written} {sign}")
            self._assign(match[2], cast((match[1] or "").lower(), value))
        elif not re.match(r"\$Host\.|\[(System\.)?Console\]", written, re.IGNORECASE):
            self.not_understood(f"{written} {sign}")

    def _assign(self, name: str, value: Any) -> None:
        key = _key(name[1:])
        bounded(as_text(value))
        self.state.values[key] = as_text(value) if key.startswith("env:") else value

    def _variable(self, name: str) -> Any:
        given: dict[str, Any] = {
            "true": True,
            "false": False,
            "null": None,
            "args": [],
            "psscriptroot": self.folder,
            "pscommandpath": os.path.abspath(self.source),
            "pwd": ntpath.join(self.folder, self.state.cwd) if self.state.cwd else self.folder,
            "home": str(Path.home()),
            "env:USERPROFILE": str(Path.home()),
        } | self.state.values
        if (key := _key(name)) in given:
            return given[key]
        is_the_systems = re.fullmatch(
            r"env:(PATH|OS|TEMP|\w*APPDATA|CUDA_PATH|NUMBER_OF_\w+)|lastexitcode|is\w+|\W|ps\w+", key
        )
        return self.unknown(f"${name}") if is_the_systems else unset(f"${name}", self.line)

    def _opaque(self, node: Node) -> str:
        """An expression that is not evaluated. It does no harm unless it may change a variable."""
        commands = [child for child in _descendants(node) if child.type == "command"]
        code = re.sub(r"""'[^']*'|"[^"$]*\"""", "", self._text(node))
        if SIDE_EFFECTS.search(code) or not all(map(self._is_harmless, commands)):
            self.not_understood(self._text(node))
        return self.unknown(self._text(node))

    def _is_harmless(self, command: Node) -> bool:
        name = self._text(command).lstrip("& ").split()[0].strip("\"'").lower()
        sets_variables = re.search(r"(?i)(?<!\$)\b(env|variable):|-(out|error)?variable|-ov\b", self._text(command))
        is_known = HARMLESS.fullmatch(name) or re.fullmatch(r"\w+-(path|object)|where|select|sort", name)
        return bool(is_known and not sets_variables and name not in self._functions)

    def _value(self, node: Node) -> Any:
        kind, text = node.type, self._text(node)
        parts = [child for child in node.named_children if child.type != "comment"]
        if kind == "variable":
            return self._variable(text[1:].strip("{}"))
        if kind == "string_literal" and not text.startswith("@"):
            return text[1:-1].replace("''", "'") if text[0] == "'" else self._expanded(text[1:-1].replace('""', '"'))
        if kind == "integer_literal" and (number := re.fullmatch(r"(\d+)([kmg]b)?", text.lower())):
            return int(number[1]) * SIZES.get(number[2], 1)
        if kind == "real_literal" and re.fullmatch(r"\d{1,6}\.\d{1,4}", text):
            return float(text)
        if kind == "array_expression":
            items = [item for inner in parts for item in inner.named_children if item.type not in IGNORED]
            return [each for item in items for each in as_list(self._value(item))]
        if kind == "array_literal_expression" and len(parts) > 1:
            values = [self._value(part) for part in parts]
            return [self.unknown("an array in an array") if isinstance(each, list) else each for each in values]
        if kind == "command":
            return self._output_of(node)
        if kind == "expression_with_unary_operator" and len(node.children) == 2:
            sign, value = self._text(node.children[0]).lower(), self._value(node.children[1])
            if sign in ("-not", "!"):
                return self._decided(negated(self._truth(value)), text)
            return -value if sign == "-" and type(value) is int else self._opaque(node)
        if kind == "cast_expression":
            return cast(self._text(parts[0]).lower(), self._value(parts[1]))
        if (
            kind in ("additive_expression", "multiplicative_expression", "logical_expression", "comparison_expression")
            and len(node.children) == 3
        ):
            left, operator, right = node.children
            return self._calculate(self._value(left), self._text(operator).lower(), self._value(right), text)
        if OWN_PATH.fullmatch(text):
            return os.path.abspath(self.source)
        is_wrapper = len(node.children) == 1 or (kind == "parenthesized_expression" and len(parts) == 1)
        return self._value(parts[0]) if is_wrapper and parts else self._opaque(node)

    def _calculate(self, left: Any, sign: str, right: Any, written: str) -> Any:
        if sign in ("-and", "-or"):
            return self._decided(
                (all_of if sign == "-and" else any_of)([self._truth(left), self._truth(right)]), written
            )
        result = operate(left, sign, right)
        return self.unknown(written) if result is None else result

    def _decided(self, decision: Decision, written: str) -> bool | str:
        return self.unknown(written) if decision is None else decision

    def _truth(self, value: Any) -> Decision:
        if (seen := self.tested(as_text(value))) is None:
            return None
        if isinstance(value, list) and len(value) == 1:
            return self._truth(value[0])
        return bool(seen if isinstance(value, str) else value)

    def _expanded(self, text: str) -> str:
        def expand(match: re.Match[str]) -> str:
            if match[1]:
                return {"n": "\n", "t": "\t"}.get(match[1]) or (
                    self.unknown(match[0]) if match[1] in "0abefruv" else match[1]
                )
            in_brackets = re.fullmatch(r"\$([\w:]+)", match[4] or "")
            if name := match[2] or match[3] or (in_brackets and in_brackets[1]):
                return as_text(self._variable(name))
            if SIDE_EFFECTS.search(match[0]):
                self.not_understood(match[0])
            return self.unknown(match[0])

        return bounded(IN_TEXT.sub(expand, text))

    def _arguments(self, command: Node) -> list[tuple[str, Any]]:
        """Each as it is written, and its value. Pieces with no space between them make one argument."""
        groups: list[list[Node]] = []
        elements = [
            child for part in command.children_by_field_name("command_elements") for child in part.named_children
        ]
        for element in elements:
            if element.type not in ("command_argument_sep", "redirection", "comment"):
                is_joined = groups and groups[-1][-1].end_byte == element.start_byte
                groups.append([*groups.pop(), element] if is_joined else [element])
        found = []
        for group in groups:
            written = self._data[group[0].start_byte : group[-1].end_byte].decode().strip()
            is_expression = len(group) == 1 and written[0] in "$@(\"'" and group[0].type != "generic_token"
            found.append((written, self._value(group[0]) if is_expression else self._bare_word(written)))
        return found

    def _bare_word(self, written: str) -> str:
        # PowerShell's versions differ on a variable or a dot in a word that starts like a parameter, and on --%.
        if re.match(r"""--%|-\w.*[$."']|["'].*["'].|.*[({@]|\$\w+\.""", written):
            return self.unknown(written)
        pieces = re.findall(r"""'([^']*)'|"([^"]*)"|((?:`.|[^"'])+)""", written)
        return "".join(single + self._expanded(double + bare) for single, double, bare in pieces)

    def _named(self, command: Node, *positions: str) -> dict[str, list[Any]]:
        """A cmdlet's arguments by the names of its parameters. Those with no name fill `positions`."""
        found, name = defaultdict[str, list[Any]](list), None
        for written, value in self._arguments(command):
            if re.fullmatch(r"-[A-Za-z]+", written):
                name = (
                    None
                    if written.lower() in ("-parent", "-wait", "-nonewwindow", "-passthru")
                    else written[1:].lower()
                )
                found[written[1:].lower()] += []
            else:
                name = name or next((each for each in positions if each not in found), positions[-1])
                found[name] += as_list(value)
                name = None
        return found

    def _output_of(self, command: Node) -> str:
        name = self._text(command).split()[0].lower()
        given = self._named(command, "path", "childpath") if name in ("join-path", "split-path") else {}
        path = as_text(given.get("path"))
        if name == "join-path" and set(given) == {"path", "childpath"}:
            return "\\".join([path.rstrip("\\/"), *(as_text(part).strip("\\/") for part in given["childpath"])])
        if name == "split-path" and set(given) - {"parent"} == {"path"} and not first_unknown(path):
            return re.sub(r"[\\/]?[^\\/]*$", "", path, count=1)
        if self._is_harmless(command):
            return self._opaque(command)
        self._command(command)
        return self.unknown(self._text(command))

    def _command(self, node: Node) -> None:
        name_node, text = node.children_by_field_name("command_name")[0], self._text(node)
        written = self._text(name_node)
        is_expression = written[0] in "$(\"'" and len(name_node.named_children) == 1
        program = as_text(self._value(name_node) if is_expression else self._bare_word(written))
        name = program.lower()
        if re.fullmatch(r"activate\.ps1|conda", program_of(name)):
            self.activate([program, *(as_text(value) for _, value in self._arguments(node))])
        elif name in ("cd", "set-location", "push-location", "pushd"):
            given = self._named(node, "path")
            folder = as_text(given["path"] + given["literalpath"])
            self.state.cwd = ntpath.join(self.state.cwd, folder) if self.state.cwd else folder
        elif name == "start-process":
            self._start_process(node)
        elif self._is_harmless(node):
            for child in node.children_by_field_name("command_elements"):
                self._opaque(child)
        elif (PROGRAMS.fullmatch(program_of(name)) or name.endswith(".exe")) and not name.endswith(".ps1"):
            values = [each for _, value in self._arguments(node) for each in as_list(value)]
            self.run_program([program, *(as_text(value) for value in values if value is not None)], self._env)
        else:
            self.not_understood(text.partition("\n")[0])
            self.run_program([program, *(as_text(value) for _, value in self._arguments(node))], self._env)

    @property
    def _env(self) -> dict[str, str]:
        values = {key[4:]: as_text(value) for key, value in self.state.values.items() if key.startswith("env:")}
        return {name: value for name, value in values.items() if value}

    def _start_process(self, node: Node) -> None:
        """It joins its arguments with spaces, and the program splits them again."""
        given = self._named(node, "filepath", "argumentlist")
        known = r"filepath|argumentlist|workingdirectory|wait|nonewwindow|passthru|windowstyle|redirectstandard\w+"
        if not all(re.fullmatch(known, name) for name in given):
            self.not_understood(self._text(node).partition("\n")[0])
        words = [as_text(given["filepath"]), *arguments_of(as_text(given["argumentlist"]))]
        self.run_program(words, self._env, as_text(given["workingdirectory"]) or None)


def _key(name: str) -> str:
    """Names ignore case. Windows keeps those of the environment in capitals."""
    return f"env:{name[4:].upper()}" if name.lower().startswith("env:") else name.lower().removeprefix("script:")


def _descendants(node: Node) -> list[Node]:
    return [node, *(each for child in node.named_children for each in _descendants(child))]
