"""Findings, and the errors that carry them to an exit code."""

import errno
import traceback
from typing import Any, Literal, NamedTuple

Severity = Literal["error", "warning", "info"]


class Finding(NamedTuple):
    cause: str
    severity: Severity
    message: str
    remedy: str = ""

    def as_warning(self) -> "Finding":
        return self._replace(severity="warning") if self.severity == "error" else self


class Failed(Exception):
    """A check or a step failed."""

    exit_code = 1
    nearest: dict[str, Any] | None = None  # settings with which it would go through

    def __init__(self, cause: str, message: str, remedy: str = "", more: list[Finding] | None = None) -> None:
        super().__init__(message)
        self.findings = [Finding(cause, "error", message, remedy), *(more or [])]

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
