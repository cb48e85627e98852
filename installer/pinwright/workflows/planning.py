"""From an order and a profile to a plan. This reads, and changes nothing."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pinwright import versions
from pinwright.config.flags import Config
from pinwright.config.merge import Change
from pinwright.engines import registry
from pinwright.engines.base import Engine, Plan
from pinwright.engines.facts import Chosen, Draft, Install, Model, Situation
from pinwright.errors import BadInput, Finding, Unmet
from pinwright.machine import ceilings
from pinwright.profiles import launchers
from pinwright.profiles.profile import REQUEST, Profile
from pinwright.profiles.record import State
from pinwright.request import reading
from pinwright.request.keys import ENGINES
from pinwright.request.settings import HAND_EDIT, Layer, Setting, Settings, Values
from pinwright.texts import digest
from pinwright.workflows import fit
from pinwright.workflows.order import Order, Request, gather
from pinwright.workflows.reconcile import Reconciler, with_parked


@dataclass(frozen=True)
class Lessons:
    """What this run has found out since it first planned."""

    pin_limit_gib: float | None = None
    refused_flags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Proposal:
    profile: Profile
    plan: Plan
    request: Request
    previous: State | None  # None for a new profile, or for one that changes its engine
    state: State

    @property
    def launchers(self) -> dict[str, str | None]:
        return launchers.texts(self.profile.name, bool(self.plan.settings["server.systemd"]))

    @property
    def runs_differently(self) -> bool:
        """Whether what would run is not what is there now."""
        previous, plan = self.previous, self.plan
        if previous is None or plan.config != self.profile.config or plan.install.version != previous.version:
            return True
        return not plan.machine.file and bool(plan.engine.missing(plan))

    @property
    def changed(self) -> bool:
        folder = self.profile.folder
        stale = any(
            ((folder / name).read_bytes() if (folder / name).exists() else None) != (text and text.encode())
            for name, text in self.launchers.items()
        )
        return self.runs_differently or stale or self.state != self.previous or self.request.differs_from(self.profile)


def _chosen(state: State, skipped: list[str]) -> Chosen:
    return Chosen(state.version, state.backend, state.model_id, state.download, tuple(skipped))


def _edited_settings(engine: Engine, base: Config, disk: Config) -> Values:
    """The settings that hand edits spell out, so that the rest of the plan follows from them."""
    was = engine.settings_in(base) if base else {}
    return (
        reading.from_config({key: value for key, value in engine.settings_in(disk).items() if was.get(key) != value})
        if disk
        else {}
    )


def _changed_keys(engine: Engine, request: Request, previous: State, edited: Values) -> frozenset[str]:
    def same(a: Any, b: Any) -> bool:
        return bool(
            os.path.expanduser(a) == os.path.expanduser(b) if isinstance(a, str) and isinstance(b, str) else a == b
        )

    valued = {key for owner in engine.template.owners.values() for key in owner.value}
    return frozenset(
        key
        for key, value in request.values.items()
        if digest(value) != previous.requested.get(key)
        and not (key in edited and same(edited[key], value))
        and (
            value != "auto" or key in valued or key in previous.requested
        )  # stating a switch's default changes nothing
    )


def _find(engine: Engine, situation: Situation) -> Draft:
    """Asks the engine which install and which model the settings mean."""
    settings, machine, chosen = situation.settings, situation.machine, situation.chosen
    install = engine.locate(situation)
    findings = list(_version_findings(engine, situation, install))
    settings.choose("engine.version", install.version, install.why)
    if not settings["model.id"] and chosen.model_id and "model.id" not in situation.changed:
        settings.choose("model.id", chosen.model_id, "this profile's model")
    elif not settings["model.id"] and (not situation.config or "model.id" in situation.changed):
        settings.choose("model.id", *engine.default_model(machine, settings))
    if not (model_id := settings["model.id"]):
        model = Model("of this config", machine.path("."), None)
    else:
        if model_id != chosen.model_id or "model.revision" in situation.changed:
            situation = replace(situation, chosen=chosen._replace(download=None))
        model = engine.describe(situation, install, model_id)
    return Draft(machine, settings, install, model, {} if machine.file else dict(os.environ), findings)


def _version_findings(engine: Engine, situation: Situation, install: Install) -> list[Finding]:
    template, wanted = engine.template, situation.settings["engine.version"]
    if install.version is None:
        return [
            Finding(
                "unknown_version",
                "warning",
                f"The engine's version is unknown: {install.why}. Nothing gated is turned on.",
            )
        ]
    if not template.reaches(install.version, template.min_engine):
        finding = Finding(
            "engine_too_old",
            "error",
            f"Pinwright needs {engine.name} {template.min_engine} or newer, and this is {install.version}.",
            engine.how_to_reach(template.min_engine, install),
        )
        if not situation.as_found:
            raise Unmet.of([finding])
        return [finding]
    if not template.satisfies(install.version, wanted):
        return [
            Finding(
                "version_differs",
                "warning",
                f"engine.version says {wanted}, but the install is {install.version} ({install.why}).",
            )
        ]
    return []


def _sized(engine: Engine, draft: Draft, config: Config, changes: list[Change], judge: bool = True) -> Plan:
    footprint, conditions = engine.size(draft, config), engine.conditions(draft.machine, config)
    gates = [engine.gate(name, draft.install, conditions) for name in engine.template.features]
    plan = Plan(
        engine,
        draft.machine,
        draft.settings,
        draft.install,
        draft.model,
        config,
        footprint,
        gates,
        draft.findings,
        changes,
    )
    found = [*(fit.findings(plan) if judge else ()), *fit.unused_settings(plan), *footprint.findings]
    return replace(plan, findings=found + [f for f in draft.findings if f.cause != "too_little_ram"])


def propose(
    order: Order,
    profile: Profile,
    online: bool = False,
    lessons: Lessons | None = None,
    adopting: tuple[State, Config] | None = None,
) -> Proposal:
    """With `online`, the newest version and a catalogue model's files are looked up."""
    lessons, machine, request = lessons or Lessons(), order.machine, gather(order, profile)
    record = profile.record
    engine = registry.get(adopting[0].engine) if adopting else request.engine(profile)
    kept = record.state if record and record.state.engine == engine.name else None
    previous, on_disk = adopting or (kept or State(engine=engine.name), (kept and profile.config) or {})
    disk = with_parked(on_disk, previous.parked, engine.template) if on_disk else {}
    edited = _edited_settings(engine, previous.generated, disk)
    changed = _changed_keys(engine, request, previous, edited)
    standing = {key: value for key, value in edited.items() if key not in changed and request.values.get(key) != value}
    settings = request.under(engine, Layer(HAND_EDIT, "as engine.json has it", standing))
    if not settings.asked("engine.name") and engine.name != ENGINES[0]:
        settings.table["engine.name"] = Setting(engine.name, "recommendation", "this profile's engine")
    pin_limit = _learned_limit(order, previous, changed, lessons, settings)
    real = not machine.file
    situation = Situation(
        machine,
        settings,
        chosen=_chosen(previous, record.skipped if record and kept else []),
        config=disk,
        changed=changed,
        update=order.update,
        ask_channel=real and (online or order.update),
        ask_hub=real and online,
        as_found=bool(adopting),
        may_run=real,
    )
    draft = _find(engine, situation)
    draft.findings.extend(_outranked(request, settings, profile))
    if kept and not on_disk:
        draft.findings.append(
            Finding("config_regenerated", "warning", f"{profile.config_path} is missing, so it is generated anew.")
        )
    # Adoption changes nothing unless its own flags ask for it.
    as_it_is = adopting and not changed - {"engine.name", "engine.version", "server.allow_unauthenticated"}
    generated = None if as_it_is else engine.generate(draft)
    result = Reconciler(engine, draft, previous, changed, lessons.refused_flags).run(on_disk, generated)
    plan = _sized(engine, draft, result.config, result.changes)
    resized = result.config != on_disk and any(key.startswith(("model.", "memory.", "extra.")) for key in changed)
    in_use = on_disk and (previous.adopted or previous.validation) and not resized
    plan = _refuse_or_warn(plan, on_disk, changed, lenient=bool(adopting or in_use))
    state = previous.model_copy(update={
        "version": draft.install.version,
        "backend": draft.install.backend,
        "install": str(draft.install.root) if draft.install.managed else None,
        "model_id": settings["model.id"] and draft.model.id,
        "model_path": str(draft.model.path),
        "download": draft.model.download,
        "generated": result.base,
        "requested": {key: digest(value) for key, value in request.values.items()},
        "adopted": previous.adopted and bool(on_disk),
        "managed": result.managed,
        "parked": result.parked,
        "pin_limit_gib": pin_limit,
    })  # fmt: skip
    return Proposal(profile, plan, request, None if adopting else kept, state)


def _outranked(request: Request, settings: Settings, profile: Profile) -> Iterator[Finding]:
    """Says so where a setting that the user wrote has no effect."""
    for key, value in request.values.items():
        setting = settings.table.get(key)
        if setting and setting.layer == HAND_EDIT and value != "auto" and not key.startswith("engine."):
            message = f"{key} stays {setting.value}, as edited in engine.json, because its request has not changed."
            yield Finding("edit_wins", "info", message, f"To get {value}, edit it there.")
        elif setting and setting.layer == "from" and request.saved.get(key, value) != value:
            yield Finding(
                "snapshot_wins", "info", f"{key} in {profile.folder / REQUEST} is outranked by {setting.why}."
            )


def _learned_limit(
    order: Order, previous: State, changed: frozenset[str], lessons: Lessons, settings: Settings
) -> float | None:
    """A limit that repair found holds until the model, the driver, the kernel or the RAM changes."""
    known = previous.validation and ceilings.fingerprint(order.machine).items() <= previous.validation.facts.items()
    limit = previous.pin_limit_gib if known and not changed & {"model.id", "memory.pin_limit_gib"} else None
    limit = limit if lessons.pin_limit_gib is None else lessons.pin_limit_gib
    if limit is not None:
        settings.choose("memory.pin_limit_gib", limit, "the engine refused to pin more")
    return limit


def _refuse_or_warn(plan: Plan, on_disk: Config, changed: frozenset[str], lenient: bool) -> Plan:
    """Arithmetic refuses a new config. About one that is already in use it only warns."""
    findings = plan.findings
    had_key = on_disk and plan.engine.api_key(on_disk, replace(plan.install, version=None))
    if had_key and not plan.engine.api_key(plan.config, plan.install):
        message = "The API key is gone from the config. One that came from a PINWRIGHT_ variable is never saved."
        findings = [*findings, Finding("api_key_removed", "warning", message)]
    if fit.is_exposed(plan):
        asked = plan.settings.asked("server.host") or "--host" in (plan.settings["extra.args"] or ())
        if had_key or (
            asked and (not on_disk or changed & {"server.host", "server.allow_unauthenticated", "extra.args"})
        ):
            raise BadInput.of([fit.exposure(plan)])
        findings = [*findings, fit.exposure(plan)]
    errors = [finding for finding in findings if finding.severity == "error"]
    if errors and not lenient:
        raise Unmet.of(errors + [finding for finding in findings if finding.cause == "gate_closed"])
    return replace(plan, findings=[f._replace(severity="warning") if f.severity == "error" else f for f in findings])


def inspect(order: Order, profile: Profile, engine: Engine, config: Config, may_run: bool = True) -> Plan:
    """A config as it stands, whatever its request has come to say since."""
    state = profile.record.state if profile.record else State(engine=engine.name)
    request = gather(order, profile)
    found = reading.from_config(engine.settings_in(config))
    if state.model_id and state.generated and "model.id" not in _edited_settings(engine, state.generated, config):
        found["model.id"] = state.model_id
    settings = request.under(engine, Layer(HAND_EDIT, "as the config has it", found))
    for key in {"model.id", "engine.backend"} - set(found) - set(order.given):
        if key == "model.id" or settings[key] != state.backend:
            settings.table.pop(key, None)
    if state.install or not versions.exact(settings["engine.version"]):
        settings.table.pop("engine.version", None)
    machine = order.machine
    draft = _find(
        engine,
        Situation(machine, settings, _chosen(state, []), config, as_found=True, may_run=may_run and not machine.file),
    )
    # A config kept in git is read on machines that will never run it.
    judge = bool(machine.file or profile.record or draft.model.ready)
    plan = _sized(engine, draft, config, [], judge)
    findings = plan.findings + [fit.exposure(plan)] * fit.is_exposed(plan)
    footprint = (
        plan.footprint if judge else replace(plan.footprint, unsized=f"the model {draft.model.id} is not at hand")
    )
    return replace(plan, findings=findings, footprint=footprint)
