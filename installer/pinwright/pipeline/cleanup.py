"""Finds the builds, models and caches that Pinwright created and that nothing needs any more."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from pinwright.engines import registry
from pinwright.engines.invocation import settings_files
from pinwright.errors import BadInput, Failed, Finding, hint
from pinwright.pipeline.outcome import Outcome
from pinwright.profiles import transaction, usage
from pinwright.profiles.profile import Profile, profile_names
from pinwright.serving import liveness
from pinwright.store import builds, conda, gguf, models, owned
from pinwright.system import disk, home
from pinwright.system.progress import Progress

CHANGED = "it has been changed since Pinwright wrote it"
SET_ASIDE = "it was set aside, and may hold your changes"


class Unused(NamedTuple):
    """A build, a model's file or a cache that can go."""

    path: Path
    files: list[Path]
    delete: Callable[[], None]


@dataclass
class Survey:
    """What nothing needs: the part that can go, and why the rest stays."""

    unused: list[Unused] = field(default_factory=list)
    kept: list[Finding] = field(default_factory=list)

    def keep(self, path: Path, why: str) -> None:
        self.kept.append(Finding("file_kept", "info", f"{path} stays, because {why}.", "Delete it if you wish."))

    def add_folder(self, folder: Path, ours: list[Path]) -> None:
        """Adds our files in a folder, and names the listed ones that are no longer known to be ours."""
        if ours:
            self.unused.append(Unused(folder, ours, partial(owned.remove, folder, ours)))
        listed = owned.listed(folder)
        going = set(ours)
        staying = [name for name in sorted(owned.walk(folder)) if folder / name not in going]
        changed = [name for name in staying if listed.get(name)]
        for name in changed:
            self.keep(folder / name, CHANGED)
        if len(changed) < len(staying):
            self.keep(folder, "it holds files whose content Pinwright has no record of")

    def add_models(self, folder: Path, names: list[str]) -> None:
        """Adds the model files that are as Pinwright downloaded them, and says why the others stay."""
        ours = {name: models.deletable(folder, name) for name in names}
        theirs = [name for name in names if os.path.lexists(folder / name) and folder / name not in ours[name]]
        for name in names:
            if name in theirs:
                self.keep(folder / name, "it has been changed, or Pinwright did not download it")
            elif set(gguf.shard_names(name)) & set(theirs):
                self.keep(folder / name, "a changed shard of the same model needs it")
                continue
            if paths := ours[name]:
                self.unused.append(Unused(paths[0], paths, partial(models.remove, folder, name, paths)))
            for copy in owned.set_aside_from(folder / name):
                self.keep(copy, SET_ASIDE)


def summary(found: list[Unused]) -> dict[str, Any]:
    """Returns the JSON that says which paths go, and how many bytes that frees."""
    freed_bytes = disk.space_taken((path for each in found for path in each.files), if_deleted=True)
    return {"freed": [str(each.path) for each in found], "freed_bytes": freed_bytes}


def _needed() -> set[Path]:
    """Returns every path that a profile or a running engine uses."""
    needed = set[Path]()
    for name in profile_names():
        try:
            profile = Profile(name)
            needed |= usage.needed_by(profile)
        except BadInput:
            message = f"Nothing was freed, because the profile {name} cannot be read."
            raise Failed("downloads_kept", message, hint("Repair it, or", "remove", name)) from None
        for state in usage.states_of(profile)[:1]:
            needed |= usage.paths_in(map(str, settings_files(registry.get(state.engine).template, state.version)), None)
        # An engine that is running may have been started from an earlier config.
        if process := liveness.process(name):
            for member in liveness.family(process):
                with contextlib.suppress(psutil.Error):
                    needed |= usage.paths_in(member.cmdline(), member.cwd())
    return needed


def _downloads(can_go: Callable[[Path], bool]) -> Survey:
    """Surveys the builds and model files whose path `can_go` accepts."""
    survey = Survey()
    for root in filter(can_go, builds.every()):
        survey.add_folder(root, builds.deletable(root))
        for copy in builds.kept_copies(root):
            survey.keep(copy, SET_ASIDE)
    for folder in models.folders():
        survey.add_models(folder, [name for name in sorted(models.receipt(folder)["files"]) if can_go(folder / name)])
    return survey


def unused_of(installed: list[Path], client_folder: Path) -> Survey:
    """Surveys the builds and models that were installed for one profile and that no other needs."""
    real = {os.path.realpath(path) for path in installed}
    needed = _needed()
    survey = _downloads(lambda path: os.path.realpath(path) in real and not usage.is_needed(path, needed))
    # conda-forge's builds are links into the package cache, which would keep their bytes.
    if any((each.path / "conda-meta").exists() for each in survey.unused):
        survey.add_folder(conda.cache_folder(), owned.files_in(conda.cache_folder()))
    survey.add_folder(client_folder, [])  # what is left there is the user's
    return survey


def prune(may_delete: Callable[[dict[str, Any]], bool], progress: Progress) -> Outcome:
    """Deletes all that nothing needs, if `may_delete` agrees to its summary."""
    outcome = Outcome("prune", extra=summary([]))
    if not home.root().exists():
        return outcome
    with transaction.exclusive("prune", progress):
        survey = _unused_in_home()
        outcome.notes = survey.kept
        outcome.extra = summary(survey.unused)
        if survey.unused and may_delete(outcome.extra):
            outcome.changed = True
            for each in survey.unused:
                each.delete()
    return outcome


def _unused_in_home() -> Survey:
    """Surveys the whole home."""
    needed = _needed()
    root = home.root()
    survey = _downloads(lambda path: not usage.is_needed(path, needed))
    orphaned = [folder for folder in root.glob("clients/*/") if folder.name not in profile_names()]
    for folder in sorted([*root.glob("cache/*/"), *orphaned]):
        if owned.listed(folder):
            survey.add_folder(folder, owned.files_in(folder))
    templates = root / "templates"
    ours = owned.files_in(templates)
    for path in (templates / name for name in owned.listed(templates)):
        if not path.exists() or usage.is_needed(path, needed):
            continue
        if path in ours:
            survey.unused.append(Unused(path, [path], partial(owned.delete, [path])))
        else:
            survey.keep(path, "it has been changed, or an earlier release did not record its content")
    return survey
