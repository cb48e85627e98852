"""What one simple bash command does: assignments, builtins and tests."""

import fnmatch
import os
import re
from itertools import takewhile

from tree_sitter import Node

from pinwright.adopt.bash_words import Expander, lines_of
from pinwright.adopt.command import described, first_unknown
from pinwright.adopt.script import COMPARISONS, Decision, all_of, any_of, as_assignment, negated, whole_number
from pinwright.errors import BadInput
from pinwright.system.files import CURLY_QUOTES

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
RESERVED_WORDS = ("{", "}", "!", "[[", "if", "then", "else", "fi", "for", "while", "until", "do", "done", "case")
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
    r"(source|\.) (.*/)?(activate|setvars\.sh|conda\.sh)\b.*|(conda|mamba) activate.*|module load.*"
)


class SimpleCommands(Expander):
    _output: list[str] | None = None  # inside a command substitution, what has been printed
    _functions: dict[str, Node]
    _locals: list[dict[str, list[str] | None]]  # for each running function, the values that its variables hide
    _arrays: set[str]

    def _call(self, body: Node, arguments: list[str]) -> None:
        raise NotImplementedError

    @property
    def env(self) -> dict[str, str]:
        exported = {
            name: "".join(words[:1]) for name, words in self.state.values.items() if name in self.state.exported
        }
        return exported | {name: self.unknown(f"the exported array {name}") for name in self._arrays & set(exported)}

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
            self.activate(rest if head in ("source", ".") else words)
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
