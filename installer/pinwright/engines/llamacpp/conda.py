"""Finds and installs conda-forge's llama.cpp packages, through py-rattler."""

import re
import threading
from collections.abc import Coroutine
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pinwright import home
from pinwright.engines.choosing import capability
from pinwright.errors import Failed, Unmet
from pinwright.machine.facts import Machine
from pinwright.progress import Progress

CHANNEL = "conda-forge"
T = TypeVar("T")


class Package(NamedTuple):
    version: str
    variant: str


def _client() -> Any:
    from rattler import Client, Config

    return Client.from_config(Config.load_from_default_locations("rattler"), timeout=60)


def _gateway() -> Any:
    from rattler import Gateway

    return Gateway(cache_dir=home.root() / "cache" / "repodata", client=_client())


def _finish(step: Coroutine[Any, Any, T]) -> T:
    import asyncio

    from rattler import exceptions

    try:
        return asyncio.run(step)
    except exceptions.SolverError as error:
        raise Unmet("no_such_version", f"This llama.cpp package cannot be installed here: {error}") from None
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        raise Failed(
            "no_network", f"Cannot reach {CHANNEL}: {error}", "Check the network, or set engine.path."
        ) from None
    except (exceptions.InstallerError, exceptions.IoError) as error:
        raise Failed(
            "install_failed",
            f"Installing llama.cpp failed: {error}",
            "Check the network and the disk, and run the command again.",
        ) from None


@cache
def builds() -> list[Package]:
    from rattler import Subdir

    found = _finish(_gateway().query([CHANNEL], [Subdir.current()], ["llama.cpp"], recursive=False))
    return [Package(str(record.version), str(record.build).partition("_")[0]) for subdir in found for record in subdir]


def suitable(machine: Machine, backend: str, offered: list[Package]) -> dict[str, str]:
    """Each version's best variant. It goes by name, because the solver would rank a newer CPU build above CUDA."""

    def runs(variant: str) -> bool:
        if backend != "cuda":
            return variant == "cpu" or (variant == "mps" and machine.os == "macos")
        if not (match := re.fullmatch(r"cuda(\d{3})", variant)):
            return False
        toolkit, cards = int(match[1]), [capability(gpu) for gpu in machine.nvidia] or [8.6]
        if toolkit >= 130:
            return (machine.driver_major or 580) >= 580 and min(cards) >= 7.5
        return toolkit >= 128 or max(cards) < 10

    return {build.version: build.variant for build in sorted(offered) if runs(build.variant)}


def install(build: Package, root: Path, progress: Progress) -> None:
    import rattler

    label = f"Installing llama.cpp {build.version}"

    class Reporter(rattler.InstallerReporter):
        def __init__(self, total: int) -> None:
            self._total, self._done, self._lock = total, list[int](), threading.Lock()

        def on_download_start(self, cache_entry: int) -> int:
            with self._lock:
                self._done.append(0)
                return len(self._done) - 1

        def on_download_progress(self, download_idx: int, done: int, total: int | None) -> None:
            self._done[download_idx] = done
            progress.update(label, sum(self._done), self._total)

    async def solve_and_install() -> None:
        spec = f"llama.cpp =={build.version} {build.variant}_*"
        system = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
        records = await rattler.solve([CHANNEL], [spec], _gateway(), virtual_packages=system)
        reporter = Reporter(sum(record.size or 0 for record in records))  # type: ignore[abstract]
        await rattler.install(
            records, root, home.root() / "cache" / "packages", show_progress=False, client=_client(), reporter=reporter
        )

    progress.update(label)
    _finish(solve_and_install())
    progress.finish(label)
