"""Runs the commands that a transcript printed, as a user who copies them would."""

import json
import re
import shlex

from support import kill_processes_of, run

PLACEHOLDER = re.compile(r"\b(TOKENS|KEY|VALUE|NEW|N|PID|FILE|CLIENT|PORT|ORIGIN|QUANT)$")
BEHAVIOURS = {"chat": "chat", "connect": "agent"}  # with which the fake server answers such a command


def in_screen(text):
    """Returns the words of each command that has a line of its own and needs no value filled in."""
    found = [shlex.split(line)[1:] for line in text.splitlines() if re.match(r" +pinwright [a-z]", line)]
    return [words for words in found if not any(map(PLACEHOLDER.search, words))]


def profile_meant_by(args, home):
    """Returns the profile that a transcript's own command was about, or None if it was about none."""
    words = [*map(str, args)]
    if "--name" in words:
        return words[words.index("--name") + 1]
    names = [folder.name for folder in home.glob("profiles/*")]
    if words[0] == "serve":
        return next((word for word in words[1:] if word not in names and not word.startswith("-")), "serve")
    return next((word for word in words[1:] if word in names), names[0] if len(names) == 1 else None)


def follow(words, meant, home):
    """Asserts that a printed command succeeds, on the profile that was meant and on no other."""
    before = _settings_of_others(meant, home)
    would_ask = words[0] == "setup" and not {"--yes", "--update", "--from"} & set(words)
    would_download = words[0] == "setup" and "--model" in words and "--machine" not in words
    more = ["--dry-run"] if would_ask or would_download else []
    if words[0] == "start" and "--detach" not in words:
        more = ["--detach"]
    behaviour = {"FAKE_BEHAVIOUR": BEHAVIOURS[words[0]]} if words[0] in BEHAVIOURS else None
    if behaviour:
        kill_processes_of(home)  # so that the server starts with it
    result = run(*words, *more, *(["hello"] if words[0] == "chat" else []), env=behaviour)
    assert meant is None or json.loads(result.out).get("name", meant) == meant, words
    assert before.items() <= _settings_of_others(meant, home).items(), words


def _settings_of_others(meant, home):
    paths = [path for name in ("engine.json", "*.toml") for path in home.glob(f"profiles/*/{name}")]
    return {path: path.read_bytes() for path in paths if path.parent.name != (meant or "default")}
