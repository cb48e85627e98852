"""The folder in which a profile keeps its prompt cache. The bridge's keeper saves and restores the slots there."""

import contextlib
import os
import shutil
from pathlib import Path

from pinwright.config.address import hosts_of
from pinwright.config.flags import Config, Flags, flags_of
from pinwright.config.merge import followed, texts_in
from pinwright.engines.datatypes import Launch
from pinwright.engines.gates import Gates
from pinwright.engines.invocation import environment_of, named_files, settings_stamps
from pinwright.errors import Failed
from pinwright.machine.paths import beside
from pinwright.planning.kept_cache import FEATURE, KEY
from pinwright.profiles.profile import Profile
from pinwright.system import disk, home
from pinwright.system.text_tools import digest
from pinwright.tables.engine_spec import KeptCache
from pinwright_bridge import Job

MARK = ".pinwright-cache"  # Pinwright made this folder for an engine to write its cache in
ENGINE_FILES = ("*.slot", "*.slot.*", "fp-*")
UNFINISHED_SAVES = ("*.slot.[0-9]*",)
NUMERIC_VARIABLES = ("GGML_", "LLAMA_")


def folder_of(name: str) -> Path:
    return Path(KeptCache.folder_in(home.root(), name))


def size_of(name: str) -> int:
    return disk.space_taken(path for pattern in ENGINE_FILES for path in folder_of(name).glob(pattern))


def is_kept(name: str, config: Config) -> bool:
    """Whether the config keeps its prompt cache on disk, by our setting or by naming the profile's cache folder."""
    return config.get(KEY) == "on" or str(folder_of(name)) in texts_in(config)


def _delete(folder: Path, patterns: tuple[str, ...]) -> None:
    for path in [path for pattern in patterns for path in folder.glob(pattern)]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def forget(name: str) -> None:
    """Deletes a profile's saved cache, if Pinwright made its folder."""
    folder = folder_of(name)
    if (folder / MARK).exists():
        _delete(folder, (*ENGINE_FILES, MARK))
        with contextlib.suppress(OSError):  # it holds a file of the user's
            folder.rmdir()


def _make_folder(name: str) -> bool:
    """Returns whether the private folder is there. Without it, as on a full disk, the profile only starts cold."""
    folder = folder_of(name)
    with contextlib.suppress(OSError):
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
        if not any(folder.iterdir()):
            (folder / MARK).touch()
        if (folder / MARK).exists():
            _delete(folder, UNFINISHED_SAVES)
            return True
    return False


def forget_if_off(name: str, config: Config) -> None:
    if not is_kept(name, config):
        with contextlib.suppress(OSError):
            forget(name)


def _can_save_slots(gates: Gates, flags: Flags) -> bool:
    table = gates.template.kept_cache
    return bool(table and table.saves_slots and gates.has(FEATURE) and not any(flag in flags for flag in table.unless))


def saves_slots(config: Config, gates: Gates) -> bool:
    """Whether the cache is to be kept, and this build and these flags let the keeper save it."""
    return config.get(KEY) == "on" and _can_save_slots(gates, flags_of(config, gates.template))


def _member_keeps_cache(name: str) -> bool:
    with contextlib.suppress(Failed):
        return is_kept(name, Profile(name).config or {})
    return False


def for_start(name: str, config: Config, gates: Gates, launch: Launch) -> tuple[Config, list[Job]]:
    """Returns the config with the flags that let slots be saved, and the keeper's description of each cache."""
    forget_if_off(name, config)
    table = gates.template.kept_cache
    own = flags_of(config, gates.template)
    if not table or not hosts_of(launch.host):
        return config, []
    members = dict(config.get("models") or {})
    served = {name: own} if is_kept(name, config) and not members else {}
    for member in filter(_member_keeps_cache, members):
        served[member] = Flags.parse(members[member], gates.template).overlaid(own)
    caches = []
    for model, flags in served.items():
        if not _make_folder(model) or not _can_save_slots(gates, flags):
            continue
        words = table.flags_for(folder_of(model))
        if members:
            config = config | {"models": config["models"] | {model: [*members[model], *words]}}
        else:
            config = config | {"args": [*config["args"], *words]}
        identity = _identity(config, flags.without(table.ignores), gates, launch)
        caches.append({"model": model if members else "", "folder": str(folder_of(model)), "identity": identity})
    return config, caches


def _identity(config: Config, flags: Flags, gates: Gates, launch: Launch) -> str:
    """A digest of all that a KV cache's numbers depend on: the build, the flags, and the files that those name."""
    program = Path(launch.needs[0]).resolve()
    folders = (program.parent, program.parent.parent / "lib")
    paths = [program, *sorted(path for folder in folders for path in folder.glob("*ggml*"))]
    paths += sorted(path for folder in folders for path in folder.glob("libllama*"))
    paths += map(Path, named_files(config, flags))
    path_values = [value for flag in flags if flag.name in gates.template.path_flags for value in flag.values]
    for value in path_values:
        for item in value.split(","):  # FILE or FILE:SCALE
            paths += [Path(beside(config, item)), Path(beside(config, item.rpartition(":")[0]))]
    stamps = [disk.stamp(path) for path in paths if os.path.isfile(path)]
    variables = environment_of(launch)
    for ignored in (gates.template.key_variable, "LLAMA_CACHE"):
        variables.pop(ignored, None)
    numeric = sorted(item for item in variables.items() if item[0].startswith(NUMERIC_VARIABLES))
    version = gates.build.version
    return digest([version, sorted(map(str, flags)), stamps, numeric, settings_stamps(gates.template, version)])


def for_trial(name: str, config: Config, gates: Gates, scratch: Path) -> Config:
    """Returns the config with its cache in a scratch folder, so that a trial never touches the saved prompts."""
    table = gates.template.kept_cache
    if table and saves_slots(config, gates):
        return config | {"args": [*config["args"], *table.flags_for(scratch)]}
    moved: Config = followed(config, {str(folder_of(name)): str(scratch)})
    return moved
