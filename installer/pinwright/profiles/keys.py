"""Keeps each API key to what it was made for: a rollback moves no key, and a router takes none from its members."""

import contextlib
from pathlib import Path
from typing import Any

from pinwright.config.address import KEY_FLAG, REQUIRES_KEY, stated_keys
from pinwright.config.flags import Config, Flags
from pinwright.config.merge import with_items
from pinwright.errors import BadInput
from pinwright.profiles import request_files
from pinwright.profiles.record import State
from pinwright.request import parser
from pinwright.request.settings import ENV_KEY, Values
from pinwright.system.text_tools import digest
from pinwright.tables.engine_spec import Template


def _flags(template: Template) -> set[str]:
    return {KEY_FLAG, template.key_file_flag or KEY_FLAG}


def _items(template: Template) -> set[str]:
    """Returns every item of a config that can contain a key."""
    return {*_flags(template), f"env.{template.key_variable}", "api_key", "api_keys"}


def _settings(template: Template) -> set[str]:
    return {"server.api_key", f"{ENV_KEY}{template.key_variable}"}


def _replacing(own: dict[str, Any], names: set[str], source: dict[str, Any]) -> dict[str, Any]:
    """Returns `own` with these names as `source` has them, or without those that `source` lacks."""
    kept = {name: value for name, value in own.items() if name not in names}
    return kept | {name: value for name, value in source.items() if name in names}


def config_with_keys(config: Config, template: Template, source: Config, source_template: Template) -> Config:
    """Returns the config with the keys of `source` in place of its own."""
    if source_template.name != template.name:
        keys = ",".join(stated_keys(source, source_template))
        source = {"env": {template.key_variable: keys}} if keys else {}
    items = _items(template) | ({REQUIRES_KEY} & source.keys())
    return with_items(config, items, source, template)


def values_in(text: str | None, path: Path) -> Values | None:
    """Returns the settings in a request's file, or None if it is damaged."""
    with contextlib.suppress(BadInput):
        return parser.from_text(text, path) if text else {}
    return None


def text_with_keys(text: str | None, path: Path, source: Values, template: Template) -> str | None:
    """Returns a request's file with the keys of `source` in place of its own, also those in extra.args."""
    had = values_in(text, path) or {}
    wanted = _replacing(had, _settings(template), source)
    own_args = {"args": had.get("extra.args") or []}
    source_args = {"args": source.get("extra.args") or []}
    extra = with_items(own_args, _flags(template), source_args, template)["args"]
    if extra or had.get("extra.args"):
        wanted["extra.args"] = extra
    if wanted == had:
        return text
    return request_files.rewritten(text or request_files.NEW_FILE, had, wanted)


def state_with_keys(state: State, template: Template, source: State, source_template: Template, folder: Path) -> State:
    """Returns the state as if it had been set up with the keys of `source`."""
    items = _items(template)
    requested = _replacing(state.requested, _settings(template), source.requested)
    texts = {}
    for name, text in state.texts.items():  # from.toml is last, and outranks pinwright.toml
        path = folder / name
        texts[name] = text_with_keys(text, path, values_in(source.texts.get(name), path) or {}, template)
        if texts[name] == text:
            continue
        values = values_in(texts[name], path) or {}
        if "extra.args" in values:
            requested["extra.args"] = digest(values["extra.args"])
    return state.model_copy(update={
        "generated": config_with_keys(state.generated, template, source.generated, source_template),
        "managed": sorted(set(state.managed) - items | set(source.managed) & items),
        "requested": requested,
        "texts": texts,
        "overrides": _replacing(state.overrides, _settings(template), source.overrides),
        "member_keys": source.member_keys,
    })  # fmt: skip


def still_validated(state: State, before: Config, after: Config) -> State:
    """Carries the last validation over from `before` to `after`, two configs that differ only in their keys."""
    last = state.validation
    if not last or last.facts.get("config") != digest(before):
        return state
    validation = last.model_copy(update={"facts": last.facts | {"config": digest(after)}})
    return state.model_copy(update={"validation": validation})


def without_member_keys(state: State, config: Config, template: Template) -> tuple[State, Config]:
    """Replaces the keys that a router took from its members by a key of its own. A key that the user added stays."""
    if not state.member_keys:
        return state, config

    def cleaned(each: Config) -> Config:
        env = dict(each.get("env", {}))
        listed = env.pop(template.key_variable, "").split(",")
        own = [key for key in listed if key.strip() not in ("", *state.member_keys)]
        if own:
            env[template.key_variable] = ",".join(own)
        flags = Flags.parse(each["args"], template)
        if template.key_file_flag and flags.get(template.key_file_flag) in state.member_keys:
            flags = flags.without([template.key_file_flag])
        return each | {"args": flags.words, "env": env, REQUIRES_KEY: True}

    given_up = state.model_copy(update={"generated": cleaned(state.generated), "member_keys": []})
    return still_validated(given_up, config, cleaned(config)), cleaned(config)
