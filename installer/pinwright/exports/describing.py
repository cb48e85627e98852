"""Turns a profile into a request that names its exact files, and holds no secret and no path of this machine."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from pinwright import observe, secrets
from pinwright.config.flags import Flag, Flags
from pinwright.config.merge import hand_edits
from pinwright.engines import registry
from pinwright.engines.interface import Facts
from pinwright.errors import Failed, Finding, Hint
from pinwright.machine.facts import Machine
from pinwright.machine.paths import beside
from pinwright.mode import ADOPT
from pinwright.models import gguf
from pinwright.profiles.profile import Profile
from pinwright.progress import Progress
from pinwright.request import paths
from pinwright.request.request import Request
from pinwright.request.settings import ENV_KEY, HAND_EDIT, Values
from pinwright.store import listed, models
from pinwright.store.listed import Listed
from pinwright.texts import digest

OF_THIS_MACHINE = ("engine.path", "engine.data_dir", "engine.source_archive", "engine.run_upstream_setup")
OF_AN_EARLIER_EXPORT = ("engine.platform", "engine.files", "model.repository", "model.files")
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

    def leave_out(self, what: str, why: str) -> None:
        self.notes.append(Finding("left_out", "warning", f"{self.name}: {what} is left out, because {why}."))


def describe(
    machine: Machine, profile: Profile, with_files: bool, owners: dict[str, Path], progress: Progress
) -> Export:
    record, _ = profile.contents()
    facts = observe.facts(observe.intent(ADOPT, machine, Request(), profile))
    export = Export(profile.name, {"name": profile.name, "engine.name": record.state.engine}, owners)
    _add_settings(export, facts)
    _add_flags(export, facts)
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


def _why_private(name: str, texts: list[str]) -> str | None:
    if secrets.SECRET_NAME.search(name) or any(secrets.excerpt(text, len(text) + 1) != text for text in texts):
        return "it holds a secret"
    return "it names a path of this machine" if any(map(HOLDS_A_PATH.search, texts)) else None


def _add_settings(export: Export, facts: Facts) -> None:
    intent, values = facts.intent, facts.intent.request.values
    edited = {key: each.value for key, each in intent.settings.table.items() if each.layer == HAND_EDIT}
    for key, value in (values | edited).items():
        is_ours = key in (*OF_AN_EARLIER_EXPORT, "extra.args", "engine.path") or value in (None, "auto")
        if is_ours or (key == "engine.releases_url" and key not in intent.request.before):
            continue
        if key in OF_THIS_MACHINE:
            export.leave_out(key, "it is about this machine")
        elif key not in (*paths.PATH_KEYS, "model.lora") and (why := _why_private(key, [str(value)])):
            export.leave_out(key, why)
        else:
            export.values[key] = value
    for key in intent.previous.requested.keys() - values.keys():
        export.leave_out(key, "a PINWRIGHT_ variable gave it, or it has since been removed")
    if unapplied := [key for key, value in values.items() if digest(value) != intent.previous.requested.get(key)]:
        message = f"{export.name}: {', '.join(unapplied)} changed after the last setup, and is exported as it is now."
        export.notes.append(Finding("not_validated", "warning", message))


def _add_flags(export: Export, facts: Facts) -> None:
    """extra.args and the hand edits, less those that a setting already states."""
    intent, template = facts.intent, facts.intent.template
    stated = {
        item
        for item, key in template.reads.items()
        if key in intent.settings.table and intent.settings.table[key].layer == HAND_EDIT
        if not (item in template.owners and template.owners[item].presence)
    }
    parked = [flag for entry in intent.previous.parked for flag in Flags.parse(entry.words, template)]
    deleted = []
    for item, _, after, _ in hand_edits(intent.previous.generated, intent.config, template):
        variable = item.removeprefix("env.")
        if item in stated or (after is not None and item.startswith("-")):
            continue
        if item.startswith("-"):
            deleted.append(item)
        elif variable == item or after is None:
            export.leave_out(f"your edit of {item}", "a request cannot state it")
        elif why := _why_private(variable, [after]):
            export.leave_out(variable, why)
        else:
            export.values[ENV_KEY + variable] = after
    words = []
    for flag in intent.fixed.without([*stated, *deleted]):
        if why := "this build cannot run it" if flag in parked else _why_it_stays(facts, flag):
            export.leave_out(flag.name, why)
        else:
            words += flag.words
    lists = {"extra.args": words, "extra.without": [*export.values.get("extra.without", ()), *deleted]}
    export.values |= {key: value for key, value in lists.items() if value}


def _why_it_stays(facts: Facts, flag: Flag) -> str | None:
    if flag.name not in paths.path_flags():
        return _why_private(flag.name, list(flag.values))
    if re.search("key|cert|mcp", flag.name):
        return "its file may hold a secret"
    data_dir, others = facts.settings["engine.data_dir"], []

    def note_if_not_the_users(_: str, text: str) -> str:
        path = Path(beside(facts.intent.config, text))
        if not path.is_file() or flag.name in paths.WRITTEN_FILES or (data_dir and path.is_relative_to(data_dir)):
            others.append(path)
        return text

    paths.in_flags(flag.words, note_if_not_the_users, Path())
    return "it names a path of this machine" if others else None


def _add_build(export: Export, facts: Facts, with_files: bool, progress: Progress) -> None:
    build, root = facts.build, Path(facts.build.root)
    export.values |= {"engine.version": build.version} if build.version else {}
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
        own_paths = {os.fsencode(root), os.fsencode(root.resolve())}
        steady = [path for path in portable.files if not _contains(path, own_paths)]
        files = [Listed.of(path.relative_to(root).as_posix(), path, progress)._asdict() for path in steady]
        export.values |= {"engine.platform": facts.machine.platform, "engine.files": files}
        export.build = (f"{listed.ENGINES}/{portable.label}.tar", root)


def _contains(path: Path, texts: set[bytes]) -> bool:
    with path.open("rb") as file:
        window = b""
        while block := file.read(1 << 22):
            window = window[-4096:] + block
            if any(text in window for text in texts):
                return True
    return False


def _add_model(export: Export, facts: Facts, progress: Progress, repair: Hint) -> None:
    model, download = facts.model, facts.model.download
    if not download:
        for key in ("model.revision", "model.quant"):
            export.values.pop(key, None)
        is_users_own = os.path.exists(model.path) and not facts.settings["engine.data_dir"]
        export.values["model.id"] = str(model.path) if is_users_own else model.id
        if not is_users_own:
            export.leave_out(f"every file of {model.id}", "Pinwright did not download them")
        elif (projector := model.sidecars.get("projector")) and "--mmproj" not in facts.intent.fixed:
            export.values["extra.args"] = [*export.values.get("extra.args", ()), "--mmproj", str(projector.path)]
        return
    export.values |= {"model.id": model.id, "model.repository": download.repo, "model.revision": download.revision}
    export.values |= {"model.quant": model.quant} if model.quant else {}
    folder, files = models.folder_of(download), []
    for file in download.files:
        if file in models.missing(download) and not models.is_intact(download, file, progress):
            raise Failed("not_installed", f"{folder / file.name} is missing or damaged.", repair)
        found = models.receipt(folder)["files"][file.name]
        files.append(entry := Listed(file.name, found["stamp"][0], found["sha256"]))
        in_folder = f"{listed.MODELS}/{download.revision[:12]}/{file.name}"
        export.model_files[entry._replace(path=in_folder)] = folder / file.name
    export.values["model.files"] = [file._asdict() for file in files]


def _own_file(export: Export, facts: Facts, text: str) -> str:
    """Notes a file of the user's, with its other shards, or a folder's files. Returns its path in the export."""
    path = Path(beside(facts.intent.config, os.path.expanduser(text)))
    if not path.exists():
        raise Failed("model_missing", f"The profile {export.name} names {path}, which is missing.")
    prefix = f"{listed.OWN_FILES}/"
    while export.owners.setdefault((prefix + _plain(path.name)).lower(), path) != path:  # another file has that name
        prefix += "_"
    if path.is_dir():
        inside = (file for file in sorted(path.iterdir()) if file.is_file() and not file.name.startswith("."))
        export.own_files |= {f"{prefix}{_plain(path.name)}/{file.name}": file for file in inside}
    else:
        export.own_files |= {prefix + _plain(name): path.with_name(name) for name in gguf.shard_names(path.name)}
    return f"./{prefix}{_plain(path.name)}"


def _plain(name: str) -> str:
    """A name that every system and every list of files in a flag can take."""
    return re.sub(r"[^\w.+-]", "_", name)
