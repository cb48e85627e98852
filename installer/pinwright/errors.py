"""Findings, and the errors that carry them to an exit code."""

import errno
import traceback
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

Severity = Literal["error", "warning", "info"]


class Hint(NamedTuple):
    """What to do about a finding. The renderer adds the program's name, the profile's name and the quoting."""

    words: str = ""
    command: tuple[str, ...] = ()  # the arguments of a Pinwright command


def hint(words: str, *command: str) -> Hint:
    return Hint(words, command)


Remedy = Hint | str  # plain text is a hint with no command


class Finding(NamedTuple):
    cause: str
    severity: Severity
    message: str
    remedy: Remedy = ""

    @property
    def hint(self) -> Hint:
        return Hint(self.remedy) if isinstance(self.remedy, str) else self.remedy

    def as_warning(self) -> "Finding":
        return self._replace(severity="warning") if self.severity == "error" else self

    def for_profile(self, name: str | None) -> "Finding":
        """Makes the hint's command act on this profile, and not on the default one or on all of them."""
        words, command = self.hint
        if not name or not command or command[0] not in ("setup", "plan", "validate") or "--name" in command:
            return self
        is_implied = name == "default" and "--update" not in command
        return self if is_implied else self._replace(remedy=hint(words, *command, "--name", name))


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


class Failed(Exception):
    """A check or a step failed."""

    exit_code = 1
    nearest: dict[str, Any] | None = None  # settings with which the request would succeed

    def __init__(self, cause: str, message: str, remedy: Remedy = "", more: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = [Finding(cause, "error", message, remedy), *more]

    @classmethod
    def of(cls, findings: list[Finding]) -> "Failed":
        first, *more = findings
        return cls(first.cause, first.message, first.remedy, more)

    @property
    def cause(self) -> str:
        return self.findings[0].cause


class BadInput(Failed):
    exit_code = 2


class Unmet(Failed):
    """The request cannot be met on this machine or engine."""

    exit_code = 3


def as_failure(error: Exception) -> Failed:
    if isinstance(error, Failed):
        return error
    if not isinstance(error, OSError):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"Pinwright has a bug: {type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})."
        return Failed("internal_error", message, "No profile is half changed. Please report this message.")
    where = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free some space, or point PINWRIGHT_HOME at a larger disk, and run the command again."
        return Failed("disk_full", f"The disk is full{where}: {error.strerror}.", remedy)
    if error.errno in (errno.EACCES, errno.EROFS, errno.EPERM):
        remedy = "Close any program that has it open, make it writable, or point PINWRIGHT_HOME elsewhere."
        return Failed("not_writable", f"Permission denied, or the folder is read-only{where}.", remedy)
    return Failed("system_error", f"{error.strerror or error}{where}.")
