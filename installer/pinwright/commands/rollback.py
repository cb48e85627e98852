"""`rollback`: the previous engine, config and request."""

import os

from pinwright.commands.outcome import Outcome
from pinwright.commands.status import status
from pinwright.config import document
from pinwright.config.merge import followed
from pinwright.errors import Failed, Finding
from pinwright.machine.facts import Machine
from pinwright.profiles import relocation, transaction
from pinwright.profiles.profile import CONFIG, REQUEST, SNAPSHOT, Profile
from pinwright.profiles.record import State
from pinwright.progress import Progress
from pinwright.serving import launchers, running


def step_back(profile: Profile) -> list[Finding]:
    """Restores the last state from the record alone, so it needs no network and no sound engine.json."""
    record = profile.record
    if not record or not record.history:
        raise Failed("no_history", f"The profile {profile.name} has nothing earlier to roll back to.")
    *older, past = record.history
    profile.refuse_newer()
    if moved := relocation.moved(past.state, config := document.parse(past.config_text, "the history")):
        state = State.model_validate(followed(past.state.model_dump(), moved))
        past = past.model_copy(update={"state": state, "config_text": document.dumps(followed(config, moved))})
    notes, texts = list[Finding](), {**past.state.texts, CONFIG: past.config_text}
    if not past.state.install and not record.state.install:
        notes.append(
            Finding(
                "config_only",
                "warning",
                "Pinwright does not install this engine (it lies at engine.path, or upstream's setup keeps it), so "
                "only the config was restored. It was made for "
                f"{past.state.engine} {past.state.version}.",
            )
        )
    elif (
        past.state.install
        and past.state.validation
        and not os.path.exists(document.parse(past.config_text, "the history")["exe"])
    ):
        raise Failed("engine_missing", f"The earlier engine in {past.state.install} is gone, so nothing was changed.")
    left = [record.state.version] if record.state.version and record.state.version != past.state.version else []
    skipped = [version for version in dict.fromkeys(record.skipped + left) if version != past.state.version]
    unit = (profile.folder / launchers.unit_name(profile.name)).exists()
    restored = record.model_copy(update={"state": past.state, "history": older, "skipped": skipped})
    return (
        profile.commit(texts | launchers.texts(profile.name, unit), restored, keep=(CONFIG, REQUEST, SNAPSHOT)) + notes
    )


def rollback(machine: Machine, name: str, progress: Progress) -> Outcome:
    Profile.existing(name)
    with transaction.exclusive("rollback", progress):
        notes = step_back(Profile.existing(name))
    (outcome,) = status(machine, name)
    outcome.changed, outcome.notes = True, notes + outcome.notes
    if running.process(name):
        outcome.notes.append(
            Finding(
                "still_running", "warning", "The engine that is running was started before the rollback. Restart it."
            )
        )
    return outcome
