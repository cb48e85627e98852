"""Strata's git checkout: getting it, and bringing it up to date."""

import os
import shutil

from pinwright.builds import programs
from pinwright.engines.strata.catalogue import CATALOGUE
from pinwright.engines.strata.layouts import Install
from pinwright.errors import Unmet


def _git(install: Install, *words: str) -> str | None:
    env = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    code, said = programs.ask(["git", "-C", str(install.root), *words], env)
    return said.strip() if code == 0 else None


def _is_git(install: Install) -> bool:
    return os.path.exists(install.root / ".git")


def is_behind(install: Install) -> bool:
    """Where that cannot be told, upstream's own update is left to find out."""
    if not _is_git(install):
        return True
    there = (_git(install, "ls-remote", "origin", "HEAD") or "").split()[:1]
    return not there or _git(install, "merge-base", "--is-ancestor", there[0], "HEAD") is None


def setup_script(install: Install, windows: bool) -> list[str]:
    if install.packaged:
        return [str(install.server[0]), str(install.base / "setup.py")]
    return [str(install.root / ("START-HERE.bat" if windows else "setup.sh"))]


def cloning(install: Install, tag: str | None) -> list[list[str]]:
    """A tag is reached on the branch, since upstream's update cannot pull a detached checkout."""
    back = [["git", "-C", str(install.root), "reset", "--hard", tag]] if tag else []
    return [["git", "clone", CATALOGUE.repository, str(install.root)], *back]


def updating(install: Install, windows: bool) -> list[list[str]]:
    git, new_way = ["git", "-C", str(install.root)], [*setup_script(install, windows), "--update"]
    if _is_git(install) and _git(install, "rev-parse", "--abbrev-ref", "HEAD") == "HEAD":
        branch = (_git(install, "rev-parse", "--abbrev-ref", "origin/HEAD") or "origin/main").partition("/")[2]
        return [[*git, "checkout", branch], [*git, "pull", "--ff-only"], new_way]
    script = install.root / ("UPDATE.bat" if windows else "update.sh")
    return [[str(script)] if os.path.exists(script) else new_way]


def require_git(install: Install, steps: list[list[str]], updates: bool) -> None:
    if (any(step[0] == "git" for step in steps) or (updates and _is_git(install))) and not shutil.which("git"):
        remedy = "Install it, as in: sudo apt install git, or winget install Git.Git"
        raise Unmet("toolchain_missing", "Getting or updating Strata needs git, and there is none on PATH.", remedy)
