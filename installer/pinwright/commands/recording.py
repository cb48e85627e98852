"""What a plan and its checks leave in a profile."""

import time
from pathlib import Path
from typing import Any

from pinwright import home
from pinwright.config import document
from pinwright.config.address import has_key
from pinwright.config.flags import Config
from pinwright.engines import registry
from pinwright.engines.gates import Gates
from pinwright.engines.interface import Engine, Plan
from pinwright.errors import Finding
from pinwright.files import stamp
from pinwright.machine import ceilings
from pinwright.machine.facts import Machine
from pinwright.measure.checks import Check
from pinwright.planning import exposure
from pinwright.profiles.profile import CONFIG, LONGEST_HISTORY, REQUEST, SNAPSHOT, Profile
from pinwright.profiles.record import Past, Record, State, Validation
from pinwright.serving import launchers
from pinwright.serving.launch import new_key
from pinwright.texts import digest


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def ambient(engine: Engine, version: str | None) -> list[list[int]] | None:
    return [found for path in engine.ambient_files(version) if (found := stamp(path))] or None


def grounds(machine: Machine, config: Config, state: State) -> dict[str, Any]:
    """What a validation rests on."""
    return ceilings.fingerprint(machine) | {
        "engine": stamp(Path(config["exe"])),
        "model": stamp(Path(state.model_path)) if state.model_path and state.model_path != "." else None,
        "config": digest(config),
        "ambient": ambient(registry.get(state.engine), state.version),
    }


def validation_of(plan: Plan, ran: list[Check], verdict: str) -> Validation:
    return Validation(
        when=now(),
        verdict=verdict,
        checks=[check.as_json() for check in ran],
        tokens_per_second=next(check for check in ran if check.name == "engine-decode").measured.get(
            "tokens_per_second"
        ),
        facts=grounds(plan.machine, plan.config, plan.state),
    )


def runs_differently(plan: Plan) -> bool:
    """Whether what would run is not what is there now."""
    if plan.config != plan.intent.on_disk or plan.build.version != plan.intent.previous.version:
        return True
    return not plan.machine.file and bool(plan.engine.needs(plan).missing)


def must_validate(plan: Plan) -> bool:
    last, update = plan.state.validation, plan.intent.request.update
    if plan.machine.file:
        return False
    if runs_differently(plan) or (last and last.verdict == "failed"):
        return True
    if last is None:
        return not update
    return update and stamp(Path(plan.config["exe"])) != last.facts.get("engine")


def _texts(profile: Profile, plan: Plan) -> dict[str, str | None]:
    return profile.request_texts(plan.intent.request) | launchers.texts(
        profile.name, bool(plan.settings["server.systemd"])
    )


def _bookkeeping(state: State) -> dict[str, Any]:
    """What the record notes about a plan, and the user would not call a change."""
    return {"planned_for": state.planned_for, "source": state.source}


def needs_writing(profile: Profile, plan: Plan) -> bool:
    return would_change(profile, plan) or not profile.record or profile.record.state != plan.state


def would_change(profile: Profile, plan: Plan) -> bool:
    stored = profile.record.state if profile.record else None
    if not stored or not (profile.record and profile.record.api_key) or runs_differently(plan) or must_validate(plan):
        return True
    if plan.state != stored.model_copy(update=_bookkeeping(plan.state)):
        return True
    return not all(profile.holds(name, text) for name, text in _texts(profile, plan).items())


def commit(profile: Profile, plan: Plan, validation: Validation | None) -> list[Finding]:
    texts, old, old_text = _texts(profile, plan), profile.record, profile.text(CONFIG)
    state = plan.state.model_copy(update={
        "texts": {name: texts[name] for name in (REQUEST, SNAPSHOT)},
        "validation": validation,
    })  # fmt: skip
    same_engine = old and old.state.engine == state.engine
    history, rewritten = old.history if old else [], not same_engine or plan.config != profile.config
    if old and old_text and (rewritten or state.version != old.state.version):
        what = f"{state.engine} {state.version}" if state.version != old.state.version else "a changed config"
        history = [*history, Past(when=now(), replaced_by=what, state=old.state, config_text=old_text)]
    if rewritten:
        texts[CONFIG] = document.dumps(plan.config)
    skipped = [version for version in plan.intent.skipped if version != state.version]
    # An ordinary change is made in place in pinwright.toml, and merged into engine.json. These lose what was there.
    replaced = [SNAPSHOT] if same_engine else [SNAPSHOT, REQUEST]
    edited = [name for name in replaced if old and not profile.holds(name, old.state.texts.get(name))]
    key = (old and old.api_key) or new_key()
    record = Record(
        state=state, history=history[-LONGEST_HISTORY:], skipped=skipped, api_key=key, kept=old.kept if old else []
    )
    notes = profile.commit(texts, record, keep=edited)
    if (old or state.adopted) and not (old and old.api_key):
        notes += guard_notice(profile.name, plan.gates(), plan.intent.on_disk, plan.config, state.keyless)
    return notes


def guard_notice(name: str, gates: Gates, before: Config, config: Config, keyless: bool) -> list[Finding]:
    """For a set-up that ran unguarded until now, whose clients may need to change."""
    template, as_run = gates.template, exposure.guarded(gates, config, keyless, "a key")
    if has_key(before, template) or has_key(config, template) or not exposure.takes_keys(gates):
        return []
    if has_key(as_run, template):
        message = f"From its next start {name} needs an API key, because any web page could use it until now."
        remedy = f"Your clients must send the key that this prints: pinwright status {home.quote(name)} --key"
    elif exposure.checks_origins(gates, as_run) and not exposure.checks_origins(gates, before):
        message = f"From its next start {name} refuses foreign web pages, any of which could use it until now."
        remedy = "To let a page or a reverse proxy in, name its origin in server.allowed_origins."
    else:
        return []
    return [Finding("guard_added", "warning", message, remedy)]
