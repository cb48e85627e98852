"""A profile's launcher and systemd unit. Names and paths stay text in each of them."""

import hashlib
import os
import re
import shlex
from pathlib import Path

from pinwright.machine.paths import THIS_OS
from pinwright.system import home
from pinwright.tables import shipped

LAUNCHER = "start.bat" if THIS_OS == "windows" else "start.sh"


def label_of(profile: str, root: Path | None) -> str:
    """Returns a service's name, with a digest of the home and the profile.

    Service managers allow few characters in a name, and the user has one list of services for all homes.
    """
    plain = re.sub(r"[^A-Za-z0-9_.-]", "_", profile)
    unique = os.path.join(os.path.realpath(root), profile) if root else profile
    suffix = hashlib.sha256(os.fsencode(unique)).hexdigest()[:8]
    return f"pinwright-{plain}" if unique == plain else f"pinwright-{plain}-{suffix}"


def texts(profile: str) -> dict[str, str | None]:
    """Returns the text of the profile's launcher, by its file name."""
    launcher = batch_file if THIS_OS == "windows" else shell_script
    return {LAUNCHER: launcher([*home.own_command(), "start", profile], str(home.root()))}


def _template(name: str) -> str:
    return (shipped.FOLDER / "launchers" / name).read_text(encoding="utf-8")


def shell_script(command: list[str], root: str) -> str:
    return _template("start.sh").format(home=shlex.quote(root), command=shlex.join(command))


def batch_file(command: list[str], root: str) -> str:
    words = " ".join('"' + word.replace("%", "%%") + '"' for word in command)
    return _template("start.bat").format(home=root.replace("%", "%%"), command=words).replace("\n", "\r\n")


def unit_quoted(word: str) -> str:
    """Quotes a word for a systemd unit."""
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n") + '"'


def unit_file(command: list[str], root: str) -> str:
    # systemd refuses quotes and backslashes in a program's own path, however they are escaped.
    words = ["/usr/bin/env", *command] if re.search(r"""["'\\$]""", command[0]) else command
    start = " ".join(unit_quoted(word).replace("$", "$$") for word in words)
    return _template("unit.service").format(home=unit_quoted(f"PINWRIGHT_HOME={root}"), command=start)
