"""A build of an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from pinwright.errors import Failed, Finding
from pinwright.machine.facts import Gpu
from pinwright.request.settings import Reasons

LOCAL = "local"  # the source of a build that engine.path names


@dataclass(frozen=True, kw_only=True)
class Build:
    """One version of an engine for one backend, whether or not it is installed yet.

    An engine that needs to know more about its builds subclasses this.
    """

    engine: str
    version: str | None
    backend: str
    source: str
    why: str  # why it is this version
    root: PurePath
    exe: str
    ready: bool

    managed: bool = False  # Pinwright downloads it, and may remove it
    download_bytes: int = 0  # still to download
    disk_bytes: int = 0

    evidence: Mapping[str, bool] = field(default_factory=dict)  # features that the binary itself proves or disproves
    listed: Sequence[tuple[Sequence[str], int]] = ()  # from its --help: each flag's spellings and number of values
    devices: Sequence[Gpu] = ()  # the GPUs as the binary lists them, where it was asked
    implied: Mapping[str, Any] = field(default_factory=dict)  # the address that it uses if a config states none
    implied_flags: Sequence[str] = ()  # from the settings file that it reads by itself
    moved: Mapping[str, str] = field(default_factory=dict)  # values in the config, and where their files now are
    brings: Sequence[str] = ()  # the config's items that change with the build, whoever set them
    reasons: Reasons = field(default_factory=dict)  # the settings that were decided in finding it
    findings: Sequence[Finding] = ()

    def __str__(self) -> str:
        return f"{self.engine} {self.version or '(version unknown)'}"


class Unusable(Failed):
    """A source cannot supply its build on this machine, or the build does not start. The next source is tried."""

    def __init__(self, why: str) -> None:
        super().__init__("build_unusable", why)
