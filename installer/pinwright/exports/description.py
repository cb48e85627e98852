"""Turns a profile into a request that names its exact files, and holds no secret and no path of this machine."""

import mmap
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinwright.config.flags import Flag, Flags
from pinwright.config.merge import hand_edits
from pinwright.engines import registry
from pinwright.engines.interface import Facts, Intent
from pinwright.errors import Failed, Finding, Hint
from pinwright.exports import manifest
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside
from pinwright.pipeline import observe
from pinwright.profiles.profile import Profile
from pinwright.request import paths
from pinwright.request.mode import ADOPT
from pinwright.request.request import Request
from pinwright.request.settings import ENV_KEY, HAND_EDIT, Values
from pinwright.store import gguf, models
from pinwright.store.listed import Listed
from pinwright.system import redact
from pinwright.system.progress import Progress
from pinwright.system.text_tools import digest

OF_THIS_MACHINE = ("engine.data_dir", "engine.source_archive", "engine.run_upstream_setup")
ADDED_LATER = ("extra.args", "engine.path", "engine.platform", "engine.files", "model.repository", "model.files")
SET_AGAIN = "On the other machine, give the whole address with --set."
HOLDS_A_PATH = re.compile(r"(^|[\s=,;\"'])(~?/[\w.-]+/|~/|[A-Za-z]:[\\/]|\\\\\w)")


@dataclass
class Export:
    """One profile's request, and the files that can go with it."""

    name: str
    values: Values
    owners: dict[str, Path]  # of the names in the folder, which a router's members share
    own_files: dict[str, Path] = field(default_factory=dict)  # the user's, by their path in the folder
    model_files: dict[Listed, Path] = field(default_factory=dict)
    build: tuple[str, Path] | None = None  # the path of its archive in the folder, and where it is installed
    notes: list[Finding] = field(default_factory=list)

    def extend(self, key: str, words: list[str]) -> None:
        """Appends words to a setting that is a list."""
        if words:
            self.values[key] = [*self.values.get(key, ()), *words]

    def leave_out(self, what: str, why: str, remedy: str = "") -> None:
        """Adds a warning that something is not exported."""
        note = Finding("left_out", "warning", f"{self.name}: {what} is left out, because {why}.", remedy)
        if note not in self.notes:
            self.notes.append(note)


def describe(
    machine: Machine, profile: Profile, with_files: bool, owners: dict[str, Path], progress: Progress
) -> Export:
    """Describes a profile as an export. `owners` is shared with the other exports in the same folder."""
    record, _ = profile.contents()
    facts = observe.facts(observe.intent(ADOPT, machine, Request(), profile))
    export = Export(profile.name, {"name": profile.name, "engine.name": record.state.engine}, owners)
    _add_settings(export, facts.intent)
    if facts.intent.members:  # by name, also where the router serves every profile
        export.values["server.profiles"] = list(facts.intent.members)
    _add_edits(export, facts)
    if not facts.intent.members or facts.settings.asked("engine.version"):
        _add_build(export, facts, with_files, progress)
    if not facts.intent.members:
        _add_model(export, facts, progress, Hint("Install it", profile.setup_command))
    export.values = paths.with_each_path(
        export.values, lambda _, text: _own_file(export, facts, text), Path(os.devnull)
    )
    if record.state.tuning and record.state.tuning.args:
        export.leave_out(f"the tuning ({' '.join(record.state.tuning.args)})", "it holds only here; run tune there")
    return export


def _why_private(name: str, texts: Sequence[str], may_name_files: bool = True) -> str | None:
    """Returns why a setting or flag with these values must not be exported, or None if it may be."""
    if redact.is_secret(name) or any(redact.excerpt(text, len(text) + 1) != text for text in texts):
        return "it holds a secret"
    has_path = any(HOLDS_A_PATH.search(text) or (text.startswith("/") and os.path.exists(text)) for text in texts)
    return "it names a path of this machine" if has_path and may_name_files else None


def _without_credentials(export: Export, name: str, text: str) -> str:
    """Strips the login and query from an address, with a warning if it had any."""
    public = redact.without_credentials(text)
    if public != text:
        export.leave_out(f"the login or query of the address in {name}", "it may hold a secret", SET_AGAIN)
    return public


def _add_setting(export: Export, key: str, value: Any) -> None:
    """Adds one setting, unless it is a secret or names a path of this machine."""
    remedy = f"On the other machine, add --set {key}=VALUE"
    if redact.withheld(value, key) == redact.MASK:
        export.leave_out(f"the value of {key.removeprefix(ENV_KEY)}", "it may be a secret", remedy)
        return
    if isinstance(value, str):
        value = _without_credentials(export, key, value)
    if why := _why_private(key, [str(value)], may_name_files=key != "chat.system"):
        export.leave_out(key, why, remedy)
    else:
        export.values[key] = value


def _add_settings(export: Export, intent: Intent) -> None:
    """Adds the requested and the hand-edited settings, and warns of those that were never applied."""
    values = intent.request.values
    for key, value in (values | _edited_settings(intent) | {"chat.system": intent.settings["chat.system"]}).items():
        is_left_to_us = value in (None, "auto") and not key.startswith(ENV_KEY)
        is_this_sites_mirror = key == "engine.releases_url" and key not in intent.request.before
        if key in ADDED_LATER or is_left_to_us or is_this_sites_mirror:
            continue
        if key in OF_THIS_MACHINE:
            export.leave_out(key, "it is about this machine")
        elif key in (*paths.PATH_KEYS, "model.lora"):
            export.values[key] = value
        else:
            _add_setting(export, key, value)
    for key in intent.previous.requested.keys() - values.keys():
        export.leave_out(key, "a PINWRIGHT_ variable gave it, or it has since been removed")
    unapplied = [key for key, value in values.items() if digest(value) != intent.previous.requested.get(key)]
    if unapplied:
        message = f"{export.name}: {', '.join(unapplied)} changed after the last setup, and is exported as it is now."
        export.notes.append(Finding("not_validated", "warning", message))


def _add_edits(export: Export, facts: Facts) -> None:
    """Adds extra.args, and the flags and variables that were added, changed or deleted by hand."""
    intent = facts.intent
    stated = _stated_by_settings(intent)
    deleted = []
    for edit in hand_edits(intent.previous.generated, intent.config, intent.template):
        if edit.item.startswith("-"):
            if edit.after is None:
                deleted.append(edit.item)
        elif edit.item in stated:
            continue
        elif edit.item.startswith("env.") and edit.after is not None:
            key = f"extra.{edit.item}"
            export.values.pop(key, None)  # the edit outranks the request
            _add_setting(export, key, edit.after)
        else:
            export.leave_out(f"your edit of {edit.item}", "a request cannot state it")
    words = []
    for flag in intent.fixed.without([*stated, *deleted]):
        flag = replace(flag, values=tuple(_without_credentials(export, flag.name, text) for text in flag.values))
        if why := _why_left_out(facts, flag):
            export.leave_out(flag.name, why)
        else:
            words += flag.words
    export.extend("extra.args", words)
    export.extend("extra.without", deleted)


def _stated_by_settings(intent: Intent) -> set[str]:
    """Returns the edited items that go as settings, such as --port. One that a plan might omit goes as a flag too."""
    optional = {item for item, owner in intent.template.owners.items() if owner.presence}
    edited = _edited_settings(intent)
    return {item for item, key in intent.template.reads.items() if key in edited} - optional


def _edited_settings(intent: Intent) -> Values:
    return {key: each.value for key, each in intent.settings.table.items() if each.layer == HAND_EDIT}


def _why_left_out(facts: Facts, flag: Flag) -> str | None:
    """Returns why one of the user's flags is not exported, or None if it is."""
    intent = facts.intent
    if any(flag in Flags.parse(entry.words, intent.template).items for entry in intent.previous.parked):
        return "this build cannot run it"
    if flag.name not in paths.path_flags():
        return _why_private(flag.name, flag.values, may_name_files=flag.name != intent.template.prefix_flag)
    if re.search("key|cert|mcp", flag.name):
        return "its file may hold a secret"
    texts = [text for text, _ in paths.split(flag.name, "".join(flag.values[:1]), Path())]
    named = [Path(beside(intent.config, text)) for text in texts]
    data_dir = facts.settings["engine.data_dir"]
    are_users_files = all(path.is_file() and not (data_dir and path.is_relative_to(data_dir)) for path in named)
    return None if are_users_files and flag.name not in paths.WRITTEN_FILES else "it names a path of this machine"


def _add_build(export: Export, facts: Facts, with_files: bool, progress: Progress) -> None:
    """Adds the engine's version and, where another machine can get the same files, their checksums."""
    build = facts.build
    root = Path(build.root)
    if build.version:
        export.values["engine.version"] = build.version
    if not build.managed:
        export.leave_out(f"the install of {build}", "it is your own; name it there with --set engine.path=FOLDER")
        return
    portable = registry.get(build.engine).portable(build)
    export.values |= portable.settings
    if portable.limit and not (with_files and portable.label):
        export.notes.append(Finding("left_out", "warning", f"{export.name}: {portable.limit}"))
    if not build.ready:
        export.leave_out(f"every file of {build}", "it is not installed here")
    elif portable.label and (with_files or portable.is_repeatable):
        # A file that holds its own folder's path differs in every install.
        steady = [path for path in portable.files if not own_paths_in(path, root)]
        files = [Listed.of(path.relative_to(root).as_posix(), path, progress)._asdict() for path in steady]
        export.values |= {"engine.platform": facts.machine.platform, "engine.files": files}
        export.build = (f"{manifest.ENGINES}/{portable.label}.tar", root)


def own_paths_in(file: Path, root: Path) -> list[bytes]:
    """Returns those spellings of the folder of builds that a file of the build at `root` holds."""
    if not file.stat().st_size:
        return []
    spellings = {os.fsencode(root.parent), os.fsencode(root.resolve().parent)}
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return sorted((path for path in spellings if data.find(path) >= 0), key=len, reverse=True)


def _add_model(export: Export, facts: Facts, progress: Progress, repair: Hint) -> None:
    """Adds the model: a hub model by its commit and checksums, and any other by its path or name."""
    model = facts.model
    download = model.download
    if not download:
        for key in ("model.revision", "model.quant"):
            export.values.pop(key, None)
        is_users_own = os.path.exists(model.path) and not facts.settings["engine.data_dir"]
        export.values["model.id"] = str(model.path) if is_users_own else model.id
        projector = model.sidecars.get("projector")
        if not is_users_own:
            export.leave_out(f"every file of {model.id}", "Pinwright did not download them")
        elif projector and "--mmproj" not in facts.intent.fixed:
            export.extend("extra.args", ["--mmproj", str(projector.path)])
        return
    export.values |= {"model.id": model.id, "model.repository": download.repo, "model.revision": download.revision}
    if model.quant:
        export.values["model.quant"] = model.quant
    if changed := models.changed(download, progress):
        message = f"{changed[0]} has been changed since it was downloaded, so the hub cannot supply it."
        raise Failed("model_changed", message, "Move it out of Pinwright's home, and name it with --model.")
    folder = models.folder_of(download)
    files = []
    for file in download.files:
        if file in models.missing(download) and not models.is_intact(download, file, progress):
            raise Failed("not_installed", f"{folder / file.name} is missing or damaged.", repair)
        found = models.entry_of(folder, file.name)
        entry = Listed(file.name, found["stamp"][0], found["sha256"])
        files.append(entry._asdict())
        in_folder = f"{manifest.MODELS}/{download.revision[:12]}/{file.name}"
        export.model_files[entry._replace(path=in_folder)] = folder / file.name
    export.values["model.files"] = files


def _own_file(export: Export, facts: Facts, text: str) -> str:
    """Notes a file of the user's, with its other shards, or a folder's files. Returns its path in the export."""
    path = Path(beside(facts.intent.config, os.path.expanduser(text)))
    if not path.exists():
        raise Failed("model_missing", f"The profile {export.name} names {path}, which is missing.")
    prefix = f"{manifest.OWN_FILES}/"
    own_name = _portable_name(path.name)
    while export.owners.setdefault((prefix + own_name).lower(), path) != path:  # another file has that name
        prefix += "_"
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in sorted(path.rglob("*")) if file.is_file()]
        visible = [name for name in names if "/." not in f"/{name}"]  # not .git or .cache
        export.own_files |= {f"{prefix}{own_name}/{name}": path / name for name in visible}
    else:
        for name in gguf.shard_names(path.name):
            export.own_files[prefix + _portable_name(name)] = path.with_name(name)
    return f"./{prefix}{own_name}"


def _portable_name(name: str) -> str:
    """Replaces the characters that some system, or a list of files in a flag, cannot take."""
    return re.sub(r"[^\w.+-]", "_", name)
