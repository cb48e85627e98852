"""Which files the profiles need: now, after a rollback, or because an engine that is running has them."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pinwright.config import document
from pinwright.config.merge import texts_in
from pinwright.errors import BadInput
from pinwright.profiles.profile import REQUEST, SNAPSHOT, Profile
from pinwright.profiles.record import State
from pinwright.store import gguf, listed, models
from pinwright.store.hub_files import Download
from pinwright.system import files
from pinwright.system.units import MIB

MOST_LISTED = 10_000  # of the entries in a folder that a config names


def installed_for(state: State) -> list[Path]:
    """Lists the model's files and the build that Pinwright downloaded or copied for one state of a profile."""
    found = []
    if state.download:
        found += [models.folder_of(state.download) / file.name for file in state.download.files]
    from_exports = models.folder_of(Download(repo=listed.FROM_EXPORTS, revision="", files=[])).resolve()
    named = paths_in(texts_in(state.generated), cwd=None, depth=0)
    found += [path for path in named if path.is_relative_to(from_exports)]
    if state.install:
        found.append(Path(state.install))
    return found


def states_of(profile: Profile) -> list[State]:
    """Lists a profile's present state, and those that a rollback can restore."""
    return [profile.record.state, *(past.state for past in profile.record.history)] if profile.record else []


def needed_by(profile: Profile) -> set[Path]:
    """Returns the real paths that a profile needs, now or after a rollback. Raises BadInput if it cannot be read."""
    configs = [profile.config or {}]
    if profile.record:
        configs += [document.parse(past.config_text, "the history") for past in profile.record.history]
    states = states_of(profile)
    set_aside = [
        [entry.words for entry in state.parked] + [override.config for override in state.overrides.values()]
        for state in states
    ]
    requests = [profile.values(REQUEST), profile.values(SNAPSHOT)]
    found = {Path(os.path.realpath(path)) for state in states for path in installed_for(state)}
    for config in configs:
        named = {key: value for key, value in config.items() if key != "cwd"}
        found |= paths_in(texts_in([named, set_aside, requests]), config.get("cwd"))
    return found


def paths_in(texts: Iterable[str], cwd: str | None, depth: int = 2) -> set[Path]:
    """Returns the real paths that these texts name, and those named in small files among them, `depth` levels down.

    It errs towards keeping: a text need not be known to be a path, since a hand edit can add any flag.
    """
    found = set()
    for word in {word for text in texts for word in _possible_paths(text)}:
        path = Path(cwd or "", os.path.expanduser(word))
        if not path.is_absolute() or not os.path.exists(path) or path.parent == path:
            continue
        found |= {Path(os.path.realpath(path.with_name(name))) for name in gguf.shard_names(path.name)}
        with contextlib.suppress(OSError, BadInput):
            if path.is_dir():  # a router's folder of models, which may hold links
                entries = itertools.chain(path.glob("*"), path.glob("*/*"))
                found |= {entry.resolve() for entry in itertools.islice(entries, MOST_LISTED) if entry.is_symlink()}
            elif depth and path.is_file() and path.stat().st_size < MIB:  # a router's preset, or a wrapper script
                found |= paths_in(files.read_text(path).splitlines(), cwd, depth - 1)
    return found


def _possible_paths(text: str) -> Iterator[str]:
    """Yields a text and its parts, as in `key = PATH ; note`, `--flag=PATH`, `A,B`, `PATH:0.5` or a quoted word."""
    values = [text, *text.split("=", 1)[1:], *re.findall(r"""["']([^"']+)["']""", text), *text.split()]
    for value in (value.strip() for value in values):
        for part in (value, re.split(r"\s*[;#]", value)[0], *value.split(","), *value.split(os.pathsep)):
            if part and "\0" not in part:
                yield from (part, re.sub(r":-?[\d.]+$", "", part))


def is_needed(path: Path, needed: set[Path]) -> bool:
    """Tells whether a file or folder is needed itself, contains something that is, or is in a folder that is."""
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(other) or other.is_relative_to(real) for other in needed)
