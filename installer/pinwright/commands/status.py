"""`status`: the profiles as they are."""

import os
from functools import cache
from pathlib import Path

from pinwright import home
from pinwright.commands.outcome import Outcome, engine_json
from pinwright.commands.prune import size_on_disk
from pinwright.commands.recording import grounds
from pinwright.config.address import address_of, url_of
from pinwright.config.merge import hand_edits
from pinwright.engines import registry
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.models import gguf, store
from pinwright.planning import tuning
from pinwright.planning.intent import with_parked
from pinwright.profiles import members
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import State
from pinwright.serving import running, services
from pinwright.serving.launch import origin_of, url_for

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
    current_launch = state.launch and state.launch.made_from == origin_of(current)
    if state.launch and current_launch:
        host, port = state.launch.host, state.launch.port
    if outdated := tuning.stale(machine, state):
        message = f"The tuning is stale: the {' and the '.join(outdated)} changed since it was measured."
        outcome.notes.append(Finding("tuning_stale", "warning", message, f"pinwright tune {home.quote(profile.name)}"))
    outcome.notes += members.drift(profile.name, state)
    outcome.config_path = profile.config_path
    outcome.extra = {
        "engine": engine_json(state),
        "model": ", ".join(state.members) or state.model_id,
        "args": current["args"],
        "env": current.get("env", {}),
        "host": host,
        "port": port,
        "running": bool(process),
        "pid": process and process.pid,
        "url": process and (url_for(state.launch) if current_launch and state.launch else url_of(host, port)),
        "memory_bytes": process and running.memory(process),
        "disk_bytes": sum(map(_size_of, _its_files(state))),
        "service": services.of(profile.name).enabled,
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


@cache  # profiles share builds, of up to thousands of files
def _size_of(path: Path) -> int:
    return size_on_disk([path])


def _its_files(state: State) -> list[Path]:
    """Its build and its model, which other profiles may share."""
    paths = [store.folder_of(state.download) / file.name for file in state.download.files] if state.download else []
    if not paths and state.model_path and os.path.isabs(state.model_path):
        paths = [Path(state.model_path).with_name(name) for name in gguf.shard_names(Path(state.model_path).name)]
    return [*(path.resolve() for path in paths), *([Path(state.install)] if state.install else [])]
