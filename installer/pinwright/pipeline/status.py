"""Describes a profile as it stands: its config, its process and its last validation."""

import os
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from pinwright.config.address import address_of, url_of
from pinwright.config.flags import Config
from pinwright.config.merge import hand_edits
from pinwright.engines import registry
from pinwright.errors import Finding, hint
from pinwright.explain.report import causes_of_end
from pinwright.machine import holders
from pinwright.machine.facts import Machine
from pinwright.pipeline import commit
from pinwright.pipeline.outcome import Outcome, engine_json
from pinwright.planning import tuned_flags
from pinwright.planning.intent import with_parked
from pinwright.profiles import members, usage
from pinwright.profiles.profile import Profile
from pinwright.profiles.record import Record, State
from pinwright.serving import crashes, inspection, kept_cache, liveness, network, services
from pinwright.store import gguf
from pinwright.system import disk, redact
from pinwright.system.programs import exit_words

FACT_NAMES = {"ram_gib": "RAM", "ambient": "the engine's own settings file"}


def describe_all(machine: Machine, names: list[str]) -> list[Outcome]:
    """Describes these profiles, and asks each router that serves one of them only once."""
    outcomes = {name: describe(machine, name) for name in names}
    routers = {
        router: outcomes.get(router) or describe(machine, router)
        for router, served in members.routers().items()
        if set(served) & set(names) and liveness.process(router)
    }
    for outcome in outcomes.values():
        if outcome.extra.get("state") == "stopped":
            _add_router(outcome, routers)
    return list(outcomes.values())


def describe(machine: Machine, name: str) -> Outcome:
    """Describes one profile, in the outcome's `extra`. An unreadable profile gives an outcome with an error."""
    outcome = Outcome(name, name)
    with outcome.catching():
        profile = Profile(name)
        record, config = profile.contents()
        outcome.config_path = profile.config_path
        outcome.notes = members.drift(name, record.state) + profile.unapplied_edits()
        _add_config(outcome, record, config)
        _add_process(outcome, machine, record, config)
        _add_validation(outcome, machine, record.state, config)
    return outcome


def add_network(outcome: Outcome, with_findings: bool = True) -> None:
    """Adds the address at which other devices reach the profile."""
    remote = network.of(outcome.name)
    outcome.extra["network_url"] = remote.url
    if with_findings:
        outcome.notes += remote.findings


def _add_config(outcome: Outcome, record: Record, config: Config) -> None:
    state = record.state
    template = registry.get(state.engine).for_version(state.version).template
    edits = hand_edits(state.generated, with_parked(config, state.parked, template), template)
    host, port = address_of(config, template)
    cache_bytes = kept_cache.size_of(outcome.name)
    outcome.extra |= {
        "engine": engine_json(state),
        "model": ", ".join(state.members) or state.model_id,
        "args": config["args"],
        "env": redact.withheld(config.get("env", {}), "env"),
        "host": host,
        "port": port,
        "disk_bytes": sum(map(_size_of, _its_files(state))) + cache_bytes,
        "cache_bytes": cache_bytes,
        "adopted": state.adopted,
        "hand_edits": [edit._asdict() for edit in edits],
        "parked": [{"args": entry.words, "why": entry.why} for entry in state.parked],
        "skipped_versions": record.skipped,
        "history": [
            {
                "until": past.when,
                "engine": past.state.engine,
                "version": past.state.version,
                "model": past.state.model_id,
                "replaced_by": past.replaced_by,
            }
            for past in record.history
        ],
    }


def _add_process(outcome: Outcome, machine: Machine, record: Record, config: Config) -> None:
    name = outcome.name
    state = record.state
    process = liveness.process(name)
    crash = crashes.last(name, config)
    server = inspection.inspect(name, record, config)
    activities = [asdict(each) for each in server.activities]
    activity = None
    if process and activities:
        vram = holders.vram_of(machine.nvidia, [each.pid for each in liveness.family(process)])
        models = [each for each in activities if each["model"]]
        activity = activities[0] | {
            "memory_bytes": liveness.memory(process),
            "vram_bytes": vram or None,
            "models": models,
        }
    outcome.notes += server.findings
    outcome.extra |= {
        "url": process and url_of(outcome.extra["host"], outcome.extra["port"]),
        **liveness.address(name),
        "running": server.state in ("running", "loading"),
        "state": server.state,
        "pid": liveness.engine_pid(name),
        "crashed": bool(crash and crash.is_latest),
        "last_crash": crash and _describe_crash(machine, state.engine, crash, outcome),
        "activity": activity,
        "memory_bytes": activity and activity["memory_bytes"],
        "service": services.of(name).enabled,
        "loaded_by": None,
        "chat_page": liveness.address(name).get("url") if state.has_chat_page else None,
    }


def _add_router(outcome: Outcome, routers: dict[str, Outcome]) -> None:
    """Adds the activity of a stopped profile that is loaded in one of these routers."""
    for router, described in routers.items():
        for each in (described.extra.get("activity") or {}).get("models", []):
            if each["model"] == outcome.name and each["state"] != "unloaded":
                outcome.extra["activity"] = each | {"memory_bytes": None, "vram_bytes": None, "models": []}
                outcome.extra["loaded_by"] = None if each["state"] == "asleep" else router


def _add_validation(outcome: Outcome, machine: Machine, state: State, config: Config) -> None:
    last = state.validation
    now = commit.validated_facts(machine, config, state)
    then = last.facts if last else {}
    changed = [FACT_NAMES.get(key, key) for key, value in then.items() if now.get(key) != value]
    stale = tuned_flags.stale(machine, state)
    outcome.extra |= {
        "verdict": last.verdict if last else "skipped",
        "checks": last.checks if last else [],
        "validated": last.when if last else None,
        "changed_since_validation": changed,
        "tuning": state.tuning and {"when": state.tuning.when, "args": state.tuning.args, "stale": bool(stale)},
    }
    if stale:
        message = f"The tuning is stale: the {' and the '.join(stale)} changed since it was measured."
        outcome.notes.append(Finding("tuning_stale", "warning", message, hint("", "tune", outcome.name)))
    if changed:
        message = f"Changed since the last validation: {', '.join(changed)}."
        remedy = hint("", "validate", "--name", outcome.name)
        outcome.notes.append(Finding("changed_since_validation", "warning", message, remedy))


def _describe_crash(machine: Machine, engine: str, crash: crashes.Crash, outcome: Outcome) -> dict[str, Any]:
    """Returns a crash's JSON. If the crash ended the latest run, the outcome also gets warnings about it."""
    how = "was killed" if crash.exit_code is None else exit_words(crash.exit_code)
    causes = causes_of_end(machine, engine, crash.log, f"the engine {how}")
    when = f"after {crash.when}" if crash.exit_code is None else f"at {crash.when}"
    if crash.is_latest:
        last = "".join(f"\n  {redact.excerpt(line, 300)}" for line in crash.log.strip().splitlines()[-3:])
        message = f"The engine crashed {when}: it {how}.{last}"
        outcome.notes.append(Finding("crashed", "warning", message, f"Its log is {crash.log_path}"))
        outcome.notes += [cause.as_warning() for cause in causes[:1]]
    cause = causes[0].cause if causes else "unknown"
    return {"when": crash.when, "exit_code": crash.exit_code, "cause": cause, "log": str(crash.log_path)}


@cache  # profiles share builds, of up to thousands of files
def _size_of(path: Path) -> int:
    return disk.space_taken([path])


def _its_files(state: State) -> list[Path]:
    """Returns the paths of a profile's build and model, which other profiles may share."""
    paths = usage.installed_for(state)
    if not state.download and state.model_path and os.path.isabs(state.model_path):
        paths += [Path(state.model_path).with_name(name) for name in gguf.shard_names(Path(state.model_path).name)]
    return [path.resolve() for path in paths]


def state_of(facts: dict[str, Any]) -> str:
    """Returns the words for a described profile's state, such as "stopped" or "loaded in serve"."""
    if facts["loaded_by"]:
        return f"loaded in {facts['loaded_by']}"
    if facts["activity"]:
        return str(facts["activity"]["state"] if facts["state"] == "stopped" else facts["state"])
    return "crashed" if facts["crashed"] else "stopped"
