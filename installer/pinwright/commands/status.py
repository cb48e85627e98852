"""`status`: the profiles as they are."""

from pinwright import home
from pinwright.commands.outcome import Outcome, engine_json
from pinwright.commands.recording import grounds
from pinwright.config.address import address_of
from pinwright.config.merge import hand_edits
from pinwright.engines import registry
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.planning import tuning
from pinwright.planning.intent import with_parked
from pinwright.profiles.profile import Profile, profile_names
from pinwright.serving import running
from pinwright.serving.launch import origin_of

FACT_NAMES = {"ram_gib": "RAM", "ambient": "the engine's own settings file"}


def status(machine: Machine, name: str | None) -> list[Outcome]:
    outcomes = [Outcome(each, each) for each in ([Profile.existing(name).name] if name else profile_names())]
    for outcome in outcomes:
        try:
            _describe(machine, Profile(outcome.name), outcome)
        except Exception as error:
            outcome.fail(error)
    return outcomes


def _describe(machine: Machine, profile: Profile, outcome: Outcome) -> None:
    record, current = profile.contents()
    state, engine = record.state, registry.get(record.state.engine).for_version(record.state.version)
    last, process = state.validation, running.process(profile.name)
    found = grounds(machine, current, state)
    drift = [FACT_NAMES.get(key, key) for key, value in (last.facts if last else {}).items() if found.get(key) != value]
    host, port = address_of(current, engine.template)
    if state.launch and state.launch.made_from == origin_of(current):
        host, port = state.launch.host, state.launch.port
    if outdated := tuning.stale(machine, state):
        message = f"The tuning is stale: the {' and the '.join(outdated)} changed since it was measured."
        outcome.notes.append(Finding("tuning_stale", "warning", message, f"pinwright tune {home.quote(profile.name)}"))
    outcome.config_path = profile.config_path
    outcome.extra = {
        "engine": engine_json(state),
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
        "tuning": state.tuning and {"when": state.tuning.when, "args": state.tuning.args, "stale": bool(outdated)},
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
