"""A build of an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from pinwright.errors import Failed, Finding
from pinwright.request.settings import Reasons

LOCAL = "local"  # the source of one at engine.path


@dataclass(frozen=True, kw_only=True)
class Build:
    # Its identity.
    engine: str
    version: str | None
    backend: str
    source: str

    why: str  # this version
    root: PurePath
    exe: str
    ready: bool
    managed: bool = False  # Pinwright fetches it, and may remove it
    download_bytes: int = 0  # still to fetch
    disk_bytes: int = 0
    evidence: Mapping[str, bool] = field(default_factory=dict)  # features and flags that the binary itself shows
    listed: Sequence[tuple[Sequence[str], int]] = ()  # from its help: each flag's spellings, and how many values
    implied: Mapping[str, Any] = field(default_factory=dict)  # the address that it takes where a config states none
    moved: Mapping[str, str] = field(default_factory=dict)  # values in the config, and where their files now lie
    brings: Sequence[str] = ()  # the config's items that change with it, whoever set them
    details: Mapping[str, Any] = field(default_factory=dict)  # the engine's own
    reasons: Reasons = field(default_factory=dict)  # the settings that finding it settled
    findings: Sequence[Finding] = ()

    def __str__(self) -> str:
        return f"{self.engine} {self.version or '(version unknown)'}"


class Unusable(Failed):
    """A source's build cannot be had here, or does not start. The next source may do."""

    def __init__(self, why: str) -> None:
        super().__init__("build_unusable", why)
