"""Takes a profile back to the state before its last change."""

import contextlib
import os
from typing import NamedTuple

from pinwright.config import document
from pinwright.config.flags import Config
from pinwright.config.merge import ABSENT, Change, followed, hand_edits, show
from pinwright.engines import registry
from pinwright.errors import BadInput, Failed, Finding
from pinwright.planning.intent import with_parked
from pinwright.profiles import keys, relocation
from pinwright.profiles.profile import CONFIG, REQUEST, SNAPSHOT, Profile
from pinwright.profiles.record import State
from pinwright.request.settings import Values
from pinwright.serving import scripts
from pinwright.tables.engine_spec import Template


class Restored(NamedTuple):
    changes: list[Change]  # to engine.json
    request_changes: list[Change]  # to pinwright.toml and from.toml
    notes: list[Finding]


def restore_previous(profile: Profile, keep_keys: bool = False) -> Restored:
    """Restores the previous state from the record alone, so it works offline and with a damaged engine.json.

    With `keep_keys` the API keys stay as they are now, because a key that was replaced may have leaked.
    """
    record = profile.record
    if not record or not record.history:
        raise Failed("no_history", f"The profile {profile.name} has nothing earlier to roll back to.")
    profile.refuse_newer()
    *older, past = record.history
    state = past.state
    text = past.config_text
    config = document.parse(text, "the history")
    if moved := relocation.moved(state, config):
        state = State.model_validate(followed(state.model_dump(), moved))
        config = followed(config, moved)
        text = document.dumps(config)
    notes = []
    if not state.install and not record.state.install:
        message = (
            "Pinwright does not install this engine (it is at engine.path, or upstream's setup manages it), so only "
            f"the config was restored. It was made for {state.engine} {state.version}."
        )
        notes.append(Finding("config_only", "warning", message))
    elif state.install and state.validation and not os.path.exists(config["exe"]):
        raise Failed("engine_missing", f"The earlier engine in {state.install} is gone, so nothing was changed.")
    template = _template_of(state)
    present = _readable_config(profile) or record.state.generated
    texts = {**state.texts, CONFIG: text} | scripts.texts(profile.name)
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
    return Restored(changes, request_changes, notes)


def _template_of(state: State) -> Template:
    return registry.get(state.engine).for_version(state.version).template


def _with_present_keys(
    profile: Profile, state: State, config: Config, present_state: State, present_config: Config
) -> tuple[State, Config]:
    """Returns an earlier state and config with the API keys that the profile has now."""
    template = _template_of(state)
    present_template = _template_of(present_state)
    state, config = keys.without_member_keys(state, config, template)
    with_keys = keys.config_with_keys(config, template, present_config, present_template)
    state = keys.state_with_keys(state, template, present_state, present_template, profile.folder)
    return keys.still_validated(state, config, with_keys), with_keys


def _readable_config(profile: Profile) -> Config | None:
    with contextlib.suppress(BadInput):
        return profile.config
    return None


def _readable_values(profile: Profile, state: State, name: str) -> Values:
    """Returns the settings in a file of the request. For a damaged file, those that were last applied."""
    with contextlib.suppress(BadInput):
        return profile.values(name)
    return keys.values_in(state.texts.get(name), profile.folder / name) or {}


def _unedited_files(profile: Profile, state: State) -> list[str]:
    """Returns the files that the user has not edited, so that no copy of them need be kept."""
    unedited = [name for name in (REQUEST, SNAPSHOT) if profile.holds(name, state.texts.get(name))]
    config = _readable_config(profile)
    template = _template_of(state)
    if config and not hand_edits(state.generated, with_parked(config, state.parked, template), template):
        unedited.append(CONFIG)
    return unedited


def _differences(before: Values, after: Values, file: str) -> list[Change]:
    return [
        Change(key, show(key, before), show(key, after), f"in {file}")
        for key in before | after
        if before.get(key, ABSENT) != after.get(key, ABSENT)
    ]
