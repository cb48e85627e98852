"""conda-forge's packages, through py-rattler."""

import threading
from collections.abc import Coroutine
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pinwright.errors import Failed, Unmet
from pinwright.machine.facts import Machine
from pinwright.store import owned, web
from pinwright.system import home
from pinwright.system.progress import Progress

CHANNEL = "conda-forge"
T = TypeVar("T")


def cache_folder() -> Path:
    return home.root() / "cache" / "conda"


def platform_of(machine: Machine) -> str:
    """Returns conda's name for the machine's platform, which under Rosetta is not this Python's."""
    system = {"windows": "win", "macos": "osx"}.get(machine.os, "linux")
    return f"{system}-{machine.arch.replace('x86_', '').replace('amd', '')}"


def _client() -> Any:
    from rattler import Client, Config

    web.respell_proxies()
    return Client.from_config(Config.load_from_default_locations("rattler"), timeout=60)


def _gateway() -> Any:
    from rattler import Gateway

    return Gateway(cache_dir=cache_folder() / "repodata", client=_client())


def _run(step: Coroutine[Any, Any, T]) -> T:
    """Runs one of rattler's coroutines, records what it adds to the cache, and translates its errors."""
    import asyncio

    from rattler import exceptions

    try:
        with owned.recording(cache_folder()):
            return asyncio.run(step)
    except exceptions.SolverError as error:
        raise Unmet("no_such_version", f"This package cannot be installed here: {error}") from None
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        root_cause = str(error).rpartition("Caused by:")[2].strip()
        message = f"{CHANNEL} cannot be reached ({root_cause})."
        raise Failed("no_network", message, "Check the network, or set engine.path.") from None
    except (exceptions.InstallerError, exceptions.IoError) as error:
        raise Failed(
            "install_failed",
            f"Installing from {CHANNEL} failed: {error}",
            "Check the network and the disk, and run the command again.",
        ) from None


@cache
def variants(package: str, platform: str) -> list[tuple[str, str]]:
    """Lists each version of a package, paired with the first word of each of its build strings."""
    from rattler import Subdir

    found = _run(_gateway().query([CHANNEL], [Subdir(platform)], [package], recursive=False))
    return sorted((str(record.version), str(record.build).partition("_")[0]) for subdir in found for record in subdir)


def install(specs: list[str], platform: str, root: Path, label: str, progress: Progress) -> None:
    """Solves these package specs and installs them as an environment in `root`."""
    import rattler

    class Reporter(rattler.InstallerReporter):
        def __init__(self, total: int) -> None:
            self._total = total
            self._done: list[int] = []  # bytes, for each download
            self._lock = threading.Lock()

        def on_download_start(self, cache_entry: int) -> int:
            with self._lock:
                self._done.append(0)
                return len(self._done) - 1

        def on_download_progress(self, download_idx: int, done: int, total: int | None) -> None:
            self._done[download_idx] = done
            progress.update(label, sum(self._done), self._total)

    async def solve_and_install() -> None:
        system = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
        platforms = [rattler.Subdir(platform), rattler.Subdir("noarch")]
        records = await rattler.solve([CHANNEL], specs, _gateway(), platforms=platforms, virtual_packages=system)
        reporter = Reporter(sum(record.size or 0 for record in records))  # type: ignore[abstract]
        await rattler.install(
            records,
            root,
            cache_folder() / "packages",
            platform=platforms[0],
            show_progress=False,
            client=_client(),
            reporter=reporter,
        )

    progress.update(label)
    _run(solve_and_install())
    progress.finish(label)
