"""`remove`: a profile, and the downloads that nothing else uses."""

import json
import shutil
from pathlib import Path

from pinwright import home
from pinwright.builds.folders import OURS
from pinwright.commands.outcome import Outcome
from pinwright.errors import BadInput, Failed, Finding
from pinwright.models import store
from pinwright.profiles import transaction
from pinwright.profiles.profile import CONFIG, RECORD, Profile, profile_names
from pinwright.progress import Progress
from pinwright.serving import launchers, running


def remove(name: str, progress: Progress) -> Outcome:
    Profile.existing(name)
    outcome = Outcome(name, name, changed=True)
    with transaction.exclusive("remove", progress):
        profile = Profile.existing(name)
        if running.process(name):
            raise Failed("busy", f"The profile {name} is running.", "Stop it first.")
        profile.refuse_newer()
        unit = launchers.unit_name(name)
        if (profile.folder / unit).exists():
            outcome.notes.append(
                Finding(
                    "unit_removed",
                    "info",
                    "Its systemd unit is gone too.",
                    f"If it was enabled: systemctl --user disable {unit}",
                )
            )
        ours = [*profile.raw, launchers.LAUNCHER, unit, *(path.name for path in profile.folder.glob("kept-*"))]
        profile.commit(dict.fromkeys(ours), None)
        if not profile.folder.is_symlink() and not any(profile.folder.iterdir()):
            profile.folder.rmdir()
        running.forget(name)
        running.log_path(name).unlink(missing_ok=True)
        outcome.extra["freed"] = [str(path) for path in _free_unused(outcome)]
    return outcome


def _free_unused(outcome: Outcome) -> list[Path]:
    """Whatever another profile mentions, now or in its history, by the record or by a hand edit, is in use."""
    texts, files_in_use = [], set[Path]()
    for name in profile_names():
        other = Profile(name)
        try:
            states = [other.record.state, *(past.state for past in other.record.history)] if other.record else []
            texts += [other.text(RECORD) or "", other.text(CONFIG) or ""]
        except BadInput:
            outcome.notes.append(
                Finding(
                    "downloads_kept", "warning", f"No download was freed, because the profile {name} cannot be read."
                )
            )
            return []
        files_in_use |= {
            store.folder_of(s.download) / file.name for s in states if s.download for file in s.download.files
        }
    mentions = json.dumps(texts, ensure_ascii=False)

    def mentioned(name: str) -> bool:
        return name in mentions

    freed, root = [], home.root()
    for mark in list(root.glob(f"engines/*/*/{OURS}")):
        if not any(mentioned(f"{mark.parent.parent.name}{slash}{mark.parent.name}") for slash in ("/", "\\" * 4)):
            shutil.rmtree(mark.parent)
            freed.append(mark.parent)
    for receipt in list(root.glob(f"models/*/*/{store.RECEIPT}")):
        folder, names = receipt.parent, list(store.receipt(receipt.parent)["files"])
        used = {name for name in names if folder / name in files_in_use}
        # A hand edit or a local model id names only the folder or a first shard, so then all of it stays.
        if mentioned(folder.name) and (not used or any(mentioned(Path(name).name) for name in set(names) - used)):
            continue
        freed += store.delete(folder, keep=used)
    if not any(root.glob(f"engines/*/*/{OURS}")):
        shutil.rmtree(root / "cache", ignore_errors=True)
    return freed
