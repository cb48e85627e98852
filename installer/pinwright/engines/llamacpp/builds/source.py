"""The interface that each source of llama.cpp builds implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pinwright.engines.common_choices import capability
from pinwright.engines.interface import Facts, Intent
from pinwright.engines.llamacpp.catalogue import TEMPLATE
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.system import versions
from pinwright.system.progress import Progress


class Found(NamedTuple):
    """A build that a source has."""

    version: str
    download_bytes: int = 0  # 0 where the source does not say
    findings: Sequence[Finding] = ()


@dataclass(frozen=True, kw_only=True)
class Supplier:
    """A source of builds: how to list them, and how to install one."""

    name: str
    obstacle: Callable[[Machine, str], str | None]  # why it has nothing for this machine and backend
    assumed: Callable[[Intent], list[str]] = lambda intent: TEMPLATE.releases  # its builds, as known offline
    look_up: Callable[[Intent, str, str | None], list[Found]]  # for a backend and a version or range; may be Unusable
    install: Callable[[Facts, Progress], list[Path]]  # returns files that the build finds by their absolute path
    megabytes: Mapping[str, int]  # of the download, roughly, by backend
    unpacks_to: float = 3  # the installed size, as a multiple of the download


def runs_toolkit(machine: Machine, toolkit: float) -> bool:
    """Whether the driver and every GPU suit a build made with this CUDA toolkit."""
    gpus = [capability(gpu) for gpu in machine.nvidia if gpu.visible] or [8.6]
    return toolkit < 13 or ((machine.driver_major or 580) >= 580 and min(gpus) >= 7.5)


def is_acceptable(build: str, wanted: str | None, rolled_back: Sequence[str]) -> bool:
    """Whether a build meets the wanted version or range. One that was rolled back is taken again only by name."""
    return bool(versions.exact(wanted)) or (TEMPLATE.satisfies(build, wanted) and build not in rolled_back)
