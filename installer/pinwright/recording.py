"""Writes a plan and its checks into a profile, and takes a profile back to an earlier state."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from pinwright.checks.check import Check
from pinwright.config import document
from pinwright.config.flags import Config
from pinwright.config.merge import ABSENT, Change, followed, hand_edits, show
from pinwright.disk import stamp
from pinwright.engines import registry
from pinwright.engines.interface import Plan
from pinwright.engines.launch import settings_stamps
from pinwright.errors import BadInput, Failed, Finding
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine
from pinwright.planning import exposure
from pinwright.planning.intent import with_parked
from pinwright.profiles import keys, relocation
from pinwright.profiles.profile import CONFIG, LONGEST_HISTORY, REQUEST, SNAPSHOT, Profile
from pinwright.profiles.record import Past, Record, State, Validation
from pinwright.request.settings import Values
from pinwright.serving import launchers
from pinwright.serving.launch import new_key
from pinwright.templates import Template
from pinwright.texts import digest


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def validated_facts(machine: Machine, config: Config, state: State) -> dict[str, Any]:
    """What a validation depends on. If any of it changes, the validation is out of date."""
    return ceilings.fingerprint(machine) | {
        "engine": stamp(Path(config["exe"])),
        "model": stamp(Path(state.model_path)) if state.model_path and state.model_path != "." else None,
        "config": digest(config),
        "ambient": settings_stamps(registry.get(state.engine).template, state.version),
    }


def validation_of(plan: Plan, checks: list[Check], verdict: str) -> Validation:
    decode = next(check for check in checks if check.name == "engine-decode")
    return Validation(
        when=now(),
        verdict=verdict,
        checks=[check.as_json() for check in checks],
        tokens_per_second=decode.measured.get("tokens_per_second"),
        facts=validated_facts(plan.machine, plan.config, plan.state),
    )


def _runs_differently(plan: Plan) -> bool:
    intent = plan.facts.intent
    if plan.config != intent.on_disk or plan.build.version != intent.previous.version:
        return True
    return plan.mode.is_local and bool(plan.needs.missing)


def must_validate(plan: Plan) -> bool:
    last, update = plan.state.validation, plan.facts.intent.request.update
    if not plan.mode.is_local:
        return False
    if _runs_differently(plan) or (last and last.verdict == "failed"):
        return True
    if last is None:
        return not update
    return update and stamp(Path(plan.config["exe"])) != last.facts.get("engine")


def _texts(profile: Profile, plan: Plan) -> dict[str, str | None]:
    return profile.request_texts(plan.facts.intent.request) | launchers.texts(profile.name)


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
    return would_change(profile, plan) or not profile.record or profile.record.state != plan.state


def commit(profile: Profile, plan: Plan, validation: Validation | None) -> list[Finding]:
    texts, old, old_text = _texts(profile, plan), profile.record, profile.text(CONFIG)
    applied = {name: texts[name] for name in (REQUEST, SNAPSHOT)}
    state = plan.state.model_copy(update={"texts": applied, "validation": validation})
    same_engine = old and old.state.engine == state.engine
    history, is_rewritten = old.history if old else [], not same_engine or plan.config != profile.config
    if old and old_text and (is_rewritten or state.version != old.state.version):
        what = f"{state.engine} {state.version}" if state.version != old.state.version else "a changed config"
        history = [*history, Past(when=now(), replaced_by=what, state=old.state, config_text=old_text)]
    if is_rewritten:
        texts[CONFIG] = document.dumps(plan.config)
    record = Record(
        state=state,
        history=history[-LONGEST_HISTORY:],
        skipped=[version for version in plan.facts.intent.skipped if version != state.version],
        api_key=(old and old.api_key) or new_key(),
        kept=old.kept if old else [],
    )
    # These files are replaced whole, so a copy is kept if the user has edited them. The others are changed in place.
    replaced = [SNAPSHOT] if same_engine else [SNAPSHOT, REQUEST]
    edited = [name for name in replaced if old and not profile.holds(name, old.state.texts.get(name))]
    notes = profile.commit(texts, record, keep=edited)
    if (old or state.adopted) and not (old and old.api_key):
        notes += exposure.guard_notice(profile.name, plan.gates, plan.facts.intent.on_disk, plan.config, state.keyless)
    if old and keys.has_member_keys(old.state, plan.template) and not keys.has_member_keys(state, plan.template):
        notes.append(exposure.own_key_notice(profile.name))
    return notes


class RolledBack(NamedTuple):
    changes: list[Change]  # to engine.json
    request_changes: list[Change]  # to pinwright.toml and from.toml
    notes: list[Finding]


def roll_back(profile: Profile, keep_keys: bool = False) -> RolledBack:
    """Restores the previous state from the record alone, so it works offline and with a damaged engine.json.

    With `keep_keys` the API keys stay as they are now, because a key that was replaced may have leaked.
    """
    record = profile.record
    if not record or not record.history:
        raise Failed("no_history", f"The profile {profile.name} has nothing earlier to roll back to.")
    profile.refuse_newer()
    *older, past = record.history
    state, text, notes = past.state, past.config_text, list[Finding]()
    config = document.parse(text, "the history")
    if moved := relocation.moved(state, config):
        state, config = State.model_validate(followed(state.model_dump(), moved)), followed(config, moved)
        text = document.dumps(config)
    if not state.install and not record.state.install:
        message = (
            "Pinwright does not install this engine (it lies at engine.path, or upstream's setup keeps it), so only "
            f"the config was restored. It was made for {state.engine} {state.version}."
        )
        notes.append(Finding("config_only", "warning", message))
    elif state.install and state.validation and not os.path.exists(config["exe"]):
        raise Failed("engine_missing", f"The earlier engine in {state.install} is gone, so nothing was changed.")
    template = _template_of(state)
    present = _readable_config(profile) or record.state.generated
    texts = {**state.texts, CONFIG: text} | launchers.texts(profile.name)
    requested_now = {name: _readable_values(profile, record.state, name) for name in (REQUEST, SNAPSHOT)}
    if keep_keys:
        stored = config
        state, config = _with_present_keys(profile, state, config, record.state, present)
        if config != stored:
            texts[CONFIG] = document.dumps(config)
        for name, values in requested_now.items():
            texts[name] = keys.text_with_keys(texts.get(name), profile.folder / name, values, template)
    left_behind = dict.fromkeys([*record.skipped, record.state.version])
    skipped = [version for version in left_behind if version not in (None, state.version)]
    restored = record.model_copy(update={"state": state, "history": older, "skipped": skipped})
    unedited = _unedited_files(profile, record.state)
    notes = profile.commit(texts, restored, keep=(CONFIG, REQUEST, SNAPSHOT), unedited=unedited) + notes
    changes = [change._replace(why=f"as it was until {past.when}") for change in hand_edits(present, config, template)]
    request_changes = [
        change
        for name, values in requested_now.items()
        for change in _differences(values, keys.values_in(texts.get(name), profile.folder / name) or {}, name)
    ]
    return RolledBack(changes, request_changes, notes)


def _template_of(state: State) -> Template:
    return registry.get(state.engine).for_version(state.version).template


def _with_present_keys(
    profile: Profile, state: State, config: Config, present_state: State, present_config: Config
) -> tuple[State, Config]:
    template, present_template = _template_of(state), _template_of(present_state)
    state, config = keys.without_member_keys(state, config, template)
    with_keys = keys.config_with_keys(config, template, present_config, present_template)
    state = keys.state_with_keys(state, template, present_state, present_template, profile.folder)
    return keys.still_validated(state, config, with_keys), with_keys


def _readable_config(profile: Profile) -> Config | None:
    with contextlib.suppress(BadInput):
        return profile.config
    return None


def _readable_values(profile: Profile, state: State, name: str) -> Values:
    """The settings in a file of the request. For a damaged one, those that it had when it was last applied."""
    with contextlib.suppress(BadInput):
        return profile.values(name)
    return keys.values_in(state.texts.get(name), profile.folder / name) or {}


def _unedited_files(profile: Profile, state: State) -> list[str]:
    unedited = [name for name in (REQUEST, SNAPSHOT) if profile.holds(name, state.texts.get(name))]
    config, template = _readable_config(profile), _template_of(state)
    if config and not hand_edits(state.generated, with_parked(config, state.parked, template), template):
        unedited.append(CONFIG)
    return unedited


def _differences(before: Values, after: Values, file: str) -> list[Change]:
    return [
        Change(key, show(key, before), show(key, after), f"in {file}")
        for key in before | after
        if before.get(key, ABSENT) != after.get(key, ABSENT)
    ]
