"""Follows a Windows batch file's statements without running any of them.

The grammar gives the blocks, conditions and labels. cmd expands a command before it splits it, so that is done here.
"""

import ntpath
import os
import re
import sys
from itertools import dropwhile

import tree_sitter_batch
from tree_sitter import Node

from pinwright.adopt.command import Command, bounded, described, first_unknown, program_of, unset
from pinwright.adopt.script import (
    COMPARISONS,
    Decision,
    Script,
    State,
    as_assignment,
    calculate,
    negated,
    whole_number,
)
from pinwright.errors import BadInput

Chain = list[tuple[str, Node | str]]  # commands, each after the operator that joins it to the one before
JOINED = ("command_sep", "cond_exec", "pipe_stmt")
# Characters that the grammar stumbles over and that have no part in a file's structure.
UNPARSEABLE = re.compile(rb'\^[^\n]|\\|[\x80-\xff]|(?<![\w.])\.+(?=[\\/\w])|"[^"\n]*"|"[^"\n]*')
PART = re.compile(
    r"""("[^"]*"?)|\^(.)|(&&|\|\||[&|])(?!\d)|(?:(?<!\S)\d)?[<>]+&?\s*(?:"[^"]*"|[^\s&|<>]+)|(.)""", re.DOTALL
)
PERCENT = re.compile(r"%%|%\*|%~\w*\d|%\d|%([^%\n]+)%|%")
OPERAND = r'(?:"[^"]*"|[^\s"=])+'
COMPARISON = re.compile(rf"({OPERAND})(?:\s*==\s*|\s+(equ|neq|lss|leq|gtr|geq)\s+)({OPERAND})", re.IGNORECASE)
OPERATORS = {"equ": "eq", "neq": "ne", "lss": "lt", "leq": "le", "gtr": "gt", "geq": "ge"}
FROM_WINDOWS = ("USERPROFILE", "LOCALAPPDATA", "APPDATA", "PROGRAMFILES", "PATH")
SET_BY_THE_SYSTEM = re.compile(
    r"ERRORLEVEL|RANDOM|TIME|DATE|OS|TE?MP|USERNAME|COMPUTERNAME|NUMBER_OF_.*|PROCESSOR_.*|CUDA_PATH"
)
ENVIRONMENTS = re.compile(r"(activate|setvars|vcvars\w*)(\.bat)?|conda")
# Every variable of a batch file is inherited. Those that it only fills in are left out, unless the engine reads them.
READ_BY_ENGINES = re.compile(r"PATH$|(CUDA|GGML|HIP|HSA|OMP|HF|FREETOKEN)_|LLAMA_(ARG_|API_KEY|CACHE)")


def arguments_of(line: str) -> list[str]:
    """As a Windows program splits its command line: backslashes count only before a quote."""
    words, word, quoted = [], None, False
    for match in re.finditer(r'(\\*)"|.', line + " ", re.DOTALL):
        if match[1] is not None:
            is_doubled = quoted and line[match.end() : match.end() + 1] == '"'
            is_literal = len(match[1]) % 2 or is_doubled
            word = (word or "") + "\\" * (len(match[1]) // 2) + ('"' if is_literal else "")
            quoted ^= not len(match[1]) % 2
        elif not match[0].isspace() or (quoted and match.end() <= len(line)):
            word = (word or "") + match[0]
        elif word is not None:
            words.append(word)
            word = None
    return words


def _masked(match: re.Match[bytes]) -> bytes:
    is_string = len(match[0]) > 1 and match[0].startswith(b'"') and match[0].endswith(b'"')
    return re.sub(rb"[^\"=]", b"x", match[0]) if is_string else b"x" * len(match[0])


class Batch(Script):
    _in_loop = False

    def read(self, text: str) -> list[Command]:
        self._data = (re.sub(r"\^[ \t]+\n", "^\n", text) + "\n").encode()
        self._filled_in: set[str] = set()
        self._saved: list[State] = []  # by setlocal
        statements = self.parse(tree_sitter_batch.language(), UNPARSEABLE.sub(_masked, self._data)).named_children
        self._labels_ahead = [_label(self._text(node)) for node in statements if node.type == "label"]
        for node in statements:
            if node.type == "label":
                self.land(self._labels_ahead.pop(0))
            # A whole block has its %variables% expanded before any of it runs.
            self._at_start = dict(self.state.values)
            self._follow(_chain(node))
        return self.commands

    def _text(self, node: Node, end: int | None = None) -> str:
        return self._data[node.start_byte : end or node.end_byte].decode()

    def _follow(self, chain: Chain, status: Decision = True) -> None:
        for at, (joint, step) in enumerate(chain):
            if self.state.ended:
                return None
            if joint in ("&&", "||"):
                runs = status if joint == "&&" else negated(status)
                count = next((n for n, (other, _) in enumerate(chain[at:]) if other == "&"), len(chain) - at)
                guarded, rest = [("&", step), *chain[at + 1 : at + count]], chain[at + count :]
                self.either(runs, lambda: self._follow(guarded), lambda: None, doubtful=joint == "||")  # noqa: B023
                return self._follow(rest)
            if isinstance(step, str):
                status = self._command(step)
                continue
            self.enter(step)
            if step.type == "if_stmt":  # the rest of the line belongs to its last branch
                return self._if(step, chain[at + 1 :])
            if step.type == "for_stmt":
                return self._for(step, chain[at + 1 :])
            if step.type == "parenthesized":
                for inner in step.named_children:
                    self._follow(_chain(inner))
                status = None
            elif step.type not in ("comment", "label", "echo_off"):
                (_, first), *others = _split(self._expanded(self._text(step)))
                return self._follow([("&", first), *others, *chain[at + 1 :]])
        return None

    def _if(self, node: Node, rest: Chain) -> None:
        parts = [child for child in node.named_children if child.type != "comment"]
        otherwise = _chain(parts.pop().named_children[-1]) + rest if parts[-1].type == "else_clause" else []
        then = _chain(parts[-1]) + ([] if otherwise else rest)
        if parts[-1].type == "if_stmt" and parts[-1].named_children[-1].type == "else_clause":
            self.not_understood("an else after two ifs on one line")
        condition = self._condition(self._expanded(self._text(node, parts[-1].start_byte)))
        self.either(condition, lambda: self._follow(then), lambda: self._follow(otherwise))

    def _condition(self, text: str) -> Decision:
        match = re.fullmatch(r"@?if\s+(/i\s+)?(not\s+)?(.*?)\s*", text, re.IGNORECASE | re.DOTALL)
        holds: Decision = None
        if match and (defined := re.fullmatch(r"defined\s+(\w+)", match[3], re.IGNORECASE)):
            value = self.tested(self._variable(defined[1], self.state.values))
            holds = None if value is None else bool(value)
        elif match and (compared := COMPARISON.fullmatch(match[3])):
            left, right = (self.tested(side.lower() if match[1] else side) for side in (compared[1], compared[3]))
            comparison, numbers = OPERATORS[(compared[2] or "equ").lower()], (whole_number(left), whole_number(right))
            if compared[2] and None not in numbers:
                holds = COMPARISONS[comparison](*numbers)
            elif left and right and comparison in ("eq", "ne") and not (compared[2] and f"{left}{right}".isdecimal()):
                holds = COMPARISONS[comparison](left, right)
        return negated(holds) if match and match[2] else holds

    def _for(self, node: Node, rest: Chain) -> None:
        outer, self._in_loop = self._in_loop, True
        self.repeatedly(lambda: self._follow(_chain(node.named_children[-1]) + rest))
        self._in_loop = outer

    def _expanded(self, text: str) -> str:
        if self._in_loop:
            text = re.sub(r"%%~?\w", lambda match: self.unknown(match[0]), text)
        return bounded(PERCENT.sub(self._percent, text.replace("^\n", "")))

    def _percent(self, match: re.Match[str]) -> str:
        if match[1]:
            return self._variable(match[1], self._at_start)
        given = {"%%": "%", "%": "", "%*": "", "%~dp0": self.folder + "\\"}
        if match[0].lower() in given:
            return given[match[0].lower()]
        return self.unknown(match[0]) if match[0].endswith("0") else unset(match[0], self.line)

    def _variable(self, text: str, values: dict[str, list[str]]) -> str:
        name, _, edit = text.partition(":")
        self._filled_in.add(name := name.upper())
        if name in values:
            value = values[name][0]
        elif name == "CD":
            value = ntpath.join(self.folder, self.state.cwd) if self.state.cwd else self.folder
        elif name in FROM_WINDOWS and sys.platform == "win32":
            value = os.environ.get(name, "")
        elif name in FROM_WINDOWS or SET_BY_THE_SYSTEM.fullmatch(name):
            value = self.unknown(f"%{name}%")
        else:
            value = unset(f"%{name}%", self.line)
        if not edit:
            return value
        replacement = re.fullmatch(r"([^*~=][^=]*)=(.*)", edit)
        if not replacement or first_unknown(value):
            return self.unknown(f"%{text}%")
        return bounded(re.sub(re.escape(replacement[1]), lambda _: replacement[2], value, flags=re.IGNORECASE))

    def _command(self, text: str) -> Decision:
        if "delayed" in self.state.options and "!" in text:
            text = re.sub(r"\^", lambda _: self.unknown("^ beside !"), text)
            text = bounded(
                re.sub(r"!([^!]+)!|!", lambda m: self._variable(m[1], self.state.values) if m[1] else "", text)
            )
        match = re.fullmatch(r'[@\s]*((?:"[^"]*"|[^\s"])*)\s*(.*?)\s*', text, re.DOTALL)
        if not match or (text.count('"') % 2 and not re.match(r"echo|title|set$", match[1], re.IGNORECASE)):
            raise BadInput("broken_file", f"{self.source}, line {self.line}: a quote is never closed.")
        program, rest = match[1].replace('"', ""), match[2]
        head = program.lower()
        if not head or re.fullmatch(r"echo[.:(]?.*|rem|title|cls|pause|color|chcp", head):
            return True
        if head == "set":
            self._set(rest)
        elif head in ("cd", "chdir", "pushd") and (folder := re.sub(r'(?i)^/d\s*|"', "", rest)):
            self.state.cwd = ntpath.join(self.state.cwd, folder) if self.state.cwd else folder
        elif head in ("exit", "goto"):
            # A jump backwards repeats what has been followed already.
            self.jump(_label(rest) if head == "goto" and _label(rest) in self._labels_ahead else ":end")
            if first_unknown(rest) and head == "goto":
                raise BadInput("needs_shell", f"{self.source}, line {self.line}: `{described(text)}` needs a shell.")
        elif head == "setlocal":
            self._saved.append(self.state.copy())
            if "delayedexpansion" in rest.lower():
                self.state.options = frozenset({"delayed"} if "enabledelayed" in rest.lower() else ())
        elif head == "endlocal":
            doubt, self.state = self.state.doubt, self._saved.pop().copy() if self._saved else self.state
            self.state.doubt = doubt
        elif head == "call" and not rest.startswith(":") and "%" not in rest:
            return self._command(rest)
        elif ENVIRONMENTS.fullmatch(program_of(program)):
            self.activate([program, *arguments_of(rest)])
        elif _changes_state(head):
            self.not_understood(described(text))
        elif head == "start":
            self._start(rest)
        else:
            self._run([program, *arguments_of(rest)])
            return None
        return True

    def _set(self, text: str) -> None:
        match = re.fullmatch(r'(?:/([ap])\s*)?(?:"(.*)"[^"]*|(.*))', text, re.IGNORECASE | re.DOTALL)
        assert match
        option, assignment = (match[1] or "").lower(), match[2] or match[3] or ""
        name, _, value = assignment.partition("=")
        if option == "a" and (sum_ := as_assignment(assignment)):
            number = calculate(sum_[1], lambda other: self.tested(self._variable(other, self.state.values)))
            name, value = sum_[0], self.unknown(f"set /a {assignment}") if number is None else str(number)
        elif option == "p":
            value = self.unknown(f"%{name}%, which is asked for,")
        elif option or "=" not in assignment or first_unknown(name):
            self.not_understood(f"set {described(text)}")
        self.state.values[name.upper()] = [bounded(value)]

    def _start(self, line: str) -> None:
        words, cwd = arguments_of(line)[line.startswith('"') :], None  # a first word in quotes is the window's title
        while words and re.fullmatch(r"/\w+", words[0]):
            option = words.pop(0).lower()
            value = words.pop(0) if option in ("/d", "/affinity", "/node") and words else ""
            if option == "/d":
                cwd = ntpath.join(self.state.cwd or "", value)
            elif option not in ("/b", "/min", "/max", "/wait"):
                self.notes.append(f"start's {option} was not taken over.")
        self._run(words, cwd)

    def _run(self, words: list[str], cwd: str | None = None) -> None:
        words = list(dropwhile(lambda word: word.lower() in ("cmd", "cmd.exe", "/c", "/k"), words))
        env = {
            name: value
            for name, (value,) in self.state.values.items()
            if value and (name not in self._filled_in or READ_BY_ENGINES.match(name))
        }
        if words:
            self.run_program(words, env, cwd)


def _changes_state(head: str) -> bool:
    """Another batch file shares our variables, and so may a program whose name we cannot tell."""
    is_builtin = head in ("call", "popd", "path", "shift", "if", "for", "else") or re.match(r"\(|[a-z]:$|cd\W", head)
    return bool(is_builtin or head.endswith((".bat", ".cmd")) or (first_unknown(head) and "\\" not in head))


def _label(text: str) -> str:
    return "".join(text.strip(": \t").lower().split()[:1])


def _chain(node: Node) -> Chain:
    if node.type == "redirect_stmt" and node.named_children[0].type == "parenthesized":
        return [("&", node.named_children[0])]
    if node.type not in JOINED:
        return [("&", node)]
    chain: Chain = []
    joint = "&"
    for child in node.children:
        if child.is_named:
            (_, first), *others = _chain(child)
            chain += [(joint, first), *others]
        else:
            joint = child.type
    return chain


def _split(text: str) -> Chain:
    """The commands in a line once it is expanded, without carets and redirections."""
    joints, commands = ["&"], [""]
    for quoted, escaped, joint, plain in PART.findall(text):
        if joint:
            joints.append(joint)
            commands.append("")
        else:
            commands[-1] += quoted or escaped or plain
    return list(zip(joints, commands, strict=True))
