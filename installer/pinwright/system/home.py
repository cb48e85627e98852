"""Where Pinwright keeps what it owns."""

import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path

import platformdirs

STORE_PYTHON = "PythonSoftwareFoundation.Python."  # how the names of its packages begin


def _stated_home() -> Path | None:
    """Returns the folder that PINWRIGHT_HOME names, if it is set."""
    value = os.environ.get("PINWRIGHT_HOME", "").strip()
    return Path(os.path.abspath(os.path.expanduser(value))) if value else None


def root() -> Path:
    """Returns Pinwright's home folder, which need not exist yet."""
    stated = _stated_home()
    if stated:
        return stated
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
    """Returns the path of the user's config.toml."""
    if _stated_home() or sys.platform == "win32":
        return root() / "config.toml"
    return platformdirs.user_config_path("pinwright", appauthor=False) / "config.toml"


def system_file() -> Path:
    """Returns the path of the config.toml that applies to all users."""
    folder = os.environ.get("PROGRAMDATA", r"C:\ProgramData") if sys.platform == "win32" else "/etc"
    return Path(os.environ.get("PINWRIGHT_SYSTEM_FILE") or Path(folder, "pinwright", "config.toml"))


def own_command() -> list[str]:
    """Returns the command that runs this Pinwright from any folder, whatever is on PATH."""
    script = Path(sysconfig.get_path("scripts"), "pinwright.exe" if sys.platform == "win32" else "pinwright")
    return [str(script)] if script.exists() else [sys.executable, "-m", "pinwright"]


def quote(*words: str) -> str:
    """Joins words into a command line, quoted for the user's shell."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(map(_quote_for_windows, words))


def _quote_for_windows(word: str) -> str:
    if re.fullmatch(r"[\w.:\\/=+@-]+", word):
        return word
    escaped = word.replace('"', '\\"')
    return f'"{escaped}"'
