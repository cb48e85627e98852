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
    if ending := liveness.unexpected_end(name):
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ending.when))
        return Crash(when, ending.code, logs.path_of(name), logs.text(name, config), is_latest=True)
    if "when" in (noted := files.read_rebuildable(_note(name))):
        return Crash(noted["when"], noted.get("exit_code"), _kept_log(name), logs.tail(_kept_log(name)), False)
    return None


def keep(name: str, config: Config) -> None:
    """Call this before the notes or the log of the last run are cleared."""
    if (crash := last(name, config)) and crash.is_latest:
        owned.write(_kept_log(name), crash.log)
        disk.write_json(_note(name), {"when": crash.when, "exit_code": crash.exit_code})


def forget(name: str) -> None:
    _note(name).unlink(missing_ok=True)
    owned.delete([_kept_log(name)])
