"""Paths as a machine spells them, which need not be this one."""

import os
import sys
from collections.abc import Mapping
from pathlib import PurePath, PureWindowsPath
from typing import Any

from pinwright.machine.facts import Machine
from pinwright.system import home

THIS_OS = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")


def spelled(machine: Machine, text: str) -> PurePath:
    """Returns a text as a path in the machine's own style. `~` is expanded only if the machine has this OS."""
    return machine.path(os.path.expanduser(text) if machine.os == THIS_OS else text)


def beside(config: Mapping[str, Any], text: str) -> str:
    """Resolves a path in a config against the config's working folder."""
    text = os.path.expanduser(text)
    return text if PureWindowsPath(text).anchor else os.path.join(config.get("cwd") or ".", text)


def home_on(machine: Machine) -> PurePath:
    """Returns where Pinwright's home is, or would be, on a machine."""
    if (machine.os == "windows") == (os.name == "nt"):
        return machine.path(home.root())
    return machine.path("C:/Pinwright" if machine.os == "windows" else "/opt/pinwright")
