"""Downloaded models: one folder for each repository and commit, with a receipt of the files that we put there."""

import hashlib
from pathlib import Path
from typing import Any

from pinwright import files, home
from pinwright.files import stamp
from pinwright.models.download import Download, HubFile
from pinwright.progress import Progress
from pinwright.units import MIB

RECEIPT = "pinwright-receipt.json"


def folder_of(download: Download) -> Path:
    return Path(download.under(home.root()))


def missing(download: Download) -> list[HubFile]:
    """Goes by size and time of change, so that a model which nobody touched is not hashed again."""
    folder = folder_of(download)
    known = receipt(folder)["files"]
    return [file for file in download.files if known.get(file.name, {}).get("stamp", ()) != stamp(folder / file.name)]


def receipt(folder: Path) -> dict[str, Any]:
    return {"revision": folder.name, "files": {}} | files.read_rebuildable(folder / RECEIPT)


def note(download: Download, name: str, sha256: str | None, sound: bool = True) -> None:
    """Records a file as ours. Without `sound` the next setup hashes or fetches it again."""
    known = receipt(folder_of(download))["files"]
    known[name] = {"sha256": sha256, "stamp": stamp(folder_of(download) / name) if sound else []}
    files.write_json(
        folder_of(download) / RECEIPT, {"repo": download.repo, "revision": download.revision, "files": known}
    )


def held(repo: str) -> list[Download]:
    """What is here of a repository, newest first. It stands in for the hub when there is no network."""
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


def hash_file(path: Path, progress: Progress) -> "hashlib._Hash":
    hasher, label, total = hashlib.sha256(), f"Checking {path.name}", path.stat().st_size
    with path.open("rb") as file:
        while block := file.read(8 * MIB):
            hasher.update(block)
            progress.update(label, file.tell(), total)
    progress.finish(label)
    return hasher


def is_sound(download: Download, file: HubFile, progress: Progress) -> bool:
    """Hashes a file that is in place, and notes the result."""
    expected = file.sha256 or receipt(folder_of(download))["files"].get(file.name, {}).get("sha256")
    path = folder_of(download) / file.name
    if not expected or not path.exists():
        return False
    sound = hash_file(path, progress).hexdigest() == expected
    if sound == (file in missing(download)):
        note(download, file.name, expected, sound)
    return sound


def delete(folder: Path, keep: set[str]) -> list[Path]:
    """Deletes the files that we fetched, but for `keep`. Whatever else lies there is the user's, and stays."""
    data = receipt(folder)
    gone = [folder / name for name in data["files"] if name not in keep]
    for path in gone:
        path.unlink(missing_ok=True)
        path.with_name(path.name + ".part").unlink(missing_ok=True)
    if kept := {name: entry for name, entry in data["files"].items() if name in keep}:
        files.write_json(folder / RECEIPT, data | {"files": kept})
        return gone
    (folder / RECEIPT).unlink()
    for empty in (*sorted(folder.glob("**/"), reverse=True), folder.parent):
        if empty.is_dir() and not any(empty.iterdir()):
            empty.rmdir()
    return gone
