"""A build of FreeToken."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinwright.engines.build import Build


@dataclass(frozen=True, kw_only=True)
class FreeTokenBuild(Build):
    # Names our compilers. It goes into the config, so every start has it, and `prune` sees who needs them.
    env: Mapping[str, str] = field(default_factory=dict)
