"""Follows a bash script's statements without running any of them."""

import fnmatch
import os
import re
from collections.abc import Sequence
from itertools import takewhile

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from pinwright.adopt.bash_words import Expander, lines_of
from pinwright.adopt.command import Command, described, first_unknown
from pinwright.adopt.script import COMPARISONS, Decision, all_of, any_of, as_assignment, negated, whole_number
from pinwright.errors import BadInput
from pinwright.files import CURLY_QUOTES

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
REST_OF_LINE = re.compile(rb"[ \t]*\n|[ \t]+#")
RESERVED_WORDS = ("{", "}", "!", "[[", "if", "then", "else", "fi", "for", "while", "until", "do", "done", "case")
SIMPLE = ("command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command")
DECLARATIONS = ("export", "declare", "typeset", "local", "readonly")
# Another program cannot change the script's state, and neither can these builtins.
HARMLESS = ("trap", "wait", "kill", "type", "hash", "disown", "jobs", "umask", "printf")
OTHER_BUILTINS = (
    "alias",
    "builtin",
    "coproc",
    "enable",
    "eval",
    "mapfile",
    "popd",
    "readarray",
    "shopt",
    "source",
    ".",
)
HARMLESS_OPTIONS = re.compile(r"[-+][euxvETm]*o?|pipefail|errexit|nounset|xtrace|errtrace")
ENVIRONMENTS = re.compile(
    r"(source|\.) \S*/(activate|setvars\.sh|conda\.sh)\b.*|(conda|mamba) activate.*|module load.*"
)


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


class Bash(Expander):
    _output: list[str] | None = None  # inside a command substitution, what has been printed

    def read(self, text: str) -> list[Command]:
        self._functions: dict[str, Node] = {}
        self._locals: list[dict[str, list[str] | None]] = []
        self._arrays: set[str] = set()
        self._after_redirection: dict[int, str] = {}
        # A pasted prompt, and a space after the backslash that continues a line.
        text = re.sub(r"(?m)^\$ ", "", re.sub(r"(?<= \\)[ \t]+\n", "\n", text))
        self._block(self._parse(text))
        return self.commands

    def _parse(self, text: str) -> list[Node]:
        """The grammar joins a line of several assignments to the line after it, unless a semicolon ends it."""
        data, grammar = f"{text}\n\n".encode(), tree_sitter_bash.language()
        query = Query(Language(grammar), "(variable_assignment) @assignment")
        found = QueryCursor(query).captures(Parser(Language(grammar)).parse(data).root_node).get("assignment", [])
        ends = sorted(node.end_byte for node in found if REST_OF_LINE.match(data, node.end_byte))
        pieces = [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]
        return self.parse(grammar, b";".join(pieces)).named_children

    @property
    def env(self) -> dict[str, str]:
        exported = {
            name: "".join(words[:1]) for name, words in self.state.values.items() if name in self.state.exported
        }
        return exported | {name: self.unknown(f"the exported array {name}") for name in self._arrays & set(exported)}

    def output_of(self, commands: str) -> str:
        outer, line, ran, self._output = self._output, self.line, len(self.commands), []
        try:
            self._in_subshell(self._parse(commands))
            printed = "".join(self._output).rstrip("\n")
        except BadInput as error:
            if error.cause != "broken_file":
                raise
            printed = ""
            self.commands.append(Command([]))
        self._output, self.line = outer, line
        is_known = len(self.commands) == ran and not first_unknown(printed)
        del self.commands[ran:]
        return printed if is_known else self.unknown(f"$({commands})")

    def _block(self, nodes: Sequence[Node]) -> Decision:
        """Each statement returns whether it succeeded."""
        status: Decision = True
        for node in nodes:
            if node.type != "comment" and not self.state.ended:
                in_background = node.next_sibling and node.next_sibling.type == "&"
                status = self._in_subshell([node], background=True) if in_background else self._statement(node)
        return status

    def _in_subshell(self, nodes: Sequence[Node], background: bool = False) -> Decision:
        outer, self.state = self.state, self.state.copy()
        status = self._statement(nodes[0]) if background else self._block(nodes)
        if self.state.doubt != outer.doubt and self._output is not None:
            self._output.append(self.unknown(""))
        status, self.state = None if self.state.ended else status, outer
        return status

    def _statement(self, node: Node) -> Decision:
        self.enter(node)
        kind, children = node.type, node.named_children
        if kind in SIMPLE:
            written = lines_of(text_of(node) + self._after_redirection.get(node.id, ""))
            return [self._simple(words) for words in written if not self.state.ended][-1] if written else True
        if kind == "test_command":
            return self._test(" ".join(map(" ".join, lines_of(re.sub(r"[<>]", " ~ ", text_of(node))))))
        if kind in ("compound_statement", "subshell") and text_of(node).startswith("(("):
            return self._arithmetic(text_of(node)[2:-2])
        if kind in ("compound_statement", "do_group", "else_clause"):
            return self._block(children)
        if kind == "subshell":
            return self._in_subshell(children)
        if kind == "negated_command":
            return negated(self._block(children))
        if kind == "function_definition":
            self._functions[text_of(node.child_by_field_name("name"))] = node.children_by_field_name("body")[0]
        elif kind == "pipeline":
            for stage in children:
                self._in_subshell([stage])
        elif follow := getattr(self, f"_follow_{kind}", None):
            status: Decision = follow(node)
            return status
        else:
            self.not_understood(text_of(node).partition("\n")[0])
        return None

    def _follow_redirected_statement(self, node: Node) -> Decision:
        body = node.children_by_field_name("body")
        last = body[0] if body else node
        while last.type in ("list", "pipeline", "negated_command"):
            last = last.named_children[-1]
        # The grammar takes the words after a redirection for more of its targets.
        redirections = [child for child in node.named_children if child.type == "file_redirect"]
        self._after_redirection[last.id] = "".join(f" {text_of(child)}" for child in redirections)
        for here in (child for child in node.named_children if child.type == "heredoc_redirect"):
            if here.child_by_field_name("right") or here.child_by_field_name("argument"):
                self.not_understood(text_of(node).partition("\n")[0])
        printed = len(self._output or ())
        status = self._block(body)
        if self._output and self._output[printed:] and re.search(r"(?<!2)>", self._after_redirection[last.id]):
            self._output.append(self.unknown(""))
        return status

    def _follow_list(self, node: Node) -> Decision:
        left, *_, right = (child for child in node.named_children if child.type != "comment")
        is_and, statuses = any(child.type == "&&" for child in node.children), [self._statement(left)]
        if not self.state.ended:
            runs = statuses[0] if is_and else negated(statuses[0])
            # A command after && is what the script means to run, whether or not it gets that far.
            self.either(runs, lambda: statuses.append(self._statement(right)), lambda: None, doubtful=not is_and)
        return all_of(statuses) if is_and else any_of(statuses)

    def _follow_if_statement(self, node: Node) -> None:
        clauses = [child for child in node.named_children if child.type in ("elif_clause", "else_clause")]
        self._clauses([node, *clauses])

    def _clauses(self, clauses: list[Node]) -> None:
        if not clauses or clauses[0].type == "else_clause":
            self._block(clauses)
            return
        parts = [child for child in clauses[0].children if child.type not in ("elif_clause", "else_clause")]
        then = [child.type for child in parts].index("then")
        condition = self._block([child for child in parts[:then] if child.is_named])
        body = [child for child in parts[then:] if child.is_named]
        self.either(condition, lambda: self._block(body), lambda: self._clauses(clauses[1:]))

    def _follow_case_statement(self, node: Node) -> None:
        value = self.tested(self.value(text_of(node.child_by_field_name("value"))))
        items = [child for child in node.named_children if child.type == "case_item"]
        if any(child.type in (";&", ";;&") for item in items for child in item.children):
            self.not_understood("case with ;&")

        def follow(items: list[Node]) -> None:
            for item in items[:1]:
                patterns = item.children_by_field_name("value")
                matches = any_of([self._matches(value, text_of(pattern)) for pattern in patterns])
                body = [child for child in item.named_children if child not in patterns]
                self.either(matches, lambda: self._block(body), lambda: follow(items[1:]))  # noqa: B023

        follow(items)

    def _follow_while_statement(self, node: Node) -> None:
        condition = [child for child in node.children_by_field_name("condition") if child.is_named]
        stops_at = text_of(node).startswith("until")
        if self._block(condition) is not stops_at:
            self._loop([*node.children_by_field_name("body"), *condition])

    def _follow_for_statement(self, node: Node) -> None:
        name, written = text_of(node.child_by_field_name("variable")), node.children_by_field_name("value")
        if self.words([text_of(word) for word in written] or ['"$@"']):
            self.assign(name, [self.unknown(f"${name}")])
            self._loop(node.children_by_field_name("body"))

    def _loop(self, body: list[Node]) -> None:
        def one_pass() -> None:
            self._block(body)
            self.land("loop")

        self.repeatedly(one_pass)

    def _arithmetic(self, expression: str) -> Decision:
        name, expression = as_assignment(expression := self.value(expression)) or (None, expression)
        number = self.calculate(expression)
        if name:
            self.assign(name, [self.unknown(f"(({expression}))") if number is None else str(number)])
        return None

    def _test(self, text: str) -> Decision:
        (words,) = lines_of(text) or [[]]
        if words[0] == "[":
            return self._compare(self.words(words[1:-1]))
        alternatives: list[list[list[str]]] = [[[]]]
        for word in words[1:-1]:
            if word == "||":
                alternatives.append([[]])
            elif word == "&&":
                alternatives[-1].append([])
            else:
                alternatives[-1][-1].append(word)
        return any_of([all_of([self._in_double_brackets(each) for each in terms]) for terms in alternatives])

    def _in_double_brackets(self, written: list[str]) -> Decision:
        if written[:1] == ["!"]:
            return negated(self._in_double_brackets(written[1:]))
        if any(word.startswith("(") for word in written):
            return None
        if len(written) == 3 and written[1] in ("=", "==", "!="):
            matches = self._matches(self.tested(self.value(written[0])), written[2])
            return negated(matches) if written[1] == "!=" else matches
        return self._compare([self.value(word) for word in written])

    def _compare(self, words: list[str]) -> Decision:
        """Files are not looked at, since the script may be for another machine."""
        seen = [self.tested(word) for word in words]
        if len(seen) > 1 and seen[0] == "!":
            return negated(self._compare(words[1:]))
        match seen:
            case [] | ["-z", ""]:
                return bool(seen)
            case [str(text)] | ["-n", str(text)]:
                return bool(text)
            case ["-z", str()]:
                return False
            case [str(left), "=" | "==" | "!=" as sign, str(right)]:
                return (left == right) == (sign != "!=")
            case [left, str(sign), right] if sign[1:] in COMPARISONS:
                numbers = whole_number(left), whole_number(right)
                return None if None in numbers else COMPARISONS[sign[1:]](*numbers)
        return None

    def _matches(self, value: str | None, written: str) -> Decision:
        if written == "*":
            return True
        if value is None or (pattern := self.tested(self.value(written))) is None or "(" in written:
            return None
        if not re.search(r"[*?\[]", pattern):
            return value == pattern
        return None if re.search(r"""["'\\^]|\[:""", written) else fnmatch.fnmatchcase(value, pattern)

    def _simple(self, written: list[str]) -> Decision:
        if any(word[0] in f"{CURLY_QUOTES}\u2013\u2014" for word in written):
            message = f"{self.source}, line {self.line}: curly quotes or a long dash, as a word processor writes them."
            raise BadInput("broken_file", message, "Retype them.")
        if written[0] in DECLARATIONS:
            return self._declare(written[0], written[1:])
        assignments = list(takewhile(ASSIGNMENT.fullmatch, written))
        if not (words := self.words(written[len(assignments) :])):
            values = ["".join(self.state.values[self._assign(word)]) for word in assignments]
            return None if any(map(first_unknown, values)) else True
        if not assignments:
            return self._run(words)
        # These hold for the one command only.
        before, names = self.state.copy(), {self._assign(word) for word in assignments}
        self.state.exported |= names
        status = self._run(words)
        self._restore({name: before.values.get(name) for name in names})
        self.state.exported -= names - before.exported
        self.state.doubt = before.doubt if names == {"IFS"} and words[0] == "read" else self.state.doubt
        return status

    def _restore(self, values: dict[str, list[str] | None]) -> None:
        for name, words in values.items():
            self.state.values.pop(name, None)
            if words is not None:
                self.state.values[name] = words

    def _assign(self, written: str) -> str:
        match = ASSIGNMENT.fullmatch(written)
        assert match
        name, earlier = match[1], self.state.values.get(match[1], [])
        if match[3].startswith("("):
            items = [word for line in lines_of(match[3][1:-1]) for word in line]
            words = (
                [self.unknown(written)]
                if any(re.match(r"\[.*\]=|\w+=~", item) for item in items)
                else self.words(items)
            )
            self._arrays.add(name)
            self.assign(name, [*earlier, *words] if match[2] else words)
        else:
            start = "".join(earlier[:1]) if match[2] else ""
            self.assign(name, [start + self.value(match[3]), *earlier[1:]])
        return name

    def _declare(self, builtin: str, written: list[str]) -> bool:
        options = "".join(word[1:] for word in written if word.startswith("-"))
        operands = [word for word in written if not word.startswith("-")]
        are_plain = all(re.match(r"[A-Za-z_]\w*($|\+?=(?![^\"'$]*\{.*,))", word) for word in operands)
        if set(options) - set("xrag") or not are_plain:
            self.not_understood(" ".join([builtin, *written]))
            return True
        names = [re.split(r"\+?=", word)[0] for word in operands]
        if self._locals and builtin in ("local", "declare", "typeset") and "g" not in options:
            self._locals[-1] = {name: self.state.values.get(name) for name in names} | self._locals[-1]
            self._restore({word: None for word in operands if word in names})
        # All are expanded before any is assigned.
        before, assigned = dict(self.state.values), {}
        for word in filter(ASSIGNMENT.fullmatch, operands):
            name = self._assign(word)
            assigned[name] = self.state.values[name]
            self._restore({name: before.get(name)})
        self.state.values |= assigned
        if builtin == "export" or "x" in options:
            self.state.exported |= set(names)
            for name in set(names) - set(self.state.values):
                self.notes.append(f"{name} is exported with no value, so it was not taken over.")
        return True

    def _run(self, words: list[str]) -> Decision:
        head, rest, statement = words[0], words[1:], " ".join(words)
        operands = [word for word in rest if not word.startswith("-")]
        if head in self._functions:
            self._call(self._functions[head], rest)
            return None
        if head in ("exit", "return", "break", "continue"):
            self.jump({"exit": "end", "return": f"return {len(self._locals)}"}.get(head, "loop"))
        elif head in ("cd", "pushd") and operands:
            self.state.cwd = os.path.join(self.state.cwd or "", operands[0])
        elif head == "set":
            self._set(rest)
        elif head == "shift" and (count := whole_number("".join(rest) or "1")) is not None:
            self.state.values["@"] = self.state.values.get("@", [])[count:]
        elif head == "unset" and operands == rest and all(map(str.isidentifier, rest)):
            self._restore(dict.fromkeys(rest))
            self.state.exported -= set(rest)
        elif head == "read":
            for name in [word for word in operands if word.isidentifier()] or ["REPLY"]:
                self.assign(name, [self.unknown(f"${name}, which is read,")])
            return None
        elif head == "let" and len(rest) == 1:
            return self._arithmetic(rest[0])
        elif head in ("test", "["):
            return self._compare(rest[:-1] if head == "[" else rest)
        elif head in ("false", "getopts") and not self.state.values.get("@"):
            return False
        elif head == "ulimit" or ENVIRONMENTS.fullmatch(statement):
            self.notes.append(f"What `{described(statement)}` sets was not taken over.")
        elif self._changes_state(words):
            self.not_understood(described(statement))
        elif head not in (":", "true") and not self._print(head, rest, operands):
            self.run_program(words, self.env)
            self.state.ended = head == "exec" and bool(rest)
            return None
        return True

    def _changes_state(self, words: list[str]) -> bool:
        head = words[1] if words[0] == "command" and len(words) > 1 else words[0]
        followed = ("cd", "pushd", "set", "shift", "unset", "read", "let", "getopts", *DECLARATIONS)
        # The grammar knows `A[1]=x` as an assignment, and we do not follow it.
        is_assignment = re.match(r"\w+\[.*\]\+?=", head) or (head == "printf" and "-v" in words)
        return bool(
            head in (*OTHER_BUILTINS, *RESERVED_WORDS, *followed)
            or is_assignment
            or (first_unknown(head) and "/" not in head)
        )

    def _print(self, head: str, rest: list[str], operands: list[str]) -> bool:
        """The commands with which scripts find their own folder. Returns whether this is one of them."""
        path = os.path.join(self.working_folder, "".join(operands))
        is_plain = len(operands) == 1 and set(rest) <= {"--", "-f", *operands}
        printed = (
            {
                "pwd": os.path.realpath(path) if "-P" in rest else self.working_folder,
                "echo": " ".join(rest) if operands == rest else None,
                "dirname": os.path.dirname("".join(operands).rstrip("/")) or "." if is_plain else None,
                "basename": os.path.basename("".join(operands).rstrip("/")) if is_plain else None,
                "realpath": os.path.realpath(path) if is_plain else None,
                "readlink": os.path.realpath(path) if is_plain and "-f" in rest else None,
            }
            if not first_unknown(path)
            else {}
        )
        if self._output is not None and printed.get(head) is not None:
            self._output.append(f"{printed[head]}\n")
            return True
        return self._output is None and head in ("echo", *HARMLESS)

    def _set(self, words: list[str]) -> None:
        for at, word in enumerate(words):
            if word == "--":
                self.state.values["@"] = words[at + 1 :]
                return
            if word == "allexport" or re.fullmatch(r"[-+]\w*a\w*", word):
                is_on = (words[at - 1] if word == "allexport" else word).startswith("-")
                self.state.options = frozenset({"allexport"} if is_on else ())
            if word != "allexport" and not HARMLESS_OPTIONS.fullmatch(
                word.replace("a", "") if word[:1] in "-+" else word
            ):
                self.not_understood(f"set {described(' '.join(words))}")

    def _call(self, body: Node, arguments: list[str]) -> None:
        self._locals.append({"@": self.state.values.get("@")})
        self.state.values["@"] = arguments
        exported = self.state.exported
        self._statement(body)
        self.land(f"return {len(self._locals)}")
        self.state.exported -= set(self._locals[-1]) - exported
        self._restore(self._locals.pop())
