"""Follows a bash script's statements without running any of them."""

import re
from copy import deepcopy
from itertools import takewhile

import tree_sitter_bash
from tree_sitter import Node

from pinwright.adopt.bash_words import ARRAY, QUOTATION, WORD, Expander, written_words
from pinwright.adopt.command import Command
from pinwright.adopt.environments import sets_up_the_shell
from pinwright.adopt.script import Decision, as_assignment, compare_numbers, negated
from pinwright.adopt.unknowns import described
from pinwright.system.files import CURLY_QUOTES

ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<adds>\+?)=(?P<value>.*)", re.DOTALL)
# Quoted text and comments, which the next patterns match only so as to leave them alone.
LITERAL = rf"{QUOTATION}|(?<!\S)#[^\n]*|\\\S"
TRACES_OF_PASTING = re.compile(rf"({LITERAL})|^\$ |(?<= \\)[ \t]+$| \\\s*\Z", re.MULTILINE | re.DOTALL)
SETTING = rf"\w+\+?=(?:{WORD})?[ \t]*"
SEVERAL_ASSIGNMENTS = re.compile(rf"{LITERAL}|{ARRAY}|(?P<line>(?<![^\s;])(?:{SETTING}){{2,}}+(?=\n|#))", re.DOTALL)
SIMPLE = ("command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command")
DECLARATIONS = ("export", "readonly", "local", "declare")
HARMLESS_SET = re.compile(r"set( [-+][euxvETma]*o?| pipefail| errexit| nounset| xtrace| errtrace)+")
CONDA_HOOK = re.compile(r"eval \$\(\S*(conda|mamba) shell[\w. -]*hook[\w -]*\)")  # it only defines `conda activate`
# Another program cannot change the script's state. These builtins and forms can.
CHANGES_STATE = re.compile(
    r"(command )?(alias|builtin|break|cd|continue|coproc|deactivate|declare|enable|eval|export|getopts|let|local"
    r"|mapfile|popd|pushd|read|readarray|readonly|return|set|shift|shopt|source|typeset|unset|\.|printf -v"
    r"|conda deactivate|[{}!]|\[\[|if|then|else|fi|for|while|until|do|done|case|\w+\[.*|\0[^/]*?)( .*)?",
    re.DOTALL,
)


class Bash(Expander):
    def read(self, text: str) -> list[Command]:
        self._functions: dict[str, Node] = {}
        self._arrays: set[str] = set()
        self.state.values.setdefault("@", [])
        text = TRACES_OF_PASTING.sub(r"\1", text) + "\n"
        # The grammar joins a line of several assignments to the line after it, unless a semicolon ends it.
        text = SEVERAL_ASSIGNMENTS.sub(lambda match: match[0] + ";" if match["line"] else match[0], text)
        self.data = f"{text}\n".encode()
        self._block(self.parse(tree_sitter_bash.language(), self.data).children)
        return self.commands

    @property
    def env(self) -> dict[str, str]:
        env = {name: self.scalar(name) for name in self.state.values if name in self.state.exported}
        return env | {name: self.unknown(f"the exported array {name}") for name in self._arrays if name in env}

    def _block(self, nodes: list[Node]) -> Decision:
        """Follows statements in turn, and returns whether the last one succeeded."""
        status: Decision = True
        for node in nodes:
            if not node.is_named or node.type == "comment" or self.state.ended:
                continue
            outer = self.state
            is_in_background = node.next_sibling and node.next_sibling.type == "&"
            if is_in_background or node.type == "subshell" or (node.parent and node.parent.type == "pipeline"):
                self.state = deepcopy(outer)
                self._statement(node)
                self.state = outer
                status = None
            else:
                status = self._statement(node)
        return status

    def _statement(self, node: Node) -> Decision:
        self.enter(node)
        kind = node.type
        text = self.text(node)
        if kind in SIMPLE:
            return self._simple(text)
        if kind == "test_command":
            return self._test(text)
        if text.startswith("((") and kind == "compound_statement":
            self._arithmetic(text)
        elif kind in ("compound_statement", "subshell", "pipeline"):
            return self._block(node.children)
        elif kind == "negated_command" and "((" not in text:  # the grammar takes `! ((...))` for subshells
            return negated(self._block(node.children))
        elif kind == "redirected_statement":
            return self._redirected(node)
        elif kind == "list":
            return self._list(node)
        elif kind == "if_statement":
            self._if(node.children)
        elif kind == "case_statement" and not re.search(r";&", text):
            self._case(self.value(self.text(node.named_children[0])), node.named_children[1:])
        elif kind == "function_definition":
            self._functions[self.text(node.named_children[0])] = node.children_by_field_name("body")[0]
        # A loop over the arguments never runs, since there are none.
        elif not text.startswith("while") or self._block(node.children_by_field_name("condition")) is not False:
            self.not_understood(text)
        return None

    def _redirected(self, node: Node) -> Decision:
        for redirection in node.named_children[1:]:
            # The grammar takes what follows a redirection for a part of it.
            first_line = self.text(redirection).replace("\\\n", " ").partition("\n")[0]
            if not re.fullmatch(rf"[\d&]?[<>]+[&-]?\s*({WORD})?(\s*>+\s*{WORD})?\s*", first_line):
                self.not_understood(self.text(node))
        return self._block(node.children_by_field_name("body"))

    def _list(self, node: Node) -> Decision:
        is_and = node.children[1].type == "&&"
        left = self._block(node.children[:1])
        runs = left if is_and else negated(left)
        if runs:
            return self._block(node.children[2:])
        self.either(runs, lambda: self._block(node.children[2:]), is_meant=is_and)
        return left

    def _if(self, parts: list[Node]) -> None:
        """Follows a clause's keyword, condition and body, or else the clauses that come after them."""
        later = [part for part in parts if part.type in ("elif_clause", "else_clause")]
        own = [part for part in parts if part not in later]
        kinds = [part.type for part in own]
        if "then" not in kinds:
            self._block(own)
            return
        then = kinds.index("then")
        otherwise = [*later[0].children, *later[1:]] if later else []
        self.either(self._block(own[:then]), lambda: self._block(own[then:]), lambda: self._if(otherwise))

    def _case(self, value: str, items: list[Node]) -> None:
        if not items:
            return
        patterns = items[0].children_by_field_name("value")
        body = [child for child in items[0].children if child not in patterns]
        decisions = [pattern == "*" or self._matches(value, pattern) for pattern in map(self.text, patterns)]
        matches = None if None in decisions else any(decisions)
        self.either(matches, lambda: self._block(body), lambda: self._case(value, items[1:]))

    def _matches(self, value: str, pattern: str) -> Decision:
        expanded = self.value(pattern)
        return None if re.search(r"[*?\[(]", expanded) else self.same(value, expanded)

    def _test(self, text: str) -> Decision:
        """Decides a test of texts or numbers. Files are not looked at, since the script may be for another machine."""
        written = (written_words(text) or [])[1:-1]
        words = [self.value(word) for word in written]
        # In single brackets an unquoted variable may give several words, or none.
        for raw, word in zip(written, words, strict=True):
            if text.startswith("[ ") and raw[0] == "$" and not re.fullmatch(r"[^\s\0]+", word):
                return None
        if words[:1] == ["!"]:
            return negated(self._test(text.replace("!", "", 1)))
        match words:
            case ["-z", value]:
                return self.same(value, "")
            case ["-n", value] | [value]:
                return negated(self.same(value, ""))
            case [left, "=" | "==", _]:
                return self._matches(left, written[2])
            case [left, "!=", _]:
                return negated(self._matches(left, written[2]))
            case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" as sign, right]:
                return compare_numbers(left, sign[1:], right)
        return None

    def _arithmetic(self, text: str) -> None:
        expression = self.value(text[2:-2])
        if assignment := as_assignment(expression):
            name, expression = assignment
            self.assign(name, [self.calculate(expression, self.scalar)])
        else:
            self.calculate(expression, self.scalar)

    def _simple(self, text: str) -> Decision:
        written = written_words(text)
        if not written or "\n" in re.sub(rf"(?s)\\.|{ARRAY}|{WORD}", "", text):
            self.not_understood(text)
            return None
        if any(word[0] in f"{CURLY_QUOTES}\u2013\u2014" for word in written):
            raise self.broken("retype the curly quotes or the long dash, which a word processor has put here")
        if written[0] in DECLARATIONS:
            self._declare(written)
            return True
        assignments = list(takewhile(ASSIGNMENT.fullmatch, written))
        words = self.words(written[len(assignments) :])
        if words and not assignments:
            return self._run(words)
        outer = deepcopy(self.state)
        for word in assignments:
            name, value = self._assigned(word)
            self.assign(name, value)
            if words:
                self.state.exported.add(name)
        if not words:
            return None if re.search(r"\$\(|`", text) else True
        # Before a command, assignments hold for that command only.
        if CHANGES_STATE.fullmatch(" ".join(words)) or words[0] in self._functions or ":=" in text:
            self.not_understood(text)
            return None
        status = self._run(words)
        outer.ended = self.state.ended
        self.state = outer
        return status

    def _assigned(self, written: str) -> tuple[str, list[str]]:
        """Returns the variable that an assignment names, and its new words."""
        name, adds, value = ASSIGNMENT.findall(written)[0]
        earlier = self.state.values.get(name, [])
        kept = earlier if adds else []
        if not value.startswith("("):
            return name, ["".join(kept[:1]) + self.value(value), *earlier[1:]]
        self._arrays.add(name)
        items = written_words(value[1:-1])
        if items is None or re.search(r"\]=|=~", value):
            return name, [self.unknown(written)]
        return name, kept + self.words(items)

    def _declare(self, written: list[str]) -> None:
        operands = [word for word in written[1:] if word not in ("-a", "-r")]
        is_export = written[0] == "export"
        # All are expanded before any is assigned.
        assigned = dict(self._assigned(word) for word in operands if ASSIGNMENT.fullmatch(word))
        for name, words in assigned.items():
            self.assign(name, words)
        for word in operands:
            name = re.split(r"\+?=", word)[0]
            is_known = name in assigned or (is_export and name in self.state.values)
            if not is_known or re.match(r"""[^"'$]*\{.*,""", word):
                self.not_understood(" ".join(written))
            elif is_export:
                self.state.exported.add(name)

    def _run(self, words: list[str]) -> Decision:
        head, *rest = words
        statement = " ".join(words)
        state = self.state
        if head in self._functions:
            self._call(self._functions[head], rest)
            return None
        if head == "false" or (head in ("getopts", "shift") and not state.values["@"]):
            return False
        if head == "exit":
            state.ended = True
        elif head in ("cd", "pushd") and rest and not rest[-1].startswith("-"):
            self.change_folder(rest[-1])
        elif HARMLESS_SET.fullmatch(statement):
            for sign in re.findall(r" ([-+])\w*a", statement):
                state.option = sign == "-"
        elif head == "unset" and all(map(str.isidentifier, rest)):
            state.values = {name: value for name, value in state.values.items() if name not in rest}
            state.exported -= set(rest)
        elif head in ("source", ".") and rest and sets_up_the_shell(rest):
            self.run_program(rest, {})
        elif CHANGES_STATE.fullmatch(statement) and not CONDA_HOOK.fullmatch(described(statement)):
            self.not_understood(statement)
        elif head not in (":", "true", "echo"):
            self.run_program(words, self.env)
            state.ended = head == "exec" and bool(rest)
            return None
        return True

    def _call(self, body: Node, arguments: list[str]) -> None:
        """Follows a function. What it changes may be local to it, and so is unknown afterwards."""
        before = deepcopy(self.state)
        self.state.values["@"] = arguments
        self._block([body])
        self.state.values["@"] = before.values["@"]
        self.state.merge(before, self.line)
