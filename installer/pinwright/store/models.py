"""Downloaded models: one folder for each repository and commit, with a receipt of the files that we put there.

A file's entry has the SHA-256 that it arrived with, and its stamp (size and date) when that was last confirmed. The
stamp is empty while the file is being downloaded, and once it is known to be damaged. A stamp only saves hashing:
nothing is deleted unless its content is the recorded one.
"""

import contextlib
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pinwright.store import completeness, owned
from pinwright.store.hub_files import Download, HubFile
from pinwright.system import disk, files, home
from pinwright.system.disk import hash_file, stamp
from pinwright.system.progress import Progress

RECEIPT = "pinwright-receipt.json"


def folder_of(download: Download) -> Path:
    return Path(download.under(home.root()))


def missing(download: Download) -> list[HubFile]:
    """Lists the files that must be downloaded: the absent and the damaged, but not those that the user has changed."""
    folder = folder_of(download)
    known = receipt(folder)["files"]
    return [file for file in download.files if not _is_usable(folder / file.name, known.get(file.name, {}))]


def _is_usable(path: Path, entry: dict[str, Any]) -> bool:
    """Tells whether a file is as we left it, or has been edited and is still complete."""
    if not entry.get("stamp"):
        return False
    return entry["stamp"] == stamp(path) or completeness.is_complete(path)


def changed(download: Download, progress: Progress) -> list[Path]:
    """Lists the files that the user has changed. One of the same size is hashed, once for each change."""
    folder = folder_of(download)
    found = []
    for file in download.files:
        path = folder / file.name
        entry = entry_of(folder, file.name)
        if not _is_usable(path, entry) or entry["stamp"] == stamp(path):
            continue
        is_known = entry.get("changed") == stamp(path) or entry["stamp"][0] != disk.size_of(path)
        if is_known or not is_intact(download, file, progress):
            found.append(path)
    return found


def receipt(folder: Path) -> dict[str, Any]:
    """Reads a folder's receipt. A missing or damaged one lists no files."""
    return {"revision": folder.name, "files": {}} | files.read_rebuildable(folder / RECEIPT)


def entry_of(folder: Path, name: str) -> Any:
    """Returns the receipt's entry for one file, which is empty if there is none."""
    return receipt(folder)["files"].get(name, {})


def _amend(download: Download, name: str, **fields: Any) -> None:
    """Changes fields of one file's entry in the receipt."""
    known = receipt(folder_of(download))["files"]
    entry = known.get(name, {}) | fields
    if entry != known.get(name):
        data = {"repo": download.repo, "revision": download.revision, "files": known | {name: entry}}
        disk.write_json(folder_of(download) / RECEIPT, data)


def note(download: Download, name: str, sha256: str | None) -> None:
    """Records that a file is in place, with this content."""
    _amend(download, name, sha256=sha256, stamp=stamp(folder_of(download) / name))


def on_disk(repo: str) -> list[Download]:
    """Lists the revisions of a repository that are on disk, newest first, for use when the hub cannot be reached."""
    receipts = (home.root() / "models" / repo.replace("/", "--")).glob(f"*/{RECEIPT}")
    found = []
    for path in sorted(receipts, key=os.path.getmtime, reverse=True):
        data = receipt(path.parent)
        complete = [
            HubFile(name=name, size=entry["stamp"][0], sha256=entry["sha256"])
            for name, entry in data["files"].items()
            if entry["stamp"]
        ]
        found.append(Download(repo=repo, revision=data["revision"], files=complete))
    return found


def is_intact(download: Download, file: HubFile, progress: Progress) -> bool:
    """Hashes a file that is in place, and notes whether it is intact, changed by the user, or damaged."""
    path = folder_of(download) / file.name
    entry = entry_of(folder_of(download), file.name)
    expected = file.sha256 or entry.get("sha256")
    if not expected or not path.is_file():
        return False
    if hash_file(path, progress).hexdigest() == expected:
        # The user's own copy saves the download, and stays theirs.
        origin = {} if entry else {"downloaded": False}
        _amend(download, file.name, sha256=expected, stamp=stamp(path), **origin)
        return True
    # An edit leaves a complete file with a new stamp. A failing disk leaves the stamp as it was.
    if _is_usable(path, entry) and entry["stamp"] != stamp(path):
        _amend(download, file.name, changed=stamp(path))
    elif entry:
        _amend(download, file.name, stamp=[])
    return False


def part_of(path: Path) -> Path:
    """Returns where a file is stored until its download is complete."""
    return path.with_name(f"{path.name}.part")


def claim(download: Download, file: HubFile) -> None:
    """Records a file that is about to be downloaded. Whatever has its name now is set aside, even if it is damaged."""
    path = folder_of(download) / file.name
    owned.set_aside(path)
    if not _is_unfinished(folder_of(download), file.name):
        owned.set_aside(part_of(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    _amend(download, file.name, sha256=file.sha256, stamp=[], downloaded=True)


def _is_unfinished(folder: Path, name: str) -> bool:
    """Tells whether we began to download a file and have not finished. Only then is its part file ours."""
    return bool(entry_of(folder, name).get("stamp") == [])


def folders() -> list[Path]:
    """Lists the folders of all downloaded models."""
    return sorted(path.parent for path in home.root().glob(f"models/*/*/{RECEIPT}"))


def deletable(folder: Path, name: str) -> list[Path]:
    """Lists what is ours of one entry: the file if it is as we downloaded it, and an unfinished download of it."""
    path = folder / name
    entry = entry_of(folder, name)
    found = []
    if entry.get("downloaded", True) and entry.get("sha256") and owned.content_of(path) == entry["sha256"]:
        found.append(path)
    if _is_unfinished(folder, name) and part_of(path).exists():
        found.append(part_of(path))
    return found


def remove(folder: Path, name: str, paths: Collection[Path]) -> None:
    """Deletes what `deletable` gave for an entry, and the entry too unless its file stays."""
    data = receipt(folder)
    if folder / name in paths or not (folder / name).exists():
        data["files"].pop(name, None)
    if not data["files"]:
        owned.remove(folder.parent, [*paths, folder / RECEIPT])
        return
    owned.remove(folder.parent, paths)
    with contextlib.suppress(OSError):  # a full disk must not prevent this
        disk.write_json(folder / RECEIPT, data)


def delete(folder: Path, names: Collection[str]) -> None:
    """Deletes these files, where they are as we downloaded them."""
    for name in names:
        remove(folder, name, deletable(folder, name))
