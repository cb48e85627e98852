"""Print one report to paste into an issue.

It holds no secret, user name or prompt text. Its machine part works as a --machine file.
"""

import json
import os
import platform
import re
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from pinwright import __version__
from pinwright.machine import detect
from pinwright.machine.facts import Machine
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.status import describe_all, state_of
from pinwright.profiles.profile import profile_names
from pinwright.system import home, redact
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal

PLAIN_VALUE = re.compile(r"[\w.,:+-]{1,24}")  # a number or a short word
MAY_BE_PRIVATE = re.compile("prompt|alias|message|template|grammar|schema|tags|config|host|origins|^-(p|sys|a)$")
OUR_OWN_WORDS = ("engine", "state", "verdict", "status", "cause", "problems")
COMMON_HOSTS = ("127.0.0.1", "localhost", "0.0.0.0", "::")
USERS_FOLDER = re.compile(r"(?i)((?:/home|/Users|\\Users)[\\/]+)[^\\/\n]+")


@options.command("doctor")
def doctor(terminal: Terminal) -> Result:
    machine = detect.detect()
    report = {
        "versions": {"pinwright": __version__, "python": platform.python_version()},
        "machine": _machine(machine),
        "profiles": [_anonymous(_profile(each)) for each in describe_all(machine, profile_names())],
    }
    return Result(report, show=partial(_show, report=report))


def _anonymous(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in OUR_OWN_WORDS else _anonymous(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_anonymous(item) for item in value]
    if not isinstance(value, str):
        return value
    text, users_home = value.replace(str(home.root()), "PINWRIGHT_HOME"), Path.home()
    if users_home.name:
        text = text.replace(str(users_home), "~")
    for user in filter(None, (users_home.name, *map(os.environ.get, ("USER", "LOGNAME", "USERNAME")))):
        text = re.sub(rf"(?i)(?<![a-z\d]){re.escape(user)}(?![a-z\d]|\.cpp)", "USER", text)
    return redact.excerpt(USERS_FOLDER.sub(r"\1USER", text), 1000)


def _machine(machine: Machine) -> dict[str, Any]:
    """A GPU's UUID identifies its owner. Only its kind matters for a plan."""
    facts = machine.model_dump(by_alias=True, exclude_defaults=True, exclude={"cuda_visible_devices"})
    for number, gpu in enumerate(facts.get("gpus", [])):
        if gpu.get("uuid"):
            gpu["uuid"] = f"{gpu['uuid'][:4]}{number}"
    return {"schema": 1} | facts | {key: _anonymous(facts[key]) for key in ("wslconfig", "unknown") if key in facts}


def _flags(words: list[str]) -> list[str]:
    kept, flag = [], ""
    for word in words:
        if re.fullmatch(r"--?[a-zA-Z][\w-]*", word):
            kept.append(flag := word)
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
    facts, crash = outcome.extra, outcome.extra["last_crash"]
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


def _show(terminal: Terminal, report: dict[str, Any]) -> None:
    terminal.line("Pinwright {pinwright}, on Python {python}".format(**report["versions"]))
    terminal.heading("Machine")
    line = ""
    for part in json.dumps(report["machine"], indent=0, separators=(",", ":")).splitlines():
        if len(line + part) > terminal.width:  # between values, so that it stays a valid machine file
            terminal.line(line)
            line = ""
        line += part
    terminal.line(line)
    for profile in report["profiles"]:
        terminal.heading(f"Profile {profile['name']}: {profile['state']}")
        if "engine" in profile:
            crash = profile["last_crash"]
            ran = [check for check in profile["checks"] if check["status"] != "skipped"]
            terminal.rows({
                "Engine": "{name} {version}, from {source}, on {backend}".format(**profile["engine"]),
                "Model": profile["model"],
                "Flags": " ".join(profile["args"]),
                "Variables": ", ".join(profile["env"]),
                "Checks": "\n".join("{name} {status}: {detail}".format(**check) for check in ran),
                "Last crash": crash and "{when}, exit code {exit_code}, cause {cause}".format(**crash),
                "Problems": ", ".join(profile["problems"]),
            })  # fmt: skip
