"""Writes an export's folder. It replaces only what an earlier export wrote there and nobody has changed."""

import contextlib
import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

import tomlkit

from pinwright.errors import BadInput, Failed, Finding, as_failure
from pinwright.exports import manifest
from pinwright.exports.description import Export, own_paths_in
from pinwright.profiles.profile import REQUEST
from pinwright.request.keys import Keys
from pinwright.request.parser import nested
from pinwright.request.settings import Values
from pinwright.store import builds, listed, owned
from pinwright.store.listed import Listed
from pinwright.system import disk, files
from pinwright.system.progress import Progress
from pinwright.system.schemas import SCHEMA
from pinwright.system.text_tools import digest

HEADING = "# Written by `pinwright export` ({}). Install it with `pinwright setup --from pinwright.toml`.\n"
SECTIONS = list(Keys.model_fields)
CHANGED_MEANWHILE = "It changed while it was being copied. Run the command again."
REMEDIES = {
    "disk_full": "Free some space on the disk that holds {}, or export to a folder on a larger disk.",
    "not_writable": "Make {} writable and the profile's files readable, or export to another folder.",
}


def write(folder: Path, exports: list[Export], with_files: bool, progress: Progress) -> dict[str, int]:
    """Writes the exports into a folder, and returns the size of each file that it wrote.

    The first export is the profile, and any others are its members.
    """
    try:
        return _write(folder, exports, with_files, progress)
    except (OSError, Failed) as caught:
        error = as_failure(caught)
        if error.cause not in REMEDIES:
            raise
        # The usual remedies are about Pinwright's home.
        raise Failed(error.cause, str(error), REMEDIES[error.cause].format(folder.absolute())) from None


def _write(folder: Path, exports: list[Export], with_files: bool, progress: Progress) -> dict[str, int]:
    names = [REQUEST, *(manifest.member_file(export.name) for export in exports[1:])]
    earlier = {file.sha256 for name in names for file in _listed_earlier(folder / name)}
    written: dict[str, int] = {}
    texts: dict[str, str] = {}
    archives: dict[str, Listed] = {}  # members may share a build
    for name, export in zip(names, exports, strict=True):
        sources = {Listed.of(path, file, progress): file for path, file in export.own_files.items()}
        if with_files:
            sources |= export.model_files
            _copy_all(folder, sources, earlier, progress)
        else:
            absent = [file.path for file in sources if _hash_of(folder / file.path, progress) != file.sha256]
            if absent:
                message = f"{export.name}: setup will need your present {', '.join(absent)}, which the folder lacks."
                export.notes.append(Finding("left_out", "warning", message, "Put it there, or export --with-files."))
        carried = list(sources)
        if with_files and export.build:
            path, root = export.build
            archives[path] = archives.get(path) or _pack(folder, path, root, earlier, progress)
            carried.append(archives[path])
        written |= {file.path: file.bytes for file in carried if with_files}
        texts[name] = _text(export.values | {"extra.files": [file._asdict() for file in carried]})
    for name, text in reversed(texts.items()):  # the profile's own comes last, and says that the export is whole
        with _staging(folder / name) as part:
            disk.write_synced(part, text.encode(), 0o644)
            os.replace(part, folder / name)
    return {name: len(text.encode()) for name, text in texts.items()} | written


def _text(values: Values) -> str:
    """Returns an export's TOML. Its heading has a digest of the rest, so that an edit can be noticed."""
    ordered = dict(sorted(values.items(), key=lambda item: (SECTIONS.index(item[0].partition(".")[0]), item[0])))
    for key in ("engine.files", "model.files", "extra.files"):
        if key in ordered:
            entries = ordered.pop(key)
            rows = tomlkit.array().multiline(bool(entries))
            for entry in entries:
                row = tomlkit.inline_table()
                rows.append(row)
                row.update(entry)
            ordered[key] = rows
    body = tomlkit.dumps({"schema": SCHEMA, **nested(ordered)})
    return HEADING.format(digest(body)[:8]) + body


def _not_ours(path: Path) -> BadInput:
    message = f"{path} is in the way. It is not from an export, or was changed since, so it was left as it is."
    return BadInput("file_exists", message, "Move it away, or export to another folder.")


def _listed_earlier(path: Path) -> list[Listed]:
    """Returns the files that an earlier export lists at `path`. Raises if that file is not an unedited export."""
    if not os.path.lexists(path):
        return []
    heading, _, body = files.read_text(path).replace("\r\n", "\n").partition("\n")
    if f"{heading}\n" != HEADING.format(digest(body)[:8]):
        raise _not_ours(path)
    return listed.parse(files.parse_toml(body, path)["extra"]["files"])


def _part_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.pinwright-part")


@contextlib.contextmanager
def _staging(path: Path) -> Iterator[Path]:
    """Yields the part file for `path`, and leaves none behind. Only after Ctrl-C does it stay, for a copy to resume."""
    path.parent.mkdir(parents=True, exist_ok=True)
    part = _part_of(path)
    try:
        yield part
    except Exception:
        part.unlink(missing_ok=True)
        raise
    part.unlink(missing_ok=True)


def _hash_of(path: Path, progress: Progress) -> str | None:
    return disk.hash_file(path, progress).hexdigest() if path.exists() else None


def _is_in_place(path: Path, file: Listed, earlier: set[str], progress: Progress) -> bool:
    """Tells whether a file is already at `path`. Raises if what is there is not from an earlier export either."""
    found = _hash_of(path, progress)
    if found not in (None, file.sha256, *earlier):
        raise _not_ours(path)
    return found == file.sha256


def _copy_all(folder: Path, sources: dict[Listed, Path], earlier: set[str], progress: Progress) -> None:
    """Copies into the folder those files that it lacks."""
    wanted = [file for file in sources if not _is_in_place(folder / file.path, file, earlier, progress)]
    arrived = sum(disk.size_of(_part_of(folder / file.path)) for file in wanted)
    disk.require_space(folder, sum(file.bytes for file in wanted) - arrived, "the export")
    for file in wanted:
        with _staging(folder / file.path) as part:
            manifest.copy(sources[file], part, file, progress, CHANGED_MEANWHILE)
            os.replace(part, folder / file.path)


def _pack(folder: Path, name: str, root: Path, earlier: set[str], progress: Progress) -> Listed:
    """Writes a build as one archive, since a USB stick keeps neither links nor permissions."""
    paths = [path for path in builds.files_of(root) if path.name not in (builds.COMPLETE, owned.LIST)]
    label = f"Packing {root.name}"
    with _staging(folder / name) as part:
        with tarfile.open(part, "w") as archive:
            for number, path in enumerate(paths):
                _add_anonymously(archive, path, root)
                progress.advance(label, number / len(paths))
        progress.finish(label)
        file = Listed.of(name, part, progress)
        if not _is_in_place(folder / name, file, earlier, progress):
            os.replace(part, folder / name)
    return file


def _add_anonymously(archive: tarfile.TarFile, path: Path, root: Path) -> None:
    """Adds a file without its owner, its date or the path of this home. The install puts its own path in."""
    member = archive.gettarinfo(path, path.relative_to(root).as_posix())
    member = member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
    if not member.isfile():
        archive.addfile(member)
    elif own_paths := own_paths_in(path, root):
        data = path.read_bytes()
        for own in own_paths:
            data = data.replace(own, b"/".ljust(len(own), b"_"))  # of the same length, so that no offset moves
        archive.addfile(member, io.BytesIO(data))
    else:
        with path.open("rb") as file:
            archive.addfile(member, file)
