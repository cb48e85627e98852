"""What a request means for a profile: which settings it changes, and which of the user's edits stand."""

from collections.abc import Iterator
from dataclasses import replace

from pinwright.config.flags import Config, Flags, outranking_overlay, overlay_of
from pinwright.config.merge import hand_edits, with_items
from pinwright.engines.interface import Intent
from pinwright.errors import Finding
from pinwright.machine import ceilings
from pinwright.profiles.record import Parked, State
from pinwright.request.request import EMPTY, Request
from pinwright.request.settings import HAND_EDIT, MEASURED, RECOMMENDED, Layer, Setting, Settings, Values
from pinwright.system.text_tools import digest
from pinwright.tables.engine_spec import Template


def edited_items(base: Config, config: Config, template: Template) -> set[str]:
    """Returns the items in which a config differs from `base`."""
    return {edit.item for edit in hand_edits(base, config, template)}


def with_their_groups(names: set[str], groups: list[list[str]]) -> set[str]:
    """Returns these flag names, and all the names in each group that has one of them."""
    return names | {name for group in groups if names.intersection(group) for name in group}


def with_parked(config: Config, parked: list[Parked], template: Template) -> Config:
    """Returns the config with its parked flags put back. A flag that the user has since written anew wins."""
    for entry in parked:
        flags = Flags.parse([str(word) for word in config.get(entry.key) or []], template)
        items = list(flags)
        for flag in Flags.parse(entry.words, template):
            if flag not in items and (flag.name not in flags or flags.repeatable(flag.name)):
                places = [at + 1 for at, other in enumerate(items) if other.name == entry.after]
                items.insert(0 if entry.after is None else max(places, default=len(items)), flag)
        config = config | {entry.key: flags.with_items(items).words}
    return config


def with_one_flag_list(state: State, config: Config, template: Template, under_wsl: bool) -> tuple[State, Config]:
    """Resolves Strata's three lists of flags into `args`, where the user's values then count as hand edits."""
    if template.overlay_key not in config and template.written_key not in config:
        return state, config
    args = Flags.parse(config.get("args", []), template)
    generated = Flags.parse(state.generated.get("args", []), template)
    # Upstream lets a change in `args` win, because it takes it for the user's. These two kinds are not.
    ours = {flag.name for flag in generated if generated.named(flag.name) == args.named(flag.name)}
    stripped = {name for name in template.stripped_under_wsl if under_wsl and name not in args}
    overlay = overlay_of(config, template).without(outranking_overlay(config, template) - ours - stripped)
    names = {flag.name for flag in overlay}
    config = with_items(config, names, {"args": overlay.words}, template)
    config = {key: value for key, value in config.items() if key not in (template.overlay_key, template.written_key)}
    tracked = [name for name in sorted(names) if name in generated or name in template.stripped_under_wsl]
    return as_edits(state, tracked, template), config


def as_edits(state: State, names: list[str], template: Template) -> State:
    """Records these flags as generated with no value, so that any value, and their deletion too, is a hand edit."""
    if not names:
        return state
    return state.model_copy(update={"generated": with_items(state.generated, names, {"args": names}, template)})


def without_ended_overrides(state: State, config: Config, request: Request, template: Template) -> tuple[State, Config]:
    """Undoes what a PINWRIGHT_ variable did to the user's own values, once that variable is gone."""
    for key, override in state.overrides.items():
        if key in request.environment:
            continue
        items = set(override.items) - edited_items(state.generated, config, template)
        config = with_items(config, items, override.config, template)
        requested = {**state.requested, key: override.requested}
        state = state.model_copy(update={
            "generated": with_items(state.generated, items, override.generated, template),
            "requested": {name: value for name, value in requested.items() if value},
            "managed": [item for item in state.managed if item not in items or item in override.managed],
            "overrides": {name: other for name, other in state.overrides.items() if name != key},
        })  # fmt: skip
    return state, config


def changed_keys(template: Template, request: Request, previous: State, edited: Values) -> frozenset[str]:
    """Returns the settings whose requested value is new. Asking for what a hand edit states is no change."""
    valued = {key for owner in template.owners.values() for key in owner.value}
    return frozenset(
        key
        for key, value in request.values.items()
        if digest(value) != previous.requested.get(key)
        and key != "engine.releases_url"
        and not (key in edited and edited[key] == value)
        and (value != "auto" or key in valued or key in previous.requested)  # a switch's default is no change
    )


def settings_for(template: Template, request: Request, edited: Values, changed: frozenset[str]) -> Settings:
    """Combines the request with the hand edits. An edit wins unless the request for its setting has changed."""
    standing = {key: value for key, value in edited.items() if key not in changed and request.values.get(key) != value}
    settings = request.settings(template, Layer(HAND_EDIT, "as engine.json has it", standing))
    if settings["engine.name"] == template.name:
        return settings
    return Settings({**settings.table, "engine.name": Setting(template.name, RECOMMENDED, "this profile's engine")})


def fixed_flags(template: Template, settings: Settings, base: Config, disk: Config, changed: frozenset[str]) -> Flags:
    """Returns the user's own flags: the hand edits and extra.args.

    They end up in the config whatever is proposed, so a proposal must allow for them.
    """
    claimed = {item for item, owner in template.owners.items() if changed.intersection(owner.value)}
    edited = edited_items(base, disk, template) - with_their_groups(claimed, template.exclusive)
    on_disk = Flags.parse(disk.get("args", []), template)
    by_hand = on_disk.with_items([flag for flag in on_disk if flag.name in edited])
    extra = Flags.parse(settings["extra.args"] or [], template)
    return by_hand.overlaid(extra) if "extra.args" in changed else extra.overlaid(by_hand)


def outranked(intent: Intent) -> Iterator[Finding]:
    """Reports the settings that the user wrote and that have no effect."""
    for layer in intent.request.from_files:
        if layer.name == EMPTY:
            message = f"{layer.source} is empty, as a failed copy leaves a file, so it changes nothing."
            yield Finding(
                "empty_file", "warning", message, "To go back to the defaults on purpose, write schema = 1 in it."
            )
    for key, value in intent.request.values.items():
        setting = intent.settings.table.get(key)
        if setting and setting.layer == HAND_EDIT and value != "auto" and not key.startswith("engine."):
            message = f"{key} stays {setting.value}, as edited in engine.json, because its request has not changed."
            yield Finding("edit_wins", "info", message, f"To get {value}, edit it there.")
        elif setting and setting.layer == "from" and intent.request.saved.get(key, value) != value:
            yield Finding("snapshot_wins", "info", f"{key} in pinwright.toml is outranked by {setting.why}.")


def with_learned_kv(intent: Intent) -> Intent:
    """Plans a KV cache of full precision where repair found that the model needs it, until the model changes."""
    is_needed = intent.measured.needs_full_kv
    if is_needed is None:
        is_needed = intent.previous.needs_full_kv and not intent.changed & {"model.id", "memory.kv_type"}
    learned = {"memory.kv_type": Setting("f16", MEASURED, "with a quantised KV cache the model lost facts")}
    settings = Settings({**learned, **intent.settings.table}) if is_needed else intent.settings
    return replace(intent, settings=settings, previous=intent.previous.model_copy(update={"needs_full_kv": is_needed}))


def learned_pin_limit(intent: Intent) -> float | None:
    """Returns the pin limit that repair measured. It expires when the model, driver, kernel or RAM changes."""
    if intent.measured.pin_limit_gib is not None:
        return intent.measured.pin_limit_gib
    last = intent.previous.validation
    is_same_machine = last and ceilings.fingerprint(intent.machine).items() <= last.facts.items()
    if not is_same_machine or intent.changed & {"model.id", "memory.pin_limit_gib"}:
        return None
    return intent.previous.pin_limit_gib
