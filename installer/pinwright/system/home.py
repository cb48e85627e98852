"""Where Pinwright keeps what it owns."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

import platformdirs

STORE_PYTHON = "PythonSoftwareFoundation.Python."  # how the names of its packages begin


def _moved() -> Path | None:
    value = os.environ.get("PINWRIGHT_HOME", "").strip()
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def root() -> Path:
    if moved := _moved():
        return moved
    usual = platformdirs.user_data_path("pinwright", appauthor=False)
    return _windows_root(usual) if sys.platform == "win32" else usual


def _windows_root(usual: Path) -> Path:
    """Finds the home, or chooses one that the engine can see too.

    The Microsoft Store's Python redirects a new folder under AppData to a private one, and shows it to itself alone at
    the usual place. A folder that really is there is not redirected.
    """
    outside_appdata = Path.home() / ".pinwright"
    private = sorted(usual.parent.glob(f"Packages/{STORE_PYTHON}*/LocalCache/Local/pinwright"))
    if STORE_PYTHON in sys.base_prefix:
        places = [outside_appdata, *private, usual]
    else:
        places = [usual, outside_appdata, *private]
    # A folder that holds only a cache is no home yet.
    for sign in ("profiles", "models", "engines", "config.toml"):
        for place in places:
            if (place / sign).exists():
                return place
    return places[0]


def user_file() -> Path:
    if _moved() or sys.platform == "win32":
        return root() / "config.toml"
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
