"""`status`: the profiles as they are."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from pinwright import home, secrets
from pinwright.commands.explain import causes_of_end
from pinwright.commands.outcome import Outcome, engine_json
from pinwright.commands.prune import size_on_disk
from pinwright.commands.recording import grounds
from pinwright.config.address import address_of, url_of
from pinwright.config.merge import hand_edits
from pinwright.engines import registry
from pinwright.errors import Finding
from pinwright.machine.facts import Machine
from pinwright.measure.bridge import exit_words
from pinwright.models import gguf
from pinwright.planning import tuning
from pinwright.planning.intent import with_parked
from pinwright.profiles import members, usage
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import State
from pinwright.serving import crashes, running, services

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
    address = {"host": host, "port": port, "url": process and url_of(host, port)} | running.address(profile.name)
    crash = crashes.last(profile.name, current)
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
        **address,
        "running": bool(process),
        "pid": running.engine_pid(profile.name),
        "crashed": bool(crash and crash.is_latest),
        "last_crash": crash and _describe_crash(machine, state.engine, crash, outcome),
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


def _describe_crash(machine: Machine, engine: str, crash: crashes.Crash, outcome: Outcome) -> dict[str, Any]:
    how = "was killed" if crash.exit_code is None else exit_words(crash.exit_code)
    causes = causes_of_end(machine, engine, crash.log, f"the engine {how}")
    when = f"after {crash.when}" if crash.exit_code is None else f"at {crash.when}"
    if crash.is_latest:
        last = "".join(f"\n  {secrets.excerpt(line, 300)}" for line in crash.log.strip().splitlines()[-3:])
        message = f"The engine crashed {when}: it {how}.{last}"
        outcome.notes.append(Finding("crashed", "warning", message, f"Its log is {crash.log_path}"))
        outcome.notes += [cause.as_warning() for cause in causes[:1]]
    cause = causes[0].cause if causes else "unknown"
    return {"when": crash.when, "exit_code": crash.exit_code, "cause": cause, "log": str(crash.log_path)}


@cache  # profiles share builds, of up to thousands of files
def _size_of(path: Path) -> int:
    return size_on_disk([path])


def _its_files(state: State) -> list[Path]:
    """Its build and its model, which other profiles may share."""
    paths = usage.installed_for(state)
    if not state.download and state.model_path and os.path.isabs(state.model_path):
        paths += [Path(state.model_path).with_name(name) for name in gguf.shard_names(Path(state.model_path).name)]
    return [path.resolve() for path in paths]
