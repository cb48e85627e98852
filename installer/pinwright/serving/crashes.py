"""A profile's last crash. It outlives the next start, so that a service which restarts does not hide it."""

import time
from pathlib import Path
from typing import NamedTuple

from pinwright.config.flags import Config
from pinwright.serving import liveness, logs
from pinwright.store import owned
from pinwright.system import disk, files, home


class Crash(NamedTuple):
    when: str
    exit_code: int | None
    log_path: Path
    log: str
    is_latest: bool  # nothing has been started or stopped since


def _note(name: str) -> Path:
    return home.root() / "run" / f"{name}.crash"


def _kept_log(name: str) -> Path:
    return logs.path_of(name).with_suffix(".log.crash")


def last(name: str, config: Config) -> Crash | None:
    """Returns the profile's latest crash: that of the last run, or else the one that `keep` saved."""
    if ending := liveness.unexpected_end(name):
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ending.when))
        return Crash(when, ending.code, logs.path_of(name), logs.text(name, config), is_latest=True)
    noted = files.read_rebuildable(_note(name))
    if "when" in noted:
        log_path = _kept_log(name)
        return Crash(noted["when"], noted.get("exit_code"), log_path, logs.tail(log_path), is_latest=False)
    return None


def keep(name: str, config: Config) -> None:
    """Saves the last run's log and exit code, if it crashed. Call this before they are cleared."""
    crash = last(name, config)
    if crash and crash.is_latest:
        owned.write(_kept_log(name), crash.log)
        disk.write_json(_note(name), {"when": crash.when, "exit_code": crash.exit_code})


def forget(name: str) -> None:
    _note(name).unlink(missing_ok=True)
    owned.delete([_kept_log(name)])
