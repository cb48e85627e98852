"""Downloaded models: one folder for each repository and commit, with a receipt of the files that we put there."""

import contextlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pinwright import disk, files, home
from pinwright.disk import hash_file, stamp
from pinwright.progress import Progress
from pinwright.store import created
from pinwright.store.hub_files import Download, HubFile

RECEIPT = "pinwright-receipt.json"


def folder_of(download: Download) -> Path:
    return Path(download.under(home.root()))


def missing(download: Download) -> list[HubFile]:
    """The files that are absent or changed. It goes by size and time of change, so an untouched model is not
    hashed again.
    """
    folder = folder_of(download)
    known = receipt(folder)["files"]
    return [file for file in download.files if known.get(file.name, {}).get("stamp", ()) != stamp(folder / file.name)]


def receipt(folder: Path) -> dict[str, Any]:
    return {"revision": folder.name, "files": {}} | files.read_rebuildable(folder / RECEIPT)


def note(download: Download, name: str, sha256: str | None, sound: bool = True) -> None:
    """Records a file as ours. Unless it is `sound`, the next setup hashes or downloads it again."""
    known = receipt(folder_of(download))["files"]
    known[name] = {"sha256": sha256, "stamp": stamp(folder_of(download) / name) if sound else []}
    disk.write_json(
        folder_of(download) / RECEIPT, {"repo": download.repo, "revision": download.revision, "files": known}
    )


def on_disk(repo: str) -> list[Download]:
    """The revisions of a repository that are on disk, newest first. They are used when the hub cannot be reached."""
    found = sorted(
        (home.root() / "models" / repo.replace("/", "--")).glob(f"*/{RECEIPT}"), key=lambda p: -p.stat().st_mtime
    )
    return [
        Download(
            repo=repo,
            revision=data["revision"],
            files=[
                HubFile(name=name, size=entry["stamp"][0], sha256=entry["sha256"])
                for name, entry in data["files"].items()
                if entry["stamp"]
            ],
        )
        for data in (receipt(path.parent) for path in found)
    ]


def is_intact(download: Download, file: HubFile, progress: Progress) -> bool:
    """Hashes a file that is in place, and notes the result."""
    expected = file.sha256 or receipt(folder_of(download))["files"].get(file.name, {}).get("sha256")
    path = folder_of(download) / file.name
    if not expected or not path.exists():
        return False
    sound = hash_file(path, progress).hexdigest() == expected
    if sound == (file in missing(download)):
        note(download, file.name, expected, sound)
    return sound


def part_of(path: Path) -> Path:
    """Where a file lies until it has arrived whole."""
    return path.with_name(f"{path.name}.part")


def claim(download: Download, file: HubFile) -> None:
    """Records a file that is about to be downloaded. Whatever else lies under its name is the user's."""
    path = folder_of(download) / file.name
    if file.name not in receipt(folder_of(download))["files"]:
        created.set_aside(path)
        created.set_aside(part_of(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    note(download, file.name, file.sha256, sound=False)


def folders() -> list[Path]:
    return sorted(path.parent for path in home.root().glob(f"models/*/*/{RECEIPT}"))


def delete(folder: Path, names: Collection[str]) -> None:
    """Deletes these of the files that we downloaded. Whatever else lies in the folder is the user's, and stays."""
    data = receipt(folder)
    paths = [folder / name for name in data["files"] if name in names]
    kept = {name: entry for name, entry in data["files"].items() if name not in names}
    created.remove(folder.parent, [*paths, *map(part_of, paths), *([] if kept else [folder / RECEIPT])])
    if kept:
        with contextlib.suppress(OSError):  # a full disk must not prevent this
            disk.write_json(folder / RECEIPT, data | {"files": kept})
