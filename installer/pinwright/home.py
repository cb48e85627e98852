"""Where Pinwright keeps what it owns."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

import platformdirs


def _moved() -> Path | None:
    value = os.environ.get("PINWRIGHT_HOME", "").strip()
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def root() -> Path:
    if moved := _moved():
        return moved
    return platformdirs.user_data_path("pinwright", appauthor=False)


def user_file() -> Path:
    if moved := _moved():
        return moved / "config.toml"
    return platformdirs.user_config_path("pinwright", appauthor=False) / "config.toml"


def system_file() -> Path:
    folder = os.environ.get("PROGRAMDATA", r"C:\ProgramData") if sys.platform == "win32" else "/etc"
    return Path(os.environ.get("PINWRIGHT_SYSTEM_FILE") or Path(folder, "pinwright", "config.toml"))


def own_command() -> list[str]:
    """Runs this Pinwright from any folder, whatever is on PATH."""
    script = Path(sysconfig.get_path("scripts"), "pinwright.exe" if sys.platform == "win32" else "pinwright")
    return [str(script)] if script.exists() else [sys.executable, "-m", "pinwright"]


def quote(*words: str) -> str:
    """Words as the user's shell needs them."""
    if sys.platform != "win32":
        return shlex.join(words)
    plain = set("-_.:\\/=+@")
    return " ".join(
        w if w and all(c.isalnum() or c in plain for c in w) else '"' + w.replace('"', '\\"') + '"' for w in words
    )
