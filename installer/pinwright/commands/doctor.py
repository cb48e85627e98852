"""Print one report to paste into an issue.

It holds no secret, user name or prompt text. Its machine part works as a --machine file.
"""

import json
from functools import partial
from typing import Any

from pinwright.pipeline.doctor import report
from pinwright.ui import options
from pinwright.ui.result import Result
from pinwright.ui.terminal import Terminal


@options.command("doctor")
def doctor(terminal: Terminal) -> Result:
    data = report()
    return Result(data, show=partial(_show, report=data))


def _show(terminal: Terminal, report: dict[str, Any]) -> None:
    terminal.line("Pinwright {pinwright}, on Python {python}".format(**report["versions"]))
    terminal.heading("Machine")
    machine = dict(report["machine"])
    if "gpus" not in machine.get("unknown", {}):  # why lesser facts are unknown is left to --json
        machine.pop("unknown", None)
    line = ""
    for part in json.dumps(machine, indent=0, separators=(",", ":")).splitlines():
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
