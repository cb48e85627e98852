"""`status` and `rollback`."""

from pathlib import Path

from pinwright import home
from pinwright.config import document
from pinwright.config.merge import hand_edits
from pinwright.engines import registry
from pinwright.errors import Failed, Finding
from pinwright.machine.facts import Machine
from pinwright.profiles import launchers, running, transaction
from pinwright.profiles.profile import CONFIG, REQUEST, SNAPSHOT, Profile, profile_names
from pinwright.profiles.record import Record
from pinwright.progress import Progress
from pinwright.workflows.outcome import Outcome, facts
from pinwright.workflows.reconcile import with_parked

FACT_NAMES = {"ram_gib": "RAM"}


def status(machine: Machine, name: str | None) -> list[Outcome]:
    outcomes = [Outcome(each) for each in ([Profile.existing(name).name] if name else profile_names())]
    for outcome in outcomes:
        try:
            _describe(machine, Profile(outcome.name), outcome)
        except Exception as error:
            outcome.fail(error)
    return outcomes


def _describe(machine: Machine, profile: Profile, outcome: Outcome) -> None:
    record, current = profile.contents()
    state, engine = record.state, registry.get(record.state.engine)
    last, process = state.validation, running.process(profile.name)
    found = facts(machine, current, state.model_path)
    drift = [FACT_NAMES.get(key, key) for key, value in (last.facts if last else {}).items() if found.get(key) != value]
    host, port = engine.address(current)
    outcome.config_path = profile.config_path
    outcome.extra = {
        "engine": {"name": state.engine, "version": state.version},
        "model": state.model_id,
        "args": current["args"],
        "env": current.get("env", {}),
        "host": host,
        "port": port,
        "running": bool(process),
        "verdict": last.verdict if last else "skipped",
        "checks": last.checks if last else [],
        "validated": last.when if last else None,
        "changed_since_validation": drift,
        "adopted": state.adopted,
        "hand_edits": [
            c._asdict()
            for c in hand_edits(state.generated, with_parked(current, state.parked, engine.template), engine.template)
        ],
        "parked": [{"args": entry.words, "why": entry.why} for entry in state.parked],
        "skipped_versions": record.skipped,
        "history": [
            {
                "until": p.when,
                "engine": p.state.engine,
                "version": p.state.version,
                "model": p.state.model_id,
                "replaced_by": p.replaced_by,
            }
            for p in record.history
        ],
    }
    if drift:
        outcome.notes.append(
            Finding(
                "changed_since_validation",
                "warning",
                f"Changed since the last validation: {', '.join(drift)}.",
                f"pinwright validate --name {home.quote(profile.name)}",
            )
        )


def step_back(profile: Profile) -> list[Finding]:
    """Restores the last state from the record alone, so it needs no network and no sound engine.json."""
    record = profile.record
    if not record or not record.history:
        raise Failed("no_history", f"The profile {profile.name} has nothing earlier to roll back to.")
    *older, past = record.history
    profile.refuse_newer()
    notes, texts = [], {**past.state.texts, CONFIG: past.config_text}
    if not past.state.install:
        notes.append(
            Finding(
                "config_only",
                "warning",
                "Pinwright does not install this engine (it lies at engine.path, or upstream's setup keeps it), so "
                "only the config was restored. It was made for "
                f"{past.state.engine} {past.state.version}.",
            )
        )
    elif past.state.validation and not Path(document.parse(past.config_text, "the history")["exe"]).exists():
        raise Failed("engine_missing", f"The earlier engine in {past.state.install} is gone, so nothing was changed.")
    left = [record.state.version] if record.state.version and record.state.version != past.state.version else []
    skipped = [version for version in dict.fromkeys(record.skipped + left) if version != past.state.version]
    unit = (profile.folder / launchers.unit_name(profile.name)).exists()
    restored = Record(state=past.state, history=older, skipped=skipped)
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
