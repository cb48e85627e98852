"""All the reading that comes before a plan: the request's files, the profile, the build and the model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pinwright.config.flags import Config, Flags
from pinwright.config.merge import followed
from pinwright.engines import registry, stored_config
from pinwright.engines.datatypes import Measured, Member, Model
from pinwright.engines.interface import Engine, Facts, Intent
from pinwright.errors import BadInput, Unmet
from pinwright.machine.facts import Machine
from pinwright.planning import planner
from pinwright.planning.intent import (
    changed_keys,
    fixed_flags,
    settings_for,
    with_learned_kv,
    with_one_flag_list,
    with_parked,
    without_ended_overrides,
)
from pinwright.profiles import relocation
from pinwright.profiles.profile import Profile, profile_names
from pinwright.profiles.record import Record, State
from pinwright.request.mode import CHECK, Mode
from pinwright.request.request import DEFAULT_ENGINE, Request
from pinwright.request.settings import BEST, Settings
from pinwright.store import listed
from pinwright.tables.engine_spec import Template


def engine_of(request: Request, profile: Profile) -> Engine:
    """Returns the engine that the request names, or else the profile's, or else the default."""
    if name := request.values.get("engine.name"):
        return registry.get(name)
    return registry.get(profile.record.state.engine if profile.record else DEFAULT_ENGINE)


def intent(
    mode: Mode,
    machine: Machine,
    request: Request,
    profile: Profile,
    measured: Measured | None = None,
    adopted: tuple[State, Config] | None = None,
    joining: Sequence[str] = (),  # the profiles that "*" in server.profiles stands for, if not the present members
) -> Intent:
    """Combines a request with a profile's saved settings and hand edits, as the input of planning.

    An `adopted` config takes the place of the profile's own.
    """
    request = profile.filed(request)
    engine = engine_of(request, profile)
    record = profile.record
    template = engine.template
    if record and record.state.engine == template.name:
        on_disk = profile.config or {}
    else:
        record = Record(state=State(engine=template.name))
        on_disk = Config()
    previous, on_disk = adopted or (record.state, on_disk)
    config = Config()
    if on_disk:
        config = with_parked(on_disk, previous.parked, template)
        previous, config = without_ended_overrides(previous, config, request, template)
        previous, config = with_one_flag_list(previous, config, template, machine.under_wsl)
    edited = stored_config.edited_settings(machine, engine, previous.generated, config)
    # ~/m.gguf in a request and its full path in a config are the same value.
    edited |= {
        key: value
        for key, value in request.values.items()
        if isinstance(value, str) and os.path.expanduser(value) == edited.get(key)
    }
    changed = changed_keys(template, request, previous, edited)
    if request.flags.get("model.id") == BEST and "model.use" in changed:
        changed |= {"model.id"}
    settings = settings_for(template, request, edited, changed)
    served: Sequence[str] = settings["server.profiles"] or ()
    if served == ["*"]:
        served = joining or [name for name in previous.members if name in profile_names()]
    asked = Intent(
        template=template,
        machine=machine,
        mode=mode.on(machine, request.update),
        request=request,
        settings=settings,
        changed=changed,
        previous=previous,
        on_disk=on_disk,
        config=config,
        fixed=fixed_flags(template, settings, previous.generated, config, changed),
        skipped=record.skipped,
        name=profile.name,
        members=_members(machine, served, profile.name, template),
        measured=measured or Measured(),
        listed_model=listed.model_of(request.values),
    )
    return with_learned_kv(asked)


def as_it_stands(machine: Machine, request: Request, state: State, config: Config, mode: Mode = CHECK) -> Intent:
    """Returns the intent of a config that is to be checked and not changed, with a router's members."""
    stored = stored_config.intent_of(machine, request, state, config, mode)
    present = [name for name in state.members if name in profile_names()]
    return replace(stored, members=_members(machine, present, "", stored.template))


def _members(machine: Machine, names: Iterable[str], router: str, template: Template) -> dict[str, Member]:
    """Plans each profile that a router is to serve, as it stands. Raises if one cannot be served."""
    found = {}
    for name in names:
        profile = Profile.existing(name)
        record, config = profile.contents()
        if name == router or record.state.members:
            raise BadInput("bad_value", f"server.profiles: {name} is a router, and cannot be served by one.")
        if "router" not in template.features or record.state.engine != template.name:
            message = f"The profile {name} runs on {record.state.engine}, and only llama.cpp has a router."
            raise Unmet("unsupported_setting", message, "Start it on a port of its own.")
        standing = as_it_stands(machine, profile.filed(Request()), record.state, config)
        plan = planner.plan(registry.get(template.name), facts(standing))
        checks_answer = plan.settings["validation.check_answer"]
        found[name] = Member(config, plan.build, plan.footprint, checks_answer, record.state.fingerprint(config))
    return found


def facts(intent: Intent) -> Facts:
    """Reads what is on offer, step by step. The planner chooses from it, and only what it chose is read in full."""
    engine = registry.get(intent.template.name)
    found = build_for(intent)
    found = planner.choose_model(engine, found)
    if found.recommended and found.recommended.backend not in (None, found.build.backend):
        chosen = {key: found.settings.table[key] for key in ("model.id", "engine.backend")}
        other = build_for(replace(intent, settings=Settings({**intent.settings.table, **chosen})))
        found = replace(other, recommended=found.recommended)
    found = with_model(found)
    if not intent.mode.replans:
        return found
    found = replace(found, model=engine.choose_quant(found))
    model = engine.read_chosen(found)
    return replace(found, model=model, settings=found.settings.recommending(model.reasons))


def build_for(intent: Intent) -> Facts:
    """Finds the build. The model is not read yet."""
    engine = registry.get(intent.template.name)
    mode = intent.mode
    if mode.replans and intent.settings["engine.platform"] not in (None, intent.machine.platform):
        exported_for = intent.settings["engine.platform"]
        message = f"The exported build is for {exported_for}, and this machine is {intent.machine.platform}."
        raise Unmet("other_platform", message)
    moved = relocation.moved(intent.previous, intent.config) if mode.is_local else {}
    if mode.replans:
        fixed = Flags.parse(followed(intent.fixed.words, moved), intent.template)
        table = {key: each._replace(value=followed(each.value, moved)) for key, each in intent.settings.table.items()}
        intent = replace(intent, fixed=fixed, settings=Settings(table))
    build = engine.find_build(intent)
    build = replace(build, moved={**moved, **build.moved})
    intent = replace(intent, template=engine.for_build(build).template)
    settings = intent.settings.recommending({**build.reasons, "engine.version": (build.version, build.why)})
    model = Model("of this config", intent.machine.path("."), None)
    return Facts(intent, _with_kept_model(intent, settings), build, model, dict(os.environ) if mode.is_local else {})


def _with_kept_model(intent: Intent, settings: Settings) -> Settings:
    """Keeps a profile on its model, even one that was asked for as `best`, however the recommendation moves."""
    is_open = settings["model.id"] == BEST or not (settings["model.id"] or intent.members)
    if is_open and intent.previous.model_id and "model.id" not in intent.changed:
        return planner.with_model_id(settings, intent.previous.model_id, "this profile's model")
    return settings


def with_model(facts: Facts) -> Facts:
    """Reads the model that the settings name, with the quants that it is on offer in."""
    intent = replace(facts.intent, settings=facts.settings)
    served = list(intent.members)
    if not served and intent.mode.keeps_config:
        served = list(intent.previous.members)
    if served:
        return replace(facts, model=replace(facts.model, id=", ".join(served)))
    if not facts.settings["model.id"]:
        return facts
    model = registry.get(intent.template.name).read_model(intent, facts.build, facts.settings["model.id"])
    return replace(facts, model=model, settings=facts.settings.recommending(model.reasons))
