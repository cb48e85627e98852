"""Writes an export's folder. It replaces only what an earlier export wrote there and nobody has changed."""

import os
import tarfile
from pathlib import Path

import tomlkit

from pinwright import disk, files
from pinwright.errors import BadInput, Finding
from pinwright.exports.describing import Export
from pinwright.profiles.profile import REQUEST
from pinwright.progress import Progress
from pinwright.request.reading import nested
from pinwright.request.settings import Values
from pinwright.schemas import SCHEMA
from pinwright.store import builds, created, listed
from pinwright.store.listed import Listed
from pinwright.texts import digest

HEADING = "# Written by `pinwright export` ({}). Install it with `pinwright setup --from pinwright.toml`.\n"
SECTIONS = ("name", "engine", "model", "sampling", "memory", "server", "validation", "extra")
CHANGED_MEANWHILE = "It changed while it was being copied. Run the command again."


def write(folder: Path, exports: list[Export], with_files: bool, progress: Progress) -> dict[str, int]:
    """The first export is the profile, and any others are its members. Returns the size of each file that it wrote."""
    names = [REQUEST, *(listed.member_file(export.name) for export in exports[1:])]
    earlier = {file.sha256 for name in names for file in _listed_earlier(folder / name)}
    written, texts, archives = dict[str, int](), dict[str, str](), dict[str, Listed]()
    for name, export in zip(names, exports, strict=True):
        sources = {Listed.of(path, file, progress): file for path, file in export.own_files.items()}
        if with_files:
            sources |= export.model_files
            _copy_all(folder, sources, earlier, progress)
        elif absent := [file.path for file in sources if _hash_of(folder / file.path, progress) != file.sha256]:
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
        disk.write_synced(_part_of(folder / name), text.encode(), 0o644)
        os.replace(_part_of(folder / name), folder / name)
    return {name: len(text.encode()) for name, text in texts.items()} | written


def _text(values: Values) -> str:
    ordered = dict(sorted(values.items(), key=lambda item: (SECTIONS.index(item[0].partition(".")[0]), item[0])))
    for key in ("engine.files", "model.files", "extra.files"):
        if key in ordered:
            rows = tomlkit.array().multiline(bool(entries := ordered.pop(key)))
            for entry in entries:
                rows.append(row := tomlkit.inline_table())
                row.update(entry)
            ordered[key] = rows
    body = tomlkit.dumps({"schema": SCHEMA, **nested(ordered)})
    return HEADING.format(digest(body)[:8]) + body


def _not_ours(path: Path) -> BadInput:
    message = f"{path} is in the way. It is not from an export, or was changed since, so it was left as it is."
    return BadInput("file_exists", message, "Move it away, or export to another folder.")


def _listed_earlier(path: Path) -> list[Listed]:
    if not os.path.lexists(path):
        return []
    heading, _, body = files.read_text(path).replace("\r\n", "\n").partition("\n")
    if f"{heading}\n" != HEADING.format(digest(body)[:8]):
        raise _not_ours(path)
    return listed.parse(files.parse_toml(body, path)["extra"]["files"])


def _part_of(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{path.name}.pinwright-part")


def _hash_of(path: Path, progress: Progress) -> str | None:
    return disk.hash_file(path, progress).hexdigest() if path.exists() else None


def _is_in_place(path: Path, file: Listed, earlier: set[str], progress: Progress) -> bool:
    found = _hash_of(path, progress)
    if found not in (None, file.sha256, *earlier):
        raise _not_ours(path)
    return found == file.sha256


def _copy_all(folder: Path, sources: dict[Listed, Path], earlier: set[str], progress: Progress) -> None:
    wanted = [file for file in sources if not _is_in_place(folder / file.path, file, earlier, progress)]
    arrived = sum(disk.size_of(_part_of(folder / file.path)) for file in wanted)
    disk.require_space(folder, sum(file.bytes for file in wanted) - arrived, "the export")
    for file in wanted:
        listed.copy(sources[file], _part_of(folder / file.path), file, progress, CHANGED_MEANWHILE)
        os.replace(_part_of(folder / file.path), folder / file.path)


def _pack(folder: Path, name: str, root: Path, earlier: set[str], progress: Progress) -> Listed:
    """A build goes as one archive, since a USB stick keeps neither links nor permissions."""

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    paths = [path for path in builds.files_of(root) if path.name not in (builds.COMPLETE, created.LIST)]
    part, label = _part_of(folder / name), f"Packing {root.name}"
    with tarfile.open(part, "w") as archive:
        for number, path in enumerate(paths):
            archive.add(path, path.relative_to(root).as_posix(), recursive=False, filter=anonymous)
            progress.advance(label, number / len(paths))
    progress.finish(label)
    file = Listed.of(name, part, progress)
    try:
        if not _is_in_place(folder / name, file, earlier, progress):
            os.replace(part, folder / name)
    finally:
        part.unlink(missing_ok=True)
    return file
