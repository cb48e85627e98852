"""Keeps each API key to what it was made for: a rollback moves no key, and a router takes none from its members."""

import contextlib
from pathlib import Path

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
    """Every place of a config that can hold a key."""
    return {*_flags(template), f"env.{template.key_variable}", "api_key", "api_keys"}


def _settings(template: Template) -> set[str]:
    return {"server.api_key", f"{ENV_KEY}{template.key_variable}"}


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
    wanted = {name: value for name, value in had.items() if name not in _settings(template)}
    wanted |= {name: source[name] for name in _settings(template) if name in source}
    extra = with_items(
        {"args": had.get("extra.args") or []}, _flags(template), {"args": source.get("extra.args") or []}, template
    )["args"]
    if extra or had.get("extra.args"):
        wanted["extra.args"] = extra
    if wanted == had:
        return text
    changes = {name: value for name, value in wanted.items() if name not in had or had[name] != value}
    return request_files.edited(text or request_files.NEW_FILE, changes, had.keys() - wanted.keys())


def state_with_keys(state: State, template: Template, source: State, source_template: Template, folder: Path) -> State:
    """Returns the state as if it had been set up with the keys of `source`."""
    settings, items = _settings(template), _items(template)
    requested = {name: value for name, value in state.requested.items() if name not in settings}
    requested |= {name: value for name, value in source.requested.items() if name in settings}
    texts = {}
    for name, text in state.texts.items():  # from.toml is last, and outranks pinwright.toml
        path = folder / name
        texts[name] = text_with_keys(text, path, values_in(source.texts.get(name), path) or {}, template)
        if texts[name] != text and "extra.args" in (values := values_in(texts[name], path) or {}):
            requested["extra.args"] = digest(values["extra.args"])
    overrides = {name: each for name, each in state.overrides.items() if name not in settings}
    overrides |= {name: each for name, each in source.overrides.items() if name in settings}
    return state.model_copy(update={
        "generated": config_with_keys(state.generated, template, source.generated, source_template),
        "managed": sorted(set(state.managed) - items | set(source.managed) & items),
        "requested": requested,
        "texts": texts,
        "overrides": overrides,
        "member_keys": source.member_keys,
    })  # fmt: skip


def still_validated(state: State, before: Config, after: Config) -> State:
    """Lets a validation stand for a config of which only the keys have changed."""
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
        if own := [key for key in listed if key.strip() not in ("", *state.member_keys)]:
            env[template.key_variable] = ",".join(own)
        flags = Flags.parse(each["args"], template)
        if template.key_file_flag and flags.get(template.key_file_flag) in state.member_keys:
            flags = flags.without([template.key_file_flag])
        return each | {"args": flags.words, "env": env, REQUIRES_KEY: True}

    given_up = state.model_copy(update={"generated": cleaned(state.generated), "member_keys": []})
    return still_validated(given_up, config, cleaned(config)), cleaned(config)
