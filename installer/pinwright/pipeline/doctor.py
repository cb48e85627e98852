"""Builds the report for an issue. It holds no secret, user name or prompt text."""

import os
import platform
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from pinwright import __version__
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.status import describe_all, state_of
from pinwright.profiles.profile import profile_names
from pinwright.system import home, redact

PLAIN_VALUE = re.compile(r"[\w.,:+-]{1,24}")  # a number or a short word
MAY_BE_PRIVATE = re.compile("prompt|alias|message|template|grammar|schema|tags|config|host|origins|^-(p|sys|a)$")
OUR_OWN_WORDS = ("engine", "state", "verdict", "status", "cause", "problems")
COMMON_HOSTS = ("127.0.0.1", "localhost", "0.0.0.0", "::")
USERS_FOLDER = re.compile(r"(?i)((?:/home|/Users|\\Users)[\\/]+)[^\\/\n]+")


def report() -> dict[str, Any]:
    """Describes this installation, the machine and every profile. The machine part works as a --machine file."""
    machine = detect.detect()
    return {
        "versions": {"pinwright": __version__, "python": platform.python_version()},
        "machine": _machine(machine),
        "profiles": [_anonymous(_profile(each)) for each in describe_all(machine, profile_names())],
    }


def _anonymous(value: Any) -> Any:
    """Replaces the user's name and home folder in every string of a JSON value."""
    if isinstance(value, dict):
        return {key: item if key in OUR_OWN_WORDS else _anonymous(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_anonymous(item) for item in value]
    if not isinstance(value, str):
        return value
    text = value.replace(str(home.root()), "PINWRIGHT_HOME")
    users_home = Path.home()
    if users_home.name:
        text = text.replace(str(users_home), "~")
    for user in filter(None, (users_home.name, *map(os.environ.get, ("USER", "LOGNAME", "USERNAME")))):
        text = re.sub(rf"(?i)(?<![a-z\d]){re.escape(user)}(?![a-z\d]|\.cpp)", "USER", text)
    return redact.excerpt(USERS_FOLDER.sub(r"\1USER", text), 1000)


def _machine(machine: Machine) -> dict[str, Any]:
    """Returns the machine's facts without the GPUs' UUIDs, which identify their owner. A plan needs only their kind."""
    facts = machine.model_dump(by_alias=True, exclude_defaults=True, exclude={"cuda_visible_devices"})
    for number, gpu in enumerate(facts.get("gpus", [])):
        if gpu.get("uuid"):
            gpu["uuid"] = f"{gpu['uuid'][:4]}{number}"
    return {"schema": 1} | facts | {key: _anonymous(facts[key]) for key in ("wslconfig", "unknown") if key in facts}


def _flags(words: list[str]) -> list[str]:
    """Returns an engine's arguments without folders, and with "..." for each value that may be private."""
    kept = []
    flag = ""
    for word in words:
        if re.fullmatch(r"--?[a-zA-Z][\w-]*", word):
            flag = word
            kept.append(word)
        elif word.lower().endswith(".gguf"):
            kept.append(PureWindowsPath(word).name)
        elif word in COMMON_HOSTS or (PLAIN_VALUE.fullmatch(word) and not MAY_BE_PRIVATE.search(flag)):
            kept.append(word)
        else:
            kept.append("...")
    return kept


def _profile(outcome: Outcome) -> dict[str, Any]:
    if outcome.error:
        return {"name": outcome.name, "state": f"unreadable: {outcome.error.cause}"}
    facts = outcome.extra
    crash = facts["last_crash"]
    return {
        "name": outcome.name,
        "state": state_of(facts),
        "engine": facts["engine"],
        "model": PureWindowsPath(facts["model"]).name if str(facts["model"]).endswith(".gguf") else facts["model"],
        "args": _flags(facts["args"]),
        "env": list(facts["env"]),
        "verdict": facts["verdict"],
        "validated": facts["validated"],
        "checks": [{key: check[key] for key in ("name", "status", "detail")} for check in facts["checks"]],
        # A log's lines may quote a prompt, so only the cause is given.
        "last_crash": crash and {key: crash[key] for key in ("when", "exit_code", "cause")},
        "problems": sorted({finding.cause for finding in outcome.findings}),
    }
