"""Rolls a profile back, and brings its server and its routers into line."""

from pinwright.errors import Failed
from pinwright.machine.facts import Machine
from pinwright.pipeline import restart, routers, status
from pinwright.pipeline.outcome import Outcome
from pinwright.pipeline.restore import restore_previous
from pinwright.profiles import transaction
from pinwright.profiles.profile import Profile
from pinwright.system.progress import Progress


def roll_back(name: str, machine: Machine, may_restart: restart.Consent, progress: Progress) -> Outcome:
    """Restores a profile's previous state, except for its API keys. Returns its status, with what has changed."""
    with transaction.exclusive("rollback", progress):
        restored = restore_previous(Profile.existing(name), keep_keys=True)
    notes = restored.notes
    failure = None
    try:
        notes += restart.offer(name, may_restart, progress)
    except Failed as error:
        failure = error
    notes += routers.follow(name, machine, may_restart, progress)
    outcome = status.describe(machine, name)
    outcome.changed = True
    outcome.error = outcome.error or failure
    outcome.notes = notes + outcome.notes
    outcome.extra["changes"] = [change._asdict() for change in restored.changes]
    outcome.extra["request_changes"] = [change._asdict() for change in restored.request_changes]
    return outcome
