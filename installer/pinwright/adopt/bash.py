"""Follows a bash script's statements without running any of them."""

import os
import re
import sys
from collections.abc import Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from pinwright.adopt.bash_commands import SimpleCommands
from pinwright.adopt.bash_words import lines_of
from pinwright.adopt.command import Command, first_unknown
from pinwright.adopt.script import Decision, all_of, any_of, negated
from pinwright.errors import BadInput

REST_OF_LINE = re.compile(rb"[ \t]*\n|[ \t]+#")
QUOTED_TEXT = ("raw_string", "string", "string_content", "ansi_c_string")
SIMPLE = ("command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command")


def text_of(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def _without_traces_of_pasting(text: str) -> str:
    """Drops a pasted prompt, and spaces after the backslash that continues a line. Quoted text stays as it is."""
    data = text.rstrip().removesuffix(" \\").encode()
    root = Parser(Language(tree_sitter_bash.language())).parse(data).root_node

    def kept(match: re.Match[bytes]) -> bytes:
        node = root.named_descendant_for_byte_range(*match.span())
        return match[0] if node and node.type in QUOTED_TEXT else b""

    return re.sub(rb"(?m)^\$ |(?<= \\)[ \t]+$", kept, data).decode()


class Bash(SimpleCommands):
    def read(self, text: str) -> list[Command]:
        self._functions, self._locals, self._arrays = {}, [], set()
        self._after_redirection: dict[int, str] = {}
        self._block(self._parse(_without_traces_of_pasting(text)))
        return self.commands

    def _parse(self, text: str) -> list[Node]:
        """The grammar joins a line of several assignments to the line after it, unless a semicolon ends it."""
        data, grammar = f"{text}\n\n".encode(), tree_sitter_bash.language()
        query = Query(Language(grammar), "(variable_assignment) @assignment")
        found = QueryCursor(query).captures(Parser(Language(grammar)).parse(data).root_node).get("assignment", [])
        ends = sorted(node.end_byte for node in found if REST_OF_LINE.match(data, node.end_byte))
        pieces = [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]
        return self.parse(grammar, b";".join(pieces)).named_children

    def output_of(self, commands: str) -> str:
        if commands.strip() == "nproc":
            self.notes.append("$(nproc) was taken as the number of this machine's processors.")
            return str(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count())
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

    def _call(self, body: Node, arguments: list[str]) -> None:
        self._locals.append({"@": self.state.values.get("@")})
        self.state.values["@"] = arguments
        exported = self.state.exported
        self._statement(body)
        self.land(f"return {len(self._locals)}")
        self.state.exported -= set(self._locals[-1]) - exported
        self._restore(self._locals.pop())
