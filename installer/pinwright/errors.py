"""Findings, and the errors that carry them to an exit code."""

import errno
import traceback
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

Severity = Literal["error", "warning", "info"]


# The commands that act on one profile. Each has the place of the argument that names it, or None if only --name does.
PROFILE_ARGUMENT = {
    **dict.fromkeys(("setup", "plan", "validate", "chat", "connect")),
    **dict.fromkeys(("start", "stop", "restart", "logs", "status", "rollback", "tune", "remove"), 1),
    "service": 2,
}


class Hint(NamedTuple):
    """What to do about a finding. `hints.py` adds the program's name, the profile and the rest of the request."""

    words: str = ""
    command: tuple[str, ...] = ()  # the arguments of a Pinwright command

    @property
    def profile(self) -> str | None:
        """The profile that the command names."""
        if "--name" in self.command:
            return self.command[self.command.index("--name") + 1]
        arguments = [word for word in self.command if not word.startswith("-")]
        if not arguments:
            return None
        position = PROFILE_ARGUMENT.get(arguments[0])
        return arguments[position] if position and position < len(arguments) else None

    def for_profile(self, name: str | None) -> "Hint":
        """Makes the command act on this profile, unless it names one already."""
        if self.command[:2] == ("validate", "FILE"):
            return self
        acts_on_a_profile = self.command and self.command[0] in PROFILE_ARGUMENT
        if not name or not acts_on_a_profile or self.profile:
            return self
        naming = (name,) if PROFILE_ARGUMENT[self.command[0]] else ("--name", name)
        return Hint(self.words, (*self.command, *naming))


def hint(words: str, *command: str) -> Hint:
    """Makes a hint from its text and the arguments of the Pinwright command that it suggests."""
    return Hint(words, command)


Remedy = Hint | str  # plain text is a hint with no command


class Finding(NamedTuple):
    """An error, warning or note for the user. `cause` is its documented code."""

    cause: str
    severity: Severity
    message: str
    remedy: Remedy = ""

    @property
    def hint(self) -> Hint:
        return Hint(self.remedy) if isinstance(self.remedy, str) else self.remedy

    def as_warning(self) -> "Finding":
        """Returns the finding with an error lowered to a warning."""
        return self._replace(severity="warning") if self.severity == "error" else self

    def for_profile(self, name: str | None) -> "Finding":
        """Returns the finding with its suggested command acting on this profile."""
        return self._replace(remedy=self.hint.for_profile(name))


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
        """Makes one exception of several findings. The first gives its cause."""
        first, *more = findings
        return cls(first.cause, first.message, first.remedy, more)

    @property
    def cause(self) -> str:
        return self.findings[0].cause


class BadInput(Failed):
    """The user's arguments or files are not valid."""

    exit_code = 2


class Unmet(Failed):
    """The request cannot be met on this machine or engine."""

    exit_code = 3


def as_failure(error: Exception) -> Failed:
    """Turns any exception into a failure with a cause, a message and a remedy."""
    if isinstance(error, Failed):
        return error
    if isinstance(error, UnicodeEncodeError) and error.encoding != "utf-8":
        message = f"This locale's encoding, {error.encoding}, cannot represent {error.object!a}."
        return BadInput("bad_encoding", message, "Run it with LC_ALL=C.UTF-8.")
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
