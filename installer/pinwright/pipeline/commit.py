"""Writes a plan and its checks into a profile."""

import time
from pathlib import Path
from typing import Any

from pinwright.checks.check import Check
from pinwright.config import document
from pinwright.config.flags import Config
from pinwright.engines import registry
from pinwright.engines.interface import Plan
from pinwright.engines.invocation import settings_stamps
from pinwright.errors import Finding
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine
from pinwright.planning import exposure
from pinwright.profiles.profile import CONFIG, LONGEST_HISTORY, REQUEST, SNAPSHOT, Profile
from pinwright.profiles.record import Past, Record, State, Validation
from pinwright.serving import kept_cache, scripts
from pinwright.serving.endpoint import new_key
from pinwright.system.disk import stamp
from pinwright.system.text_tools import digest


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def validated_facts(machine: Machine, config: Config, state: State) -> dict[str, Any]:
    """Returns the facts that a validation depends on. If any of them changes, the validation is out of date."""
    return ceilings.fingerprint(machine) | {
        "engine": stamp(Path(config["exe"])),
        "model": stamp(Path(state.model_path)) if state.model_path and state.model_path != "." else None,
        "config": digest(config),
        "ambient": settings_stamps(registry.get(state.engine).template, state.version),
    }


def validation_of(plan: Plan, checks: list[Check], verdict: str) -> Validation:
    """Builds the record of a plan's checks."""
    decode = next(check for check in checks if check.name == "engine-decode")
    return Validation(
        when=now(),
        verdict=verdict,
        checks=[check.as_json() for check in checks],
        tokens_per_second=decode.measured.get("tokens_per_second"),
        facts=validated_facts(plan.machine, plan.config, plan.state),
    )


def _runs_differently(plan: Plan) -> bool:
    """Whether the plan has another config or version than the profile, or needs files that are missing."""
    intent = plan.intent
    if plan.config != intent.on_disk or plan.build.version != intent.previous.version:
        return True
    return plan.mode.is_local and bool(plan.needs.missing)


def must_validate(plan: Plan) -> bool:
    """Whether the engine must run before this plan is committed."""
    last = plan.state.validation
    update = plan.intent.request.update
    if not plan.mode.is_local:
        return False
    if _runs_differently(plan) or (last and last.verdict == "failed"):
        return True
    if last is None:
        return not update
    return update and stamp(Path(plan.config["exe"])) != last.facts.get("engine")


def _texts(profile: Profile, plan: Plan) -> dict[str, str | None]:
    """Returns the request files and launch scripts that a commit writes, by file name."""
    return profile.request_texts(plan.intent.request) | scripts.texts(profile.name)


def would_change(profile: Profile, plan: Plan) -> bool:
    """Whether a commit would change anything that the user would call a change."""
    record = profile.record
    if not record or not record.api_key or _runs_differently(plan) or must_validate(plan):
        return True
    bookkeeping = {"planned_for": plan.state.planned_for, "source": plan.state.source}
    if plan.state != record.state.model_copy(update=bookkeeping):
        return True
    return not all(profile.holds(name, text) for name, text in _texts(profile, plan).items())


def needs_writing(profile: Profile, plan: Plan) -> bool:
    """Whether a commit would write anything, even if it is only bookkeeping."""
    return would_change(profile, plan) or not profile.record or profile.record.state != plan.state


def update_state(profile: Profile, **fields: Any) -> None:
    """Stores new values for these fields of a profile's state, and changes nothing else."""
    record = profile.contents()[0]
    state = record.state.model_copy(update=fields)
    profile.commit({}, record.model_copy(update={"state": state}))


def commit(profile: Profile, plan: Plan, validation: Validation | None) -> list[Finding]:
    """Stores a plan as the profile, and keeps what it replaces in the history."""
    texts = _texts(profile, plan)
    old = profile.record
    old_text = profile.text(CONFIG)
    applied = {name: texts[name] for name in (REQUEST, SNAPSHOT)}
    state = plan.state.model_copy(update={"texts": applied, "validation": validation})
    same_engine = old and old.state.engine == state.engine
    is_rewritten = not same_engine or plan.config != profile.config
    history = old.history if old else []
    if old and old_text and (is_rewritten or state.version != old.state.version):
        what = f"{state.engine} {state.version}" if state.version != old.state.version else "a changed config"
        history = [*history, Past(when=now(), replaced_by=what, state=old.state, config_text=old_text)]
    if is_rewritten:
        texts[CONFIG] = document.dumps(plan.config)
    old_key = old and old.api_key
    record = Record(
        state=state,
        history=history[-LONGEST_HISTORY:],
        skipped=[version for version in plan.intent.skipped if version != state.version],
        api_key=old_key or new_key(),
        kept=old.kept if old else [],
    )
    # These files are replaced whole, so a copy is kept if the user has edited them. The others are changed in place.
    replaced = [SNAPSHOT] if same_engine else [SNAPSHOT, REQUEST]
    edited = [name for name in replaced if old and not profile.holds(name, old.state.texts.get(name))]
    notes = profile.commit(texts, record, keep=edited)
    kept_cache.forget_if_off(profile.name, plan.config)
    existed_before = old or state.adopted
    if existed_before and not old_key:
        notes += exposure.guard_notice(profile.name, plan.gates, plan.intent.on_disk, plan.config, state.keyless)
    if old and old.state.member_keys and not state.member_keys:
        notes.append(exposure.own_key_notice(profile.name))
    return notes
